"""Finds and reads the files of a data set."""

import codecs
import math
import os
import unicodedata
import zlib
from collections.abc import Collection
from pathlib import Path

from .errors import InputError


def read_text(path: Path) -> str:
    """In any of the encodings that Windows' editors and shells write."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\ufeff", "").rstrip("\x1a")  # joining files leaves marks inside, and Ctrl-Z at the end


def visible_files(root: Path) -> list[Path]:
    """Without hidden ones, such as the ._a.jpg that macOS leaves."""
    found: list[Path] = []
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def folded(name: str) -> str:
    """Returns a name as the file systems of Windows and macOS compare it: in one letter case, with composed accents."""
    return unicodedata.normalize("NFC", name).casefold()


def a_tenth(images: Collection[Path]) -> list[Path]:
    """Chosen by file name, so that every run holds out the same ones."""
    return sorted(images, key=lambda image: zlib.crc32(os.fsencode(image.name)))[: math.ceil(len(images) / 10)]
