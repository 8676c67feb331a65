"""Decides what each guard means for the declared ranges: nothing, two tied axes, a size to test, or a refusal."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...errors import ExportError
from ...inputs.ties import linear_terms
from ...provenance import causes
from ...spec.shapes import ShapeSpace, Sizes
from .formulas import TRUE, Formula, Undecided, all_of, apply, negation, size
from .guard_log import Kind
from .guards import Guard
from .solver import find, is_possible

CanTie = Callable[[str, str], bool]


@dataclass(frozen=True)
class FailingGuard:
	"""Sizes to verify at, as a guard is false there. The graph is the same, but its operators meet an edge."""

	guard: Guard
	profile: int
	sizes: Sizes
	"""For the guard's own axes only."""


def is_baked(guard: Guard, space: ShapeSpace, within: Formula = TRUE) -> bool:
	"""Returns whether the graph may be wrong for lack of `guard`, at some sizes that meet `within`."""
	if guard.kind in (Kind.LAYOUT, Kind.PROVEN):
		return False
	return is_possible(all_of([within, negation(guard.condition)]), space)


def tie(guards: list[Guard], space: ShapeSpace, can_tie: CanTie) -> ShapeSpace:
	"""Ties the axes that the guards need equal."""
	for guard in guards:
		for kept, dropped in itertools.combinations(_axes(guard, space), 2):
			if {kept, dropped} <= set(space.axes) and can_tie(kept, dropped) and is_baked(guard, space):
				tied = space.tie(kept, dropped)
				if not is_baked(guard, tied):
					space = tied
	return space


def relate(guards: list[Guard], space: ShapeSpace, seen: list[Sizes]) -> ShapeSpace:
	"""Makes an axis a multiple of another, or another plus a number, where a guard needs that and the sizes agree."""
	for guard in guards:
		for first, second in itertools.permutations(_axes(guard, space), 2):
			terms = {first, second} <= set(space.axes) and linear_terms(space, seen, first, second)
			if terms and is_baked(guard, space) and not is_baked(guard, related := space.relate(second, terms)):
				space = related
	return space


def settle(guards: list[Guard], space: ShapeSpace, within: Formula = TRUE) -> tuple[ShapeSpace, list[FailingGuard]]:
	"""Raises unless each guard that matters is proven for all sizes that meet `within`. Returns those that fail."""
	for guard in guards:
		if is_baked(guard, space, within):
			raise refusal(guard, space, within)
	others = (guard for guard in guards if guard.kind in (Kind.LAYOUT, Kind.PROVEN))
	return space, [failing for guard in others for failing in _failing_sizes(guard, space, within)]


def empty_sizes(space: ShapeSpace) -> Iterator[FailingGuard]:
	"""Yields each axis at the size 0, if it may have that, since operators then take paths of their own."""
	for axis in space.axes:
		name, index = place = space.places(axis)[0]
		guard = Guard.of(apply(">", size(place), 0), f"{name}.shape[{index}] > 0", None, Kind.PROVEN)
		for profile, ranges in enumerate(space.profiles):
			if not ranges[axis].min:
				yield FailingGuard(guard, profile, {axis: 0})


def _axes(guard: Guard, space: ShapeSpace) -> list[str]:
	named = [axis for axis in (*space.axes, *space.sums) if set(space.places(axis)) & set(guard.places)]
	return [axis for axis in space.axes if any(axis in space.sums.get(name, [name]) for name in named)]


def _failing_sizes(guard: Guard, space: ShapeSpace, within: Formula) -> Iterator[FailingGuard]:
	for profile in range(len(space.profiles)):
		try:
			sizes = find(all_of([within, negation(guard.condition)]), space, profile)
		except Undecided:  # such as a guard on a detector's resized image, whose size is no input's
			axes = _axes(guard, space)
			least = space.corner(profile, "min")
			ends = itertools.product(*(space.profiles[profile][axis][::2] for axis in axes))
			corners = (dict(zip(axes, corner)) for corner in ends)
			sizes = next((corner for corner in corners if not guard.holds(space.shapes(least | corner))), None)
		if sizes:
			yield FailingGuard(guard, profile, sizes)


def refusal(guard: Guard, space: ShapeSpace, within: Formula = TRUE) -> ExportError:
	"""Returns the error for a guard that is baked in."""
	axes = _axes(guard, space)
	names = " and ".join(map(space.describe, axes))
	verdict = "which could not be proven for every size in the range"
	with suppress(Undecided):
		if sizes := find(all_of([within, negation(guard.condition)]), space):
			verdict = f"which is false at {' and '.join(str(sizes.get(axis, 'any size')) for axis in axes)}"
	cause, remedy = causes.of_size(guard.kind.name, guard.line)
	remedy += " Or narrow the axis's range, or keep it fixed."
	if guard.equality and len(axes) == 2 and "(" not in guard.text:
		remedy = "If these axes are always equal, give them one name and one range, as in Axis(1, 8, 32, name='batch')."
	elif ("%" in guard.text or "//" in guard.text) and "pieces" not in cause:
		remedy += " If it is always a multiple of a stride, say so, as in Axis(64, 224, 640, multiple_of=32)."
	return ExportError(f"{names} should be dynamic, but {cause}.", f"{guard}, {verdict}", remedy=remedy)
