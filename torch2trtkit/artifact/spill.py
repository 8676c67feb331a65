"""Keeps large arrays in temporary files, from which the system reads only as much as memory allows."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

LARGE = 2**26
"""The bytes from which an array is kept in a file."""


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
