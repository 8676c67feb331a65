"""The size of a tensor's values, which its errors are relative to."""

import math

import numpy as np

from .blocks import blocks, facing
from .measure import MASK_MAGNITUDE

FEWEST_FOR_SCALE = 16
"""The fewest elements from which a scale can be told."""


def mask_magnitude(array: np.ndarray) -> float:
	"""Returns the largest finite magnitude if it is large enough for a mask such as -1e9, or else infinity."""
	peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
	if not math.isfinite(peak) or array.dtype == np.float64:  # whose extremes float32 may not hold
		peak = max((float(magnitudes(array[index]).max()) for index in blocks(array.shape)), default=0)
	return peak if peak >= MASK_MAGNITUDE else math.inf


def magnitudes(block: np.ndarray, mask: float = math.inf) -> np.ndarray:
	"""Returns absolute values in float32, with zeros for NaN and from the magnitude `mask` on."""
	values = np.abs(block.astype(np.float32, copy=False))
	return np.where(values < mask, values, np.float32(0))


def rms(array: np.ndarray) -> float:
	"""Returns the root mean square of the values that are neither zero nor a mask."""
	mask = mask_magnitude(array)
	squares = 0.0
	count = 0
	for index in blocks(array.shape):
		values = magnitudes(array[index], mask)
		squares += float(np.square(values, dtype=np.float64).sum())
		count += int(np.count_nonzero(values))
	return math.sqrt(squares / max(count, 1))


def deviation(array: np.ndarray) -> float:
	"""Returns the standard deviation of the values that are finite and no mask."""
	mask = mask_magnitude(array)
	count = 0
	total = 0.0
	squares = 0.0
	for index in blocks(array.shape):
		values = array[index][np.abs(array[index]) < mask].astype(np.float64)
		count += values.size
		total += float(values.sum())
		squares += float(np.square(values).sum())
	return math.sqrt(max(squares / count - (total / count) ** 2, 0)) if count else 0.0


def scales(array: np.ndarray, floor: float) -> list[np.ndarray]:
	"""Returns arrays that broadcast to `array`. The least of them is what an element's error is relative to.

	That is the root mean square, lowered along smaller slices, but not below 1. The pixel coordinates in one column of
	a detector's output then do not hide errors in the scores beside them.
	"""
	whole = max(rms(array), floor) or 1.0
	axes = [axis for axis, size in enumerate(array.shape) if size > 1 and array.size // size >= FEWEST_FOR_SCALE]
	limits = {
		axis: np.ones([size if other == axis else 1 for other, size in enumerate(array.shape)], np.float32)
		for axis in (axes if whole > 1 else ())
	}
	if limits:
		mask = mask_magnitude(array)
		for index in blocks(array.shape):
			values = magnitudes(array[index], mask)
			for axis, limit in limits.items():
				others = tuple(other for other in range(array.ndim) if other != axis)
				np.maximum(facing(limit, index), values.max(others, keepdims=True), out=facing(limit, index))
	return [np.asarray(whole, np.float32), *limits.values()]
