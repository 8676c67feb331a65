"""Turns the symbolic sizes of a piece's inputs into the profiles to try."""

import math
from collections.abc import Iterator, Mapping, Sequence

from ..spec.axes import Axis

Shapes = Sequence[Sequence[int]]
Profile = list[dict[int, Axis]]
"""The dynamic axes of each input."""
_LEAST_REACH = 16
_STRIDE = 32


def profiles(formulas: Sequence[Mapping[int, str]], shapes: Shapes) -> Iterator[Profile]:
	"""Yields a range around `shapes`, then one in the steps that a pyramid of maps needs, and last no range.

	One symbolic size may shrink or grow four times, and each of several twice. A batch starts at 2, as Dynamo makes a
	graph of its own for 1.
	"""
	sizes = {formula: shape[axis] for axes, shape in zip(formulas, shapes) for axis, formula in axes.items()}
	batches = {axes.get(0) for axes in formulas}
	factor = 4 if len(sizes) == 1 else 2

	def around(formula: str, stride: int) -> Axis:
		size = sizes[formula]
		step = 1 if formula in batches else math.gcd(size, stride)
		least = 2 if formula in batches else max(2, math.ceil(size / factor / step) * step)
		most = max(size * factor, _LEAST_REACH if len(sizes) == 1 and step == 1 else 0)
		return Axis(min(least, size), size, most, f"size_{list(sizes).index(formula)}", step)

	ranged = [[{axis: around(f, stride) for axis, f in axes.items()} for axes in formulas] for stride in (1, _STRIDE)]
	if sizes and all(sizes.values()):
		yield from ranged[: 1 + (ranged[0] != ranged[1])]
	yield [{} for _ in shapes]


def covers(profile: Profile, built_at: Shapes, shapes: Shapes) -> bool:
	"""Returns whether an engine that was built with `profile` at the shapes `built_at` takes `shapes`."""

	def fits(axis: Axis | None, built: int, size: int) -> bool:
		return size == built if axis is None else size in range(axis.min or 0, (axis.max or 0) + 1, axis.multiple_of)

	return all(
		fits(axes.get(axis), *pair)
		for axes, built, shape in zip(profile, built_at, shapes)
		for axis, pair in enumerate(zip(built, shape))
	)
