"""The error of one array against another. docs/verification.md explains the measure."""

import functools
import math

import numpy as np

from .blocks import blocks, facing, place_of_largest
from .measure import Tally
from .scale import scales


def difference(
	expected: np.ndarray, actual: np.ndarray, floor: float = 0.0, *, by_share: bool = False, labels: bool = False
) -> tuple[float | None, str]:
	"""Returns the smallest tolerance that passes (None if none does), and where the arrays differ most.

	With `by_share`, the error of integers and booleans is the share of them that differs. With `labels`, floats must
	also round to the same whole number.
	"""
	if expected.shape != actual.shape:
		return None, f"shape {list(actual.shape)} instead of {list(expected.shape)}"
	is_float = expected.dtype.kind == "f"
	count, first = _unequal(expected, actual, labels=labels)
	if count:
		is_countable = not is_float or (labels and np.isfinite([actual.min(), actual.max()]).all())
		error = count / expected.size if by_share and is_countable else None
		return error, f"{element(expected, actual, first)}; {count} of {expected.size} elements are like this"
	if not is_float:
		return 0.0, ""
	limits = scales(expected, floor)
	tally = Tally()
	with np.errstate(over="ignore", invalid="ignore"):
		for index in blocks(expected.shape):
			is_infinite = np.isinf(expected[index])
			reference, other = (np.where(is_infinite, 0, one[index]).astype(np.float32) for one in (expected, actual))
			scale = functools.reduce(np.minimum, (facing(limit, index) for limit in limits))
			tally.add(np.abs(other - reference) / np.maximum(np.abs(reference), scale), index)
	worst = tally.overall
	return (worst if math.isfinite(worst) else None), element(expected, actual, tally.place) if worst > 0 else ""


def element(expected: np.ndarray, actual: np.ndarray, place: tuple[int, ...]) -> str:
	"""Describes how the arrays differ at one place."""
	form = ".6g" if expected.dtype.kind == "f" else ""
	return f"at {list(place)}, {actual[place].item():{form}} instead of {expected[place].item():{form}}"


def _unequal(expected: np.ndarray, actual: np.ndarray, *, labels: bool) -> tuple[int, tuple[int, ...]]:
	"""Returns how many elements differ in a way that no tolerance covers, and the place of the first."""
	count = 0
	first: tuple[int, ...] = ()
	for index in blocks(expected.shape):
		wrong = expected[index] != actual[index]
		if expected.dtype.kind == "f" and labels:
			wrong &= np.rint(expected[index]) != np.rint(actual[index])
		elif expected.dtype.kind == "f":
			wrong &= ~(np.isfinite(expected[index]) & np.isfinite(actual[index]))
		if not count:
			first = place_of_largest(wrong, index)
		count += int(np.count_nonzero(wrong))
	return count, first
