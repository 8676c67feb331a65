"""The part of a large output that stands for it: some places along each axis, so that it keeps its axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_FEWEST = 16
"""No axis is cut to fewer places than this, while another has more."""


@dataclass(frozen=True, eq=False)
class Part:
	"""Says which elements of an output are kept."""

	shape: tuple[int, ...]
	"""Of the whole output."""
	places: Sequence[np.ndarray]
	"""The indices that are kept along each axis."""
	infinities: int
	"""How many the whole of the reference's output has."""

	def of(self, array: np.ndarray) -> np.ndarray:
		"""Returns the kept elements of an array whose leading axes are the output's. Any other is returned as it is."""
		return array[np.ix_(*self.places)] if array.shape[: len(self.shape)] == self.shape else array

	def fault_in(self, array: np.ndarray) -> str | None:
		"""Says what is wrong with a runner's whole output that its kept elements may not show."""
		if array.shape != self.shape:
			return f"shape {list(array.shape)} instead of {list(self.shape)}"
		if count := np.count_nonzero(np.isnan(array)):
			return f"{count} of {array.size} elements are NaN"
		if (count := np.count_nonzero(np.isinf(array))) != self.infinities:
			return f"{count} elements are infinite instead of {self.infinities}"
		return None


def choose_parts(arrays: Sequence[np.ndarray], most: int) -> list[Part | None]:
	"""Returns a part of at most `most` elements for one output's array in each case, or None to keep it whole.

	Axes whose size varies are cut first, as the others tend to hold features of unlike scales. Those are cut alike in
	every case, so that an element can still be followed across the cases.
	"""
	shapes = [array.shape for array in arrays]
	if len(set(map(len, shapes))) > 1:
		return [choose_parts([array], most)[0] for array in arrays]
	varying = [axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]
	fixed = [axis for axis in range(len(shapes[0])) if axis not in varying]
	largest = _cut(_cut(max(shapes, key=math.prod), varying, most, _FEWEST), fixed, most, _FEWEST)
	parts: list[Part | None] = []
	for array in arrays:
		counts = [largest[axis] if axis in fixed else size for axis, size in enumerate(array.shape)]
		counts = _cut(_cut(counts, varying, most, _FEWEST), range(array.ndim), most, 2)
		if tuple(counts) == array.shape or not array.size:
			parts.append(None)
		else:
			places = list(map(_places, array.shape, counts))
			parts.append(Part(array.shape, places, int(np.count_nonzero(np.isinf(array)))))
	return parts


def _cut(shape: Sequence[int], axes: Sequence[int], most: int, fewest: int) -> list[int]:
	"""Shortens the longest of `axes` until the shape has at most `most` elements, or none is longer than `fewest`."""
	counts = list(shape)
	while math.prod(counts) > most and any(counts[axis] > fewest for axis in axes):
		longest = max(axes, key=counts.__getitem__)
		counts[longest] = max(counts[longest] * 7 // 8, fewest)
	return counts


def _places(size: int, count: int) -> np.ndarray:
	"""Returns both ends of an axis, and one place in each stretch between. They follow no stride that a kernel may."""
	edges = np.arange(count + 1, dtype=np.int64) * size // count
	places = edges[:-1] + np.diff(edges) * (np.arange(count, dtype=np.int64) * 40_503 % 2**16) // 2**16
	places[-1] = size - 1
	return places
