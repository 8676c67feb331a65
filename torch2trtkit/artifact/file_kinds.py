"""Says what a file is when it is not what it was given as."""

import zipfile
from contextlib import suppress
from pathlib import Path

from ..backend.plan_header import read_header
from ..errors import ExportError

AGAIN = "Download or copy it again."
TORCH_LEGACY = bytes.fromhex("6cfc9c46f9206aa85019")
IR_VERSION_FIELD = b"\x08"
"""The first byte of an ONNX file."""
ENGINE = "engine"
ONNX = "ONNX"
CHECKPOINT = "checkpoint"
_SUFFIXES = {ENGINE: (".engine", ".plan", ".trt"), ONNX: (".onnx",), CHECKPOINT: (".ckpt", ".pt", ".pth")}


def head_of(path: Path, wanted: str) -> bytes:
	"""Returns the first 64 bytes of a file. `wanted` says what it should be, for the error.

	Raises if it is missing, unreadable or empty, or is what a failed download or checkout leaves in its place.
	"""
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
	"""Returns the words for the kind of checkpoint that starts with `head`, or None if none does."""
	if head.startswith(b"PK\x03\x04"):
		return "a PyTorch checkpoint or another zip archive"
	if TORCH_LEGACY in head:
		return "a PyTorch checkpoint"
	return "a safetensors checkpoint" if head[4:10] == b'\0\0\0\0{"' else None


def kind_by_content(path: Path) -> str | None:
	"""Returns ENGINE, ONNX or CHECKPOINT if the file's bytes show it to be one."""
	with path.open("rb") as file:
		head = file.read(64)
	if read_header(path):
		return ENGINE
	if checkpoint_kind(head) and (not zipfile.is_zipfile(path) or _holds_a_pickle(path)):
		return CHECKPOINT
	return ONNX if head.startswith(IR_VERSION_FIELD) and _is_onnx(path) else None


def kind_by_name(path: Path) -> str | None:
	"""Returns ENGINE, ONNX or CHECKPOINT if the file's suffix is usual for one."""
	return next((kind for kind, suffixes in _SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def _holds_a_pickle(path: Path) -> bool:
	with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
		return any(name.endswith("/data.pkl") for name in archive.namelist())
	return False


def _is_onnx(path: Path) -> bool:
	import onnx
	from google.protobuf.message import DecodeError

	with suppress(DecodeError):
		return path.stat().st_size < 2**31 and bool(onnx.ModelProto.FromString(path.read_bytes()).graph.output)
	return False
