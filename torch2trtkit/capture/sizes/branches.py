"""Branches on a dynamic size. Each side is traced, at sizes that take it, until every size is proven to be on one.

Most such branches are shortcuts or caches, and one side's graph computes what the others do. Where its structure does
not show that, the graph holds each side.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...errors import ExportError
from ...spec.shapes import Shapes, ShapeSpace, Sizes
from ..trace import Captured, Program, Trace, tracing
from .baked import FailingGuard, is_baked, refusal, settle
from .dispatch import Side, dispatch
from .equivalence import serves
from .formulas import Formula, Undecided, all_of, any_of, apply, negation, size
from .guard_log import Kind
from .guards import Guard
from .solver import box_of, on_axes, search
from .terms import read_terms

_MOST_TRACES = 32
_MOST_SIDES = 16


class _CannotJoin(Exception):
	"""Its text says why the sides cannot be made one graph."""


class _Side:
	"""A program, and the conditions under which the model runs it."""

	def __init__(self, program: Program, space: ShapeSpace) -> None:
		self.program = program
		self.conditions: list[Guard] = []
		self._space = space
		self._read: set[Guard] = set()
		self._serves: dict[tuple[_Side, Formula], bool] = {}
		self._narrow(program.guards)

	def _narrow(self, guards: Sequence[Guard]) -> None:
		"""Takes the branches among `guards` as conditions, and raises for any other that fails on this side."""
		new = [guard for guard in guards if guard not in self._read]
		self._read.update(new)
		for guard in new:
			may_branch = guard.kind in (Kind.BRANCH, Kind.OPERATOR, Kind.REQUIREMENT)
			if may_branch and is_baked(guard, self._space, self.region):
				no_ones = all_of([self.region, *(apply(">", size(place), 1) for place in guard.places)])
				if guard.kind is not Kind.REQUIREMENT or not is_baked(guard, self._space, no_ones):  # it broadcasts
					self.conditions.append(guard)
		settle([guard for guard in new if guard.kind is not Kind.LAYOUT], self._space, self.region)

	@property
	def region(self) -> Formula:
		return all_of(guard.condition for guard in self.conditions)

	def translate(self) -> Trace:
		"""The side's graph. Its decompositions may branch too, which narrows the side."""
		trace = self.program.translated()
		self._narrow(trace.guards)
		return trace

	@cached_property
	def terms(self) -> list[Any]:
		with tracing():
			return read_terms(self.program.exported, self.program.places)

	def serves(self, other: _Side) -> bool:
		"""Whether this side's graph is right on the other side too."""
		if any(guard.equality for guard in self.conditions):  # torch has put one size for another throughout
			return False
		if (key := (other, other.region)) not in self._serves:
			self._serves[key] = serves(self.terms, other.terms, other.region, self._space) and not any(
				is_baked(guard, self._space, other.region)
				for guard in self.translate().guards
				if guard.kind is not Kind.BRANCH or guard not in self.program.guards
			)
		return self._serves[key]


_Groups = dict[_Side, list[_Side]]
"""Each side whose graph is kept, and those that it stands for, itself among them."""


def every_side(first: Program, space: ShapeSpace, trace_at: Callable[[Sizes], Program], example: Sizes) -> Captured:
	"""Traces each side of the model's branches on sizes, and returns a graph that is right at all sizes of `space`.

	Raises, naming the condition, if there is none.
	"""
	sides = [_Side(first, space)]
	trace = sides[0].translate()
	if not sides[0].conditions:
		return Captured(trace, *settle(trace.guards, space))
	try:
		groups: _Groups = {}
		while not groups or _uncovered(sides, space, example):
			_explore(sides, space, trace_at, example)
			groups = _grouped(sides)
		return _joined(groups, space)
	except (_CannotJoin, Undecided) as reason:
		error = refusal(sides[0].conditions[0], space)
		error.add(str(reason) or "it could not be proven that the traced sides cover the range")
		raise error from None


def _explore(sides: list[_Side], space: ShapeSpace, trace_at: Callable[[Sizes], Program], example: Sizes) -> None:
	while sizes := _uncovered(sides, space, example):
		where = ", ".join(f"{space.describe(axis)} is {n}" for axis, n in sizes.items() if n != example[axis])
		if len(sides) == _MOST_TRACES:
			raise _CannotJoin(f"the model takes more than {_MOST_TRACES} paths over the range")
		try:
			sides.append(side := _Side(trace_at(sizes), space))
		except ExportError as error:
			if error.__cause__ is None:  # a refusal of that side's own, and no failure to run or trace it
				raise
			raise _CannotJoin("\n".join([f"where {where}, {error.what}", *error.evidence])) from error
		if side.program.result != sides[0].program.result:
			raise _CannotJoin(f"where {where}, the model's result has another form")
		if not all(guard.holds(space.shapes(sizes)) for guard in side.conditions):
			raise Undecided


def _uncovered(sides: Sequence[_Side], space: ShapeSpace, example: Sizes) -> Sizes | None:
	"""Sizes that are on no side yet: the example's where possible, and else larger ones, as 1 is a special case."""
	left = on_axes(negation(any_of(side.region for side in sides)), space)
	for profile in range(len(space.profiles)):
		box = box_of(space, profile)
		if search(left, box) is None:
			continue
		for axis, sizes in box.items():
			middle = max(0, example[axis] - sizes[0]) // sizes.step
			for part in (sizes[middle : middle + 1], sizes[middle:], sizes[:middle][::-1]):
				if part and (found := search(left, box | {axis: part})) is not None:
					box[axis] = range(chosen := found.get(axis, part[0]), chosen + 1)
					break
		return {axis: sizes[0] for axis, sizes in box.items()}
	return None


def _grouped(sides: Sequence[_Side]) -> _Groups:
	groups: _Groups = {}
	for side in sides:
		if server := next((kept for kept in groups if kept.serves(side)), None):
			groups[server].append(side)
			continue
		served = [kept for kept, members in groups.items() if all(map(side.serves, members))]
		groups[side] = [side, *(member for kept in served for member in groups.pop(kept))]
	for kept in groups:
		kept.translate()
	return groups


def _joined(groups: _Groups, space: ShapeSpace) -> Captured:
	sides = [side for members in groups.values() for side in members]
	lines = dict.fromkeys(guard.line.splitlines()[-1] for side in sides for guard in side.conditions if guard.line)
	choices = [(kept.translate(), _guard(members)) for kept, members in groups.items()]
	failing_guards = [failing for side in sides for failing in _probes(side, sides, space)]
	for trace, guard in choices:
		layouts = [other for other in trace.guards if other.kind is Kind.LAYOUT]
		failing_guards += settle(layouts, space, guard.condition)[1]
	if len(choices) == 1:
		joined = choices[0][0]
		note = "one side of this branch on a size computes what the others do, and serves all"
	elif len(choices) > _MOST_SIDES:
		raise _CannotJoin(f"the model has more than {_MOST_SIDES} sides that differ")
	elif found := dispatch([Side(trace, guard, _smallest(guard, space)) for trace, guard in choices], space):
		joined, is_merged = found
		note = "the engine holds each side of this branch on a size"
		note += "" if is_merged else ", and also runs the others, at their smallest sizes"
	else:
		raise _CannotJoin("the sides differ in the rank or type of a result, or one graph cannot hold them")
	notes = [*joined.notes, *(f"{note}: {line}" for line in lines)]
	return Captured(replace(joined, notes=notes), space, failing_guards)


def _smallest(guard: Guard, space: ShapeSpace) -> Shapes:
	"""Small shapes that meet `guard`. No axis is empty unless it has to be."""
	for least, profile in itertools.product((1, 0), range(len(space.profiles))):
		box = {axis: sizes[int(sizes[0] < least < len(sizes)) :] for axis, sizes in box_of(space, profile).items()}
		if (found := search(on_axes(guard.condition, space), box)) is not None:
			return space.shapes({axis: sizes[0] for axis, sizes in box.items()} | found)
	raise Undecided


def _guard(sides: Sequence[_Side]) -> Guard:
	"""That the sizes are on one of `sides`."""
	conditions = [guard for side in sides for guard in side.conditions]
	named = next((guard for guard in conditions if guard.line), conditions[0])
	return Guard.of(any_of(side.region for side in sides), named.text, named.line, Kind.PROVEN)


def _probes(side: _Side, sides: Sequence[_Side], space: ShapeSpace) -> Iterator[FailingGuard]:
	"""The smallest and the largest sizes on a side."""
	if (other := next(other for other in sides if other is not side)).conditions:
		guard = _guard([other])
	else:  # the other trace holds at every size
		own = side.conditions[0]
		guard = Guard.of(negation(side.region), f"not ({own.text})", own.line, Kind.PROVEN)
	for profile in range(len(space.profiles)):
		for order in (1, -1):
			box = {axis: sizes[::order] for axis, sizes in box_of(space, profile).items()}
			with suppress(Undecided):
				if sizes := search(on_axes(side.region, space), box):
					yield FailingGuard(guard, profile, sizes)
