"""Branches on a dynamic size. Each side is traced, at sizes that take it.

Most such branches are shortcuts or caches, and one side gives the right result at every size. Where the sides differ in
more than how they move data, no test could show that, and the graph gets them all under an `If`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ExportError
from ..passes import edit
from ..shapes import ShapeSpace, Sizes
from .baked import CanTie, Doubt, failures, is_baked, settle, tie
from .dispatch import dispatch
from .guards import Guard
from .trace import Captured, Trace

_MOST_SIDES = 8
_MOVING = {"Concat", "Expand", "Gather", "Identity", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile"}
_MOVING |= {"Transpose", "Unsqueeze", "AveragePool", "MaxPool", "Shape", "Size"}


@dataclass(frozen=True)
class _Side:
    trace: Trace
    conditions: list[Guard]

    @property
    def region(self) -> Guard:
        return _joined(self.conditions, all)


def _joined(guards: Sequence[Guard], combine: Callable[[Iterator[bool]], bool]) -> Guard:
    places = tuple(dict.fromkeys(place for guard in guards for place in guard.places))
    return replace(guards[0], places=places, holds=lambda shapes: combine(guard.holds(shapes) for guard in guards))


def _outside(guard: Guard) -> Guard:
    return replace(guard, holds=lambda shapes: not guard.holds(shapes))


def alternatives(
    first: Trace, space: ShapeSpace, can_tie: CanTie, trace_at: Callable[[Sizes], Trace], example: Sizes, has_if: bool
) -> list[Captured]:
    """The graphs to try, the best first. None if the conditions are not branches, or there are too many."""
    declared, space = space, tie(first.guards, space, can_tie)

    def untied(sizes: Sizes) -> Trace:
        return trace_at(declared.locate(space.shapes(sizes), "")[1])

    if not (sides := _explore(first, space, untied, example)):
        return []
    lines = dict.fromkeys((guard.line or guard.text).splitlines()[-1] for side in sides for guard in side.conditions)
    found = []
    if all(_arithmetic(side.trace.model) == _arithmetic(first.model) for side in sides):
        notes = [f"one side of this branch on a size matched on every side, and serves all: {line}" for line in lines]
        for side in sides:
            others = [guard for guard in side.trace.guards if guard not in side.conditions]
            if not any(guard.equality for guard in side.conditions) and not any(is_baked(g, space) for g in others):
                doubts = [*settle(others, space)[1], *_probes([s for s in sides if s is not side], side, space)]
                trace = replace(side.trace, model=side.trace.model.clone(), notes=[*side.trace.notes, *notes])
                found.append(Captured(trace, space, doubts))
    within = [
        _joined([guard, _outside(side.region)], any)
        for side in sides
        for guard in side.trace.guards
        if guard not in side.conditions
    ]
    if has_if and not any(is_baked(guard, space) for guard in within):
        notes = [f"the engine holds each side of this branch on a size, in float32: {line}" for line in lines]
        if joined := dispatch([(side.trace, _needed(side.conditions, space)) for side in sides], space):
            doubts = [*settle(within, space)[1], *_probes(sides, sides[0], space)]
            found.append(Captured(replace(joined, notes=[*joined.notes, *notes]), space, doubts))
    return found


def _needed(conditions: Sequence[Guard], space: ShapeSpace) -> list[Guard]:
    """Without those that the earlier ones imply, which may have no ONNX form."""
    kept = list(conditions[:1])
    for guard in conditions[1:]:
        implied = _joined([guard, _outside(_joined(kept, all))], any)
        if any(next(failures(implied, space, profile), None) for profile in range(len(space.profiles))):
            kept.append(guard)
    return kept


def _explore(trace: Trace, space: ShapeSpace, trace_at: Callable[[Sizes], Trace], example: Sizes) -> list[_Side]:
    sides: list[_Side] = []
    profiles = range(len(space.profiles))
    while len(sides) < _MOST_SIDES:
        tests = [guard for guard in trace.guards if guard.by_model]
        conditions = [guard for guard in tests if any(next(failures(guard, space, p), None) for p in profiles)]
        if not any(is_baked(guard, space) for guard in conditions) or any(guard.forced for guard in conditions):
            return []
        sides.append(_Side(trace, conditions))
        covered = _joined([side.region for side in sides], any)
        # torch takes a size of 1 for a constant, so those are left to verification.
        left = (sizes for p in profiles for sizes in failures(covered, space, p) if 1 not in sizes.values())
        if (sizes := next(left, None)) is None:
            return sides
        try:
            trace = trace_at(_completed(sizes, space, example))
        except ExportError:
            return []
        if trace.result != sides[0].trace.result:
            return []
    return []


def _completed(sizes: Sizes, space: ShapeSpace, example: Sizes) -> Sizes:
    """With the other axes, from a profile that holds these."""
    for profile in range(len(space.profiles)):
        if all(size in space.values(axis, profile) for axis, size in sizes.items()):
            values = {axis: space.values(axis, profile) for axis in space.axes}
            return {axis: example[axis] if example[axis] in n else n[-1] for axis, n in values.items()} | sizes
    raise AssertionError("the sizes come from a profile")


def _probes(sides: Sequence[_Side], traced: _Side, space: ShapeSpace) -> Iterator[Doubt]:
    """The smallest, a middle and the largest sizes on each side, and the smallest that none of them has."""
    for profile in range(len(space.profiles)):
        for side in sides:
            if inside := sorted(failures(_outside(side.region), space, profile), key=lambda s: sorted(s.values())):
                for sizes in (inside[0], inside[len(inside) // 2], inside[-1]):
                    yield Doubt(side.region if side is traced else traced.region, profile, sizes)
        if sizes := next(failures(_joined([side.region for side in (traced, *sides)], any), space, profile), {}):
            yield Doubt(traced.region, profile, sizes)


def _arithmetic(model: ir.Model) -> Counter[str]:
    """What the graph does to its inputs' values, other than to move them."""
    common.InlinePass()(model)
    live, found = set(model.graph.inputs), Counter[str]()
    for node in model.graph.all_nodes():
        if live.isdisjoint(node.inputs) or node.op_type in ("Shape", "Size"):
            continue
        live.update(node.outputs)
        if node.op_type not in _MOVING:
            fixed = [edit.behind(value, ("Cast", "CastLike")) for value in node.inputs if value]
            numbers = [a.item() for value in fixed if (a := edit.constant(value)) is not None and a.size == 1]
            found[f"{node.op_type} {[a.value for a in node.attributes.values()]} {numbers}"] += 1
    return found
