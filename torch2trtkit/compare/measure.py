"""Makes one figure of many elements' errors."""

import math

import numpy as np

from .blocks import Index, place_of_largest

OUTLIER = 8
"""A tolerance bounds the root mean square of the errors, and this many times it bounds every single one."""
MASK_MAGNITUDE = 1e4
"""From this magnitude on, an output's extreme value is taken for a mask such as -1e9 and does not set the scale."""


def overall(errors: np.ndarray) -> float:
	"""Returns the smallest tolerance that these errors pass: their root mean square, or their largest / `OUTLIER`."""
	return max(math.sqrt(np.square(errors).mean(dtype=np.float64)), float(errors.max()) / OUTLIER)


class Tally:
	"""Gives the figure of `overall` for errors that come block by block, and the place of the largest."""

	def __init__(self) -> None:
		self._squares = 0.0
		self._count = 0
		self._largest = 0.0
		self.place: tuple[int, ...] = ()

	def add(self, errors: np.ndarray, index: Index) -> None:
		"""Counts the errors of the block at `index`."""
		self._squares += float(np.square(errors).sum(dtype=np.float64))
		self._count += errors.size
		if (largest := float(errors.max())) > self._largest:
			self._largest = largest
			self.place = place_of_largest(errors, index)

	@property
	def overall(self) -> float:
		"""The smallest tolerance that the errors so far pass."""
		return max(math.sqrt(self._squares / max(self._count, 1)), self._largest / OUTLIER)
