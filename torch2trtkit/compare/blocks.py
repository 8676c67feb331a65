"""Walks through an array in blocks, so that no temporary is as large as an output."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

BLOCK = 2**16
"""The most elements in a block."""
Index = tuple[Any, ...]
"""A slice for each axis, and then an ellipsis, which keeps an array of no axes an array."""


def blocks(shape: Sequence[int], most: int = BLOCK) -> Iterator[Index]:
	"""Yields the indices of blocks that cover an array of this shape in C order, and keep all its axes."""
	if 0 in shape:
		return
	steps = [max(most // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
	for starts in itertools.product(*(range(0, size, step) for size, step in zip(shape, steps))):
		yield (*(slice(start, start + step) for start, step in zip(starts, steps)), ...)


def facing(array: np.ndarray, index: Index) -> np.ndarray:
	"""Returns the view of an array that broadcasts to one block of a larger one with as many axes."""
	return array[(*(slice(None) if size == 1 else part for size, part in zip(array.shape, index)), ...)]


def place_of_largest(values: np.ndarray, index: Index) -> tuple[int, ...]:
	"""Returns where the largest of a block's `values` lies in the whole array."""
	inside = np.unravel_index(values.argmax(), values.shape)
	return tuple(int(part.start + offset) for part, offset in zip(index, inside))
