"""Finds sizes at which a condition holds, or proves that a profile has none.

The profile is a box. Intervals and algebra decide what they can, sizes that the condition cannot tell apart are
dropped, and what is left is evaluated at every point, or split in two if it is too large. Nothing is sampled.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...spec.shapes import ShapeSpace, Sizes
from .formulas import FALSE, Formula, Undecided, all_of, apply, conjuncts, evaluate, renamed, size
from .intervals import Box, by_algebra, by_intervals

_AT_ONCE = 2**18
_MOST_POINTS = 2**27
_MOST_BOXES = 2**12
_ASSOCIATIVE = ("and", "or", "max", "min")


def on_axes(formula: Formula, space: ShapeSpace) -> Formula:
	"""Converts a formula on (input, position) pairs to one on the axes of `space`."""
	sizes = {axis: size(axis) for axis in space.axes}
	for axis, terms in space.sums.items():
		sizes[axis] = apply("+", *(size(term) if isinstance(term, str) else term for term in terms))
	names = {place: formula for axis, formula in sizes.items() for place in space.places(axis)}
	if not formula.sizes <= names.keys():
		raise Undecided
	return renamed(formula, names)


def box_of(space: ShapeSpace, profile: int) -> dict[str, range]:
	"""Returns every size of every axis in a profile."""
	return {axis: space.values(axis, profile) for axis in space.axes}


def find(condition: Formula, space: ShapeSpace, profile: int | None = None) -> Sizes | None:
	"""Returns small sizes of its own axes at which `condition` holds, or None if there are none.

	It looks in `profile`, or else in all. Raises `Undecided`.
	"""
	condition = on_axes(condition, space)
	profiles = range(len(space.profiles)) if profile is None else [profile]
	return next((sizes for p in profiles if (sizes := search(condition, box_of(space, p))) is not None), None)


def is_possible(condition: Formula, space: ShapeSpace) -> bool:
	"""Returns whether `condition` may hold in `space`: false only if it is proven to hold nowhere."""
	try:
		return find(condition, space) is not None
	except Undecided:
		return True


def search(condition: Formula, box: Box) -> Sizes | None:
	"""Returns a point of `box` at which `condition` holds, among the first in the box's order. Raises `Undecided`."""
	pending = [(condition, {axis: sizes for axis, sizes in box.items() if axis in condition.sizes}, True)]
	points = 0
	for _ in range(_MOST_BOXES):
		if not pending:
			return None
		part, box, is_new = pending.pop()
		if not all(map(len, box.values())) or (part := by_intervals(part, box)) == FALSE:
			continue
		box = {axis: sizes if axis in part.sizes else sizes[:1] for axis, sizes in box.items()}
		if is_new and _count(box) > _AT_ONCE >= max(map(len, box.values())):
			points += sum(map(len, box.values()))
			box = {axis: _distinct(part, axis, sizes) for axis, sizes in box.items()}
			pending.append((by_algebra(part, box) if _count(box) > _AT_ONCE else part, box, False))
		elif _count(box) > _AT_ONCE:
			axis = max(box, key=lambda axis: len(box[axis]))
			half = len(box[axis]) // 2
			pending += [(part, {**box, axis: sizes}, is_new) for sizes in (box[axis][half:], box[axis][:half])]
		elif (found := next(every_point(part, box), None)) is not None:
			return found
		else:
			points += _count(box)
		if points > _MOST_POINTS:
			break
	raise Undecided


def every_point(condition: Formula, box: Box) -> Iterator[Sizes]:
	"""Yields the points of a small box at which `condition` holds."""
	arrays = list(map(_array, box.values()))
	holds = np.broadcast_to(evaluate(condition, dict(zip(box, np.ix_(*arrays)))), tuple(map(len, arrays)))
	for position in np.flatnonzero(holds):
		yield {axis: int(a[i]) for axis, a, i in zip(box, arrays, np.unravel_index(position, holds.shape))}


def allowed(condition: Formula, axis: str, sizes: Any) -> np.ndarray:
	"""Returns those of `sizes` that meet the parts of `condition` which are about `axis` alone."""
	own = all_of(part for part in conjuncts(condition) if part.sizes == {axis})
	array = _array(sizes)
	return array[np.broadcast_to(evaluate(own, {axis: array}), array.shape)]


def _array(sizes: Any) -> np.ndarray:
	return np.arange(sizes.start, sizes.stop, sizes.step) if isinstance(sizes, range) else sizes


def _count(box: Box) -> int:
	return math.prod(map(len, box.values()))


def _distinct(condition: Formula, axis: str, sizes: Any) -> np.ndarray:
	"""Drops the sizes that the condition rules out by themselves, and all but the first of those that it treats alike.

	Only 2 sizes are left for `h % 7 == 0`, and a 32nd of them for `h // 32`.
	"""
	sizes = allowed(condition, axis, sizes)
	if len(sizes) < 2:
		return sizes
	classes = np.zeros(len(sizes), np.int64)
	for part in set(_parts_on(condition, axis)):
		values = np.unique(evaluate(part, {axis: sizes}), return_inverse=True)[1]
		classes = np.unique(classes * len(sizes) + values, return_inverse=True)[1]
	return sizes[np.sort(np.unique(classes, return_index=True)[1])]


def _parts_on(formula: Formula, axis: str) -> Iterator[Formula]:
	"""The largest parts that depend on `axis` alone."""
	if formula.sizes == {axis}:
		yield formula
	elif axis in formula.sizes:
		own = [arg for arg in formula.args if arg.sizes == {axis}] if formula.op in _ASSOCIATIVE else []
		if own:
			yield apply(formula.op, *own)
		for arg in formula.args:
			if arg not in own:
				yield from _parts_on(arg, axis)
