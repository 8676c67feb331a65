"""Keeps large arrays in temporary files, from which the system reads only as much as memory allows."""

import math
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from ..errors import ExportError, summarize

LARGE = 2**26
"""The bytes from which an array is kept in a file."""
_NO_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|Failed to allocate|bad.alloc")
"""What PyTorch and ONNX Runtime say."""


class OutOfMemory(ExportError):
	"""Raised when this machine has too little memory for a step of the export."""


def require_memory(error: Exception, doing: str) -> None:
	"""Raises `OutOfMemory` if `error` is a failure to allocate. `doing` says what was under way."""
	if isinstance(error, OutOfMemory):
		raise error
	if isinstance(error, MemoryError) or (not isinstance(error, ExportError) and _NO_MEMORY.search(str(error))):
		raise OutOfMemory(
			f"memory ran out while {doing}.",
			summarize(error),
			remedy="The model is checked at the largest shapes that it is exported for. Lower the maximum in "
			"`dynamic_axes`, or export on a machine with more memory.",
		) from error


def spilled(array: np.ndarray) -> np.ndarray:
	"""Returns a copy of the array in C order, which lies in a temporary file if it is large."""
	return from_blocks(lambda: [array], array.shape, array.dtype)


def from_blocks(blocks: Callable[[], Iterable[np.ndarray]], shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
	"""Returns the array whose elements `blocks()` yields in order. A large one lies in a temporary file.

	The file has no name, and goes with the array. If the disk has no room for it, the array lies in memory.
	"""
	if math.prod(shape) * dtype.itemsize >= LARGE:
		with suppress(OSError), tempfile.TemporaryFile() as file:
			for block in blocks():  # written and not mapped, as a mapping answers a full disk with a signal
				file.write(np.ascontiguousarray(block).data)
			file.flush()
			return np.asarray(np.memmap(file, dtype, "r+", shape=tuple(shape)))
	array = np.empty(shape, dtype)
	start = 0
	for block in blocks():
		array.reshape(-1)[start : start + block.size].reshape(block.shape)[...] = block
		start += block.size
	return array
