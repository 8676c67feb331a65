"""Says what a file is when it is not what it was given as."""

from __future__ import annotations

from pathlib import Path

from .errors import ExportError

AGAIN = "Download or copy it again."
TORCH_LEGACY = bytes.fromhex("6cfc9c46f9206aa85019")


def head_of(path: Path, wanted: str) -> bytes:
    """Its first bytes. Refuses what a failed download or checkout leaves in the place of any file."""
    if not path.is_file():
        raise ExportError(f"{path} is a folder, not {wanted}." if path.is_dir() else f"there is no file {path}.")
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise ExportError(f"cannot read {path}: {error.strerror}.") from None
    if not head:
        raise ExportError(f"{path} is empty.", remedy=AGAIN)
    if head.startswith(b"version https://git-lfs"):
        raise ExportError(f"{path} is a Git LFS pointer, not {wanted}.", remedy="Run `git lfs pull`.")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ExportError(f"{path} is a web page, not {wanted}.", remedy="Download it from a direct link.")
    return head


def checkpoint_kind(head: bytes) -> str | None:
    if head.startswith(b"PK\x03\x04"):
        return "a PyTorch checkpoint or another zip archive"
    if TORCH_LEGACY in head:
        return "a PyTorch checkpoint"
    return "a safetensors checkpoint" if head[4:10] == b'\0\0\0\0{"' else None
