"""Finds and reads the files of a data set."""

import math
import os
import unicodedata
import zlib
from collections.abc import Collection
from pathlib import Path

from .errors import InputError


def read_text(path: Path) -> str:
	"""Returns the text of a UTF-8 file, less its byte-order mark and with its line endings as they are."""
	try:
		return path.read_bytes().decode("utf-8-sig")
	except OSError as error:
		raise InputError(f"cannot read {path}: {error.strerror}.") from error
	except UnicodeDecodeError as error:
		line = error.object.count(b"\n", 0, error.start) + 1
		byte = error.object[error.start]
		raise InputError(f"{path}:{line}: the byte {byte:#04x} is not UTF-8. Save the file as UTF-8.") from error


def visible_files(root: Path) -> list[Path]:
	"""Returns the files under `root` in order, less hidden ones such as the ._a.jpg that macOS leaves."""
	found: list[Path] = []
	for folder, folders, names in os.walk(root, followlinks=True):
		folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
		found += [Path(folder, name) for name in names if not name.startswith(".")]
	return sorted(found)


def normalize_name(name: str) -> str:
	"""Returns a name as the file systems of Windows and macOS compare it: in one letter case, with composed accents."""
	return unicodedata.normalize("NFC", name).casefold()


def hold_out_tenth(images: Collection[Path]) -> list[Path]:
	"""Returns a tenth of the images, chosen by file name so that every run holds out the same ones."""
	return sorted(images, key=lambda image: zlib.crc32(os.fsencode(image.name)))[: math.ceil(len(images) / 10)]
