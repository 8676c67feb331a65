"""Finds the stride of an axis whose range comes from the samples, where the model cannot take every size between."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..spec.shapes import ShapeSpace, Sizes


def stride_by_trial(
	space: ShapeSpace, axes: Collection[str], seen: Sequence[Sizes], runs: Callable[[Sizes], bool]
) -> ShapeSpace:
	"""Gives each of `axes` the smallest stride that divides all its sizes, and at which PyTorch runs the model."""
	least = min(seen, key=lambda sizes: math.prod(sizes.values()))
	for axis in axes:
		shared = math.gcd(*(sizes[axis] for sizes in seen), *(n for profile in space.profiles for n in profile[axis]))
		# Axes that are equal in every sample may have to be, so they change together.
		alike = [other for other in space.axes if all(sizes[other] == sizes[axis] for sizes in seen)]
		low = space.profiles[0][axis].min
		high = space.profiles[0][axis].max
		for stride in (n for n in range(1, shared + 1) if shared > 1 and not shared % n):
			if all(runs(least | dict.fromkeys(alike, size)) for size in range(low + stride, high + 1, stride)[:1]):
				space = replace(space, multiples=space.multiples | {axis: max(stride, space.multiples[axis])})
				break
	return space


def stride_notes(declared: ShapeSpace, space: ShapeSpace, runner: str = "PyTorch") -> list[str]:
	"""Returns a note for each axis that was found to take only multiples of some size."""
	return [
		f"{space.describe(axis)} takes multiples of {stride}, as the model fails in {runner} between them"
		for axis, stride in space.multiples.items()
		if stride != declared.multiples[axis]
	]
