"""What the first bytes of an engine say. NVIDIA does not document them, so an export is never refused by them."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MARKS = {b"vtrt": True, b"ftrt": False, b"ptrt": False}
"""The magic bytes that an engine starts with, and whether each means TensorRT-RTX."""
_MAJORS = range(7, 20)


@dataclass(frozen=True)
class PlanHeader:
	"""What the first bytes of an engine say: which TensorRT wrote it, its size, and where it starts."""

	rtx: bool
	version: str | None
	size: int | None
	"""The size of the whole plan, in bytes. Only TensorRT-RTX states it."""
	offset: int
	"""Where the plan starts in the file. Ultralytics writes a length and some JSON before it."""


def read_header(path: Path) -> PlanHeader | None:
	"""Reads the header of an engine file. Returns None if the file does not start like one."""
	with path.open("rb") as file:
		head = file.read(32)
		offset = 0
		if head[:4] not in _MARKS and head[4:5] == b"{" and (length := int.from_bytes(head[:4], "little")) < 2**20:
			file.seek(4)
			with suppress(ValueError, RecursionError):
				json.loads(file.read(length))
				head = file.read(32)
				offset = 4 + length
	if head[:4] not in _MARKS:
		return None
	if len(head) < 32:
		return PlanHeader(_MARKS[head[:4]], None, 32, offset)
	rtx = _MARKS[head[:4]]
	dated = head[:4] == b"vtrt" or (head[:4] == b"ftrt" and head[24] in _MAJORS)
	version = ".".join(map(str, head[24:28])) if dated else None
	return PlanHeader(rtx, version, int.from_bytes(head[16:24], "little") if rtx else None, offset)


def read_plan(path: Path) -> bytes:
	"""Returns the plan in an engine file, without what Ultralytics puts before it."""
	header = read_header(path)
	return path.read_bytes()[header.offset if header else 0 :]


def is_whole_plan(path: Path) -> bool:
	"""Returns whether the file is an engine of just the size that its header states. False if it states none."""
	header = read_header(path)
	return header is not None and header.size == path.stat().st_size
