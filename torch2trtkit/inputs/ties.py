"""Finds axes that the user left apart but the model needs equal, such as the batch of ids and of their mask."""

import itertools
from collections.abc import Callable

from ..spec.shapes import ShapeSpace, Sizes

_LARGEST_FACTOR = 4096


def always_equal(space: ShapeSpace, seen: list[Sizes], first: str, second: str) -> bool:
	"""Returns whether two axes have one range in every profile and one size in every example, and so can be tied."""
	return (
		space.multiples[first] == space.multiples[second]
		and all(profile[first] == profile[second] for profile in space.profiles)
		and all(sizes[first] == sizes[second] for sizes in seen)
	)


def linear_terms(space: ShapeSpace, seen: list[Sizes], first: str, second: str) -> tuple[str | int, ...] | None:
	"""Returns the terms of `k * first + c`, if `second` is that in every example and at the corners of each profile."""
	points = [*((s[first], s[second]) for s in seen), *(p for r in space.profiles for p in zip(r[first], r[second]))]
	(low, start), (high, end) = (extreme(points) for extreme in (min, max))
	factor = (end - start) // max(high - low, 1)
	offset = start - factor * low
	is_free = all(second not in terms for terms in space.sums.values())
	fits = 0 < factor <= _LARGEST_FACTOR and offset >= 0 and all(y == factor * x + offset for x, y in points)
	return (*[first] * factor, *[offset] * (offset > 0)) if is_free and fits and (factor, offset) != (1, 0) else None


def tie_by_trial(space: ShapeSpace, seen: list[Sizes], runs: Callable[[Sizes], bool]) -> ShapeSpace:
	"""Ties axes of different inputs that are always equal, if the model fails when either one changes alone.

	Indexing one input by the size of another leaves no guard. Where PyTorch raises, an engine would read out of bounds.
	"""

	def inputs(axis: str) -> set[str]:
		return {name for name, _ in space.places(axis)}

	pairs = [
		(a, b)
		for a, b in itertools.combinations(space.axes, 2)
		if always_equal(space, seen, a, b) and inputs(a) != inputs(b)
	]
	if not pairs:
		return space
	# Two small sizes for each axis, from the first profile that has them. 0 and 1 are avoided, as they are special.
	small = {}
	large = {}
	for axis in space.axes:
		values = max((space.values(axis, profile) for profile in range(len(space.profiles))), key=len)
		usable = values[min(sum(size < 2 for size in values[:2]), max(len(values) - 2, 0)) :]
		small[axis] = usable[0]
		large[axis] = usable[min(1, len(usable) - 1)]
	if not (runs(small) and runs(large)):
		return space  # the model fails for some other reason, which verification will report
	bound = {
		axis
		for axis in dict.fromkeys(itertools.chain(*pairs))
		if not (runs({**small, axis: large[axis]}) and runs({**large, axis: small[axis]}))
	}
	for kept, dropped in pairs:
		if {kept, dropped} <= bound & set(space.axes):
			space = space.tie(kept, dropped)
	return space


def tie_notes(declared: ShapeSpace, space: ShapeSpace) -> list[str]:
	"""Returns a note for each axis that is tied in `space` to one that the user had declared apart."""
	tied = [axis for axis in space.axes if space.places(axis) != declared.places(axis)]
	notes = [f"tied, as the model needs them equal: {space.describe(axis)}" for axis in tied]
	related = (axis for axis in space.sums if axis not in declared.sums)
	return notes + [f"{space.describe(axis)} follows another axis, as the model needs that" for axis in related]
