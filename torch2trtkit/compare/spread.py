"""Measures how much an output varies across inputs. A constant offset adds to its magnitude, but not to that."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..artifact.spill import from_blocks
from ..artifact.vectors import ONNX_RUNTIME, Case
from .blocks import Index, blocks, facing
from .measure import Tally
from .scale import mask_magnitude

_FEWEST = 8
"""The fewest values from which a spread can be told, of one element or within one result."""
_STANDS_APART = 10
"""An element beyond 1 whose offset is this many times its own spread is not judged by that of the others."""


@dataclass(frozen=True)
class _Estimate:
	"""The mean and the standard deviation of an output. Both broadcast to it.

	The deviation is infinite where the output is constant.
	"""

	offset: np.ndarray
	deviation: np.ndarray


@dataclass(frozen=True)
class Spread:
	"""One float output's offsets and standard deviations, as the test cases show them."""

	estimates: Sequence[_Estimate]
	rounding: float
	"""The difference that float32, or the reference's own precision, accounts for."""

	@classmethod
	def of(cls, cases: Sequence[Case], output: str) -> Spread | None:
		"""Estimates how much `output` varies across the cases. Returns None unless it is a float that varies.

		ONNX Runtime's results in the cases must be those of the float32 graph.
		"""
		arrays = [case.expected[output] for case in cases]
		if arrays[0].dtype.kind != "f" or len({array.ndim for array in arrays}) > 1:
			return None
		rounding = 2 * max(_largest_gap(case, output) for case in cases)
		dynamic = tuple(axis for axis, sizes in enumerate(zip(*(a.shape for a in arrays))) if len(set(sizes)) > 1)
		# The example may be a placeholder, and made-up inputs mix the features. Either can lie far from real ones.
		samples = [array for case, array in zip(cases, arrays) if is_sample(case)]
		given = [arrays[0], *samples]
		real = _estimate(samples if len(samples) > 1 else given, dynamic, rounding) if samples else None
		found = [real or _estimate(arrays, dynamic, rounding)]
		if not real or len(samples) == 1:
			found.append(_within(samples[0] if real else arrays[0], dynamic, rounding))
		estimates = [estimate for estimate in found if estimate]
		return cls(estimates, rounding) if estimates else None

	def error(self, expected: np.ndarray, actual: np.ndarray, slack: float = 0.0) -> float:
		"""Returns the difference between two results as a share of the spread, less what rounding explains.

		`slack` is a share of each element that counts as rounding too.
		"""
		mask = _mask(expected)
		tallies = [Tally() for _ in self.estimates]
		for index in blocks(expected.shape):
			values = _usable(expected[index], mask)
			excused = self.rounding + (slack + _last_bits(expected)) * np.abs(values)
			excess = np.maximum(np.abs(actual[index] - values) - excused, 0)
			for tally, one in zip(tallies, self.estimates):
				reach = np.maximum(np.abs(values - facing(one.offset, index)), facing(one.deviation, index))
				tally.add(np.fmax(excess / reach, 0), index)
		return max(tally.overall for tally in tallies)


def is_sample(case: Case) -> bool:
	"""Returns whether the case is one of the user's `samples`, and neither the example nor made up."""
	return case.name.startswith("sample ")


def _largest_gap(case: Case, output: str) -> float:
	expected = case.expected[output]
	exact = case.outputs.get(ONNX_RUNTIME, case.expected)[output]
	mask = _mask(expected)
	indices = blocks(expected.shape) if expected.shape == exact.shape else ()
	gaps = (np.abs(_usable(expected[index], mask) - exact[index]) for index in indices)
	return max((float(block.max(initial=0, where=np.isfinite(block))) for block in gaps), default=0.0)


def _last_bits(array: np.ndarray) -> float:
	return 2 * float(np.finfo(np.float16 if array.dtype == np.float16 else np.float32).eps)


def _mask(array: np.ndarray) -> float:
	"""Returns the magnitude of a mask such as -1e9, which fills several elements, or else infinity."""
	if (mask := mask_magnitude(array)) == math.inf:
		return mask
	count = sum(np.count_nonzero(np.abs(array[index].astype(np.float32)) == mask) for index in blocks(array.shape))
	return mask if count > 1 else math.inf


def _usable(block: np.ndarray, mask: float) -> np.ndarray:
	"""Returns a block in float64, with NaN for infinities and for the mask."""
	return np.where(np.abs(block.astype(np.float32, copy=False)) < mask, block.astype(np.float64), np.nan)


def _within(array: np.ndarray, dynamic: tuple[int, ...], rounding: float) -> _Estimate | None:
	"""Estimates the spread from one result: among its rows, or among all its elements if it has only one row."""
	if array.ndim > 1 and (by_row := _estimate([array], tuple({0, *dynamic}), rounding)):
		return by_row
	return _estimate([array], tuple(range(array.ndim)), rounding) if array.size >= _FEWEST else None


def _estimate(arrays: Sequence[np.ndarray], shared: tuple[int, ...], rounding: float) -> _Estimate | None:
	"""Estimates the spread of each element, pooled along the `shared` axes. Returns None if no element varies."""
	shape = [1 if axis in shared else size for axis, size in enumerate(arrays[0].shape)]
	offsets = _zeros(shape)
	deviations = _zeros(shape)
	masks = [_mask(array) for array in arrays]
	squares = 0.0
	varying = 0
	for index in blocks(shape):
		along = tuple(slice(None) if axis in shared else part for axis, part in enumerate(index))
		count, offset, own = _moments([array[along] for array in arrays], masks, offsets[index].shape, shared)
		varies = own > rounding + _last_bits(arrays[0]) * np.abs(offset)
		squares += float(np.square(own).sum(where=varies))
		varying += int(np.count_nonzero(varies))
		stands_apart = (count >= _FEWEST) & (np.abs(offset) > np.maximum(_STANDS_APART * own, 1))
		offsets[index] = offset
		deviations[index] = np.where(varies, np.where(stands_apart, own, np.inf), np.nan)
	if not varying:
		return None
	common = math.sqrt(squares / varying)
	for index in blocks(shape):
		deviations[index] = np.where(np.isnan(deviations[index]), np.inf, np.minimum(deviations[index], common))
	return _Estimate(offsets, deviations)


def _moments(
	arrays: Sequence[np.ndarray], masks: Sequence[float], shape: tuple[int, ...], shared: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
	"""Returns the count, mean and standard deviation of the arrays' usable values, pooled along `shared` to `shape`."""

	def usable_blocks() -> Iterator[tuple[Index, np.ndarray]]:
		for array, mask in zip(arrays, masks):
			yield from ((index, _usable(array[index], mask)) for index in blocks(array.shape))

	count, total, squares = (np.zeros(shape) for _ in range(3))
	with np.errstate(invalid="ignore", divide="ignore"):  # an element may be masked in all of them
		for index, values in usable_blocks():
			facing(count, index)[...] += np.isfinite(values).sum(shared, keepdims=True)
			facing(total, index)[...] += np.nansum(values, shared, keepdims=True)
		mean = np.asarray(total / count)
		for index, values in usable_blocks():
			facing(squares, index)[...] += np.nansum(np.square(values - facing(mean, index)), shared, keepdims=True)
		return count, mean, np.sqrt(squares / (count - 1))


def _zeros(shape: Sequence[int]) -> np.ndarray:
	"""Returns float32 zeros, which lie in a temporary file if they are many."""
	zeros = np.broadcast_to(np.float32(0), shape)
	return from_blocks(lambda: (zeros[index] for index in blocks(shape)), shape, zeros.dtype)
