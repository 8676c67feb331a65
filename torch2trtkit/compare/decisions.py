"""Judges an output that is a decision by how near each flip was to a tie."""

from dataclasses import dataclass

import numpy as np

from ..artifact.spill import spilled
from .blocks import BLOCK, blocks, place_of_largest
from .difference import element
from .scale import rms

_STRAY_TIES = 0.01
_TIES_PER_FLIP = 10
"""Rounding flips exact ties in up to that share of the elements, and this many more for each flip of a near tie."""


@dataclass(frozen=True)
class Flips:
	"""The elements in which two runners decided otherwise."""

	undone: np.ndarray
	"""The second runner's output, had it decided these as the first did."""
	error: float | None
	"""The largest margin among them. None if they break exact ties by another rule."""
	detail: str


def find_flips(expected: np.ndarray, actual: np.ndarray, margins: np.ndarray) -> Flips | None:
	"""Returns the differences between two outputs of one shape that other decisions would explain, if there are any.

	`margins` has a last axis more, with each `value` that the element could take. Its `margin` is how far the scores
	would have to move for that, as a share of their scale.
	"""
	scale = rms(expected) or 1.0
	undone = None
	worst = -1.0
	place: tuple[int, ...] = ()
	near = 0
	exact = 0
	for index in blocks(expected.shape, BLOCK // margins.shape[-1]):
		if not (differs := expected[index] != actual[index]).any():
			continue
		options = margins[(*index, slice(None))][differs]
		ours, theirs = (_nearest(options, array[index][differs], scale) for array in (expected, actual))
		costs = np.maximum(ours["margin"], theirs["margin"]).astype(np.float32)
		if not (flipped := (ours["value"] != theirs["value"]) & np.isfinite(costs)).any():
			continue
		undone = spilled(actual) if undone is None else undone
		values = actual[index][differs]
		undone[index][differs] = np.where(flipped, _moved(values, theirs["value"], ours["value"]), values)
		near += int(np.count_nonzero(costs[flipped]))
		exact += int(np.count_nonzero(costs[flipped] == 0))
		block = np.full(differs.shape, -1.0)
		block[differs] = np.where(flipped, costs, -1)
		if block.max() > worst:
			worst = float(block.max())
			place = place_of_largest(block, index)
	if undone is None:
		return None
	where = element(expected, actual, place)
	if exact > _STRAY_TIES * expected.size + _TIES_PER_FLIP * near:
		return Flips(undone, None, f"{where}; {exact} of {expected.size} elements break exact ties otherwise")
	return Flips(
		undone, worst, f"{where}, with a margin of {worst:.2g}; {near + exact} of {expected.size} elements flip"
	)


def has_labels(margins: np.ndarray) -> bool:
	"""Returns whether an output's values stand for whole numbers, even if it holds them in floats."""
	return margins.dtype["value"].kind != "f"


def _nearest(options: np.ndarray, values: np.ndarray, scale: float) -> np.ndarray:
	"""Returns the option that explains each value best. Its margin is infinite for a label that is no option."""
	is_equal = options["value"] == values[:, None]
	with np.errstate(invalid="ignore", over="ignore"):
		if values.dtype.kind == "f":
			given = values[:, None].astype(np.float32)
			gaps = np.abs(options["value"] - given)
			off = np.where(gaps < 0.5, 0, np.inf) if has_labels(options) else gaps / np.maximum(np.abs(given), scale)
		else:
			off = np.array(np.inf, np.float32)
		costs = np.maximum(options["margin"], np.where(is_equal, 0, np.where(np.isnan(off), np.inf, off)))
	best = options[np.arange(len(values)), costs.argmin(1)]
	best["margin"][np.isinf(costs.min(1))] = np.inf
	return best


def _moved(values: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
	"""Moves values from one option to another. A float takes its own error along."""
	if values.dtype.kind != "f":
		return end.astype(values.dtype)
	with np.errstate(invalid="ignore"):
		return end + np.where(values == start, 0, values - start).astype(np.float32)
