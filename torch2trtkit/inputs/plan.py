"""Chooses the shapes to verify at."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..spec.shapes import Shapes, ShapeSpace, Sizes


@dataclass(frozen=True)
class Point:
	"""One test input to make: its name, its optimization profile and the size of each dynamic axis."""

	name: str
	profile: int
	sizes: Sizes
	example: int | None = None
	"""The index of the user's input to run, or None for made-up values."""


@dataclass(frozen=True)
class Edge:
	"""Sizes at which a condition that a trace met is false, and so worth a test."""

	holds: Callable[[Shapes], bool]
	is_branch: bool
	"""Whether the model's own code tests the condition."""
	profile: int
	sizes: Sizes
	"""For the condition's own axes only."""


def plan(space: ShapeSpace, examples: Sequence[Shapes], edges: Sequence[Edge]) -> list[Point]:
	"""Chooses the shapes to verify at.

	They are those of the user's inputs; each profile's min, opt and max, a size between them and a mix of extremes; and
	the `edges`, at which a guard of the trace fails.
	"""
	given = [
		Point(f"sample {number - 1}" if number else "example", *space.locate(shapes, ""), number)
		for number, shapes in enumerate(examples)
	]
	made: list[Point] = []

	def add(name: str, profile: int, sizes: Sizes) -> None:
		if not any((point.profile, point.sizes) == (profile, sizes) for point in made):
			made.append(Point(f"{name} of profile {profile}" if len(space.profiles) > 1 else name, profile, sizes))

	for profile in range(len(space.profiles)):
		for name, sizes in _spread(space, profile):
			add(name, profile, sizes)
	for edge in edges:
		if edge.is_branch:  # the branch not taken may depend on the other axes too
			for corner in ("min", "max"):
				add(f"branch at {corner}", edge.profile, space.corner(edge.profile, corner) | edge.sizes)
		elif all(edge.holds(space.shapes(point.sizes)) for point in given + made):
			add("guard", edge.profile, space.corner(edge.profile, "min") | edge.sizes)
	return given + made


def _spread(space: ShapeSpace, profile: int) -> Iterator[tuple[str, Sizes]]:
	if not space.axes:
		yield "other values", {}
		return
	for corner in ("min", "opt", "max"):
		yield corner, space.corner(profile, corner)
	between: Sizes = {}
	for axis in space.axes:
		between[axis] = _between(space.values(axis, profile), space.profiles[profile][axis].opt, set(between.values()))
	yield "between", between
	if len(space.axes) > 1:
		ends = {axis: space.values(axis, profile)[-(number % 2)] for number, axis in enumerate(space.axes)}
		yield "mixed", ends


def _between(values: range, opt: int, taken: set[int]) -> int:
	"""Picks an awkward size: odd in strides, unlike the other axes, and a third of the way up, which runs fast."""
	start = len(values) // 3
	inner = [size for size in values[max(1, start - 4) : min(start + 8, len(values) - 1)] if size != opt]
	return min(
		inner, key=lambda size: (size in taken, size // values.step % 2 == 0, abs(size - values[start])), default=opt
	)
