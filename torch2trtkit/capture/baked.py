"""Decides what each guard means for the declared ranges: nothing, two tied axes, a size to test, or a refusal."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..errors import ExportError
from ..shapes import ShapeSpace, Sizes
from .guards import Guard

CanTie = Callable[[str, str], bool]
_GRID_LIMIT = 20_000
"""A guard is evaluated at every combination of its axes' sizes up to this many, and at this many of them beyond."""


@dataclass(frozen=True)
class Doubt:
    """A guard that fails at sizes where the graph is usually right all the same. Verification settles it."""

    guard: Guard
    profile: int
    sizes: Sizes
    """The smallest sizes at which it fails, for its own axes only."""


def tie(guards: list[Guard], space: ShapeSpace, can_tie: CanTie) -> ShapeSpace:
    for guard in guards:
        for kept, dropped in itertools.combinations(_axes(guard, space), 2):
            if {kept, dropped} <= set(space.axes) and can_tie(kept, dropped) and is_baked(guard, space):
                tied = space.tie(kept, dropped)
                if not is_baked(guard, tied):
                    space = tied
    return space


def settle(guards: list[Guard], space: ShapeSpace, can_tie: CanTie | None = None) -> tuple[ShapeSpace, list[Doubt]]:
    """Ties the axes that the guards need equal, and raises for a size or a branch that is baked in.

    Two kinds of failing guard are only doubts: an inequality inside one of torch's operators, which mostly picks a
    kernel or a memory layout, and a test for size 1, which libraries use for shortcuts with the same result.
    """
    space, doubts = tie(guards, space, can_tie) if can_tie else space, []
    for guard in guards:
        if is_baked(guard, space):
            raise _refusal(guard, space)
        for profile in range(len(space.profiles)):
            if sizes := next(failures(guard, space, profile), None):
                doubts.append(Doubt(guard, profile, sizes))
    return space, doubts


def _axes(guard: Guard, space: ShapeSpace) -> list[str]:
    return [axis for axis in space.axes if set(space.places(axis)) & set(guard.places)]


def failures(guard: Guard, space: ShapeSpace, profile: int) -> Iterator[Sizes]:
    """The sizes of its own axes at which `guard` is false."""
    axes = _axes(guard, space)
    ranges = [space.values(axis, profile) for axis in axes]
    points: Iterator[tuple[int, ...]] = itertools.product(*ranges)
    if math.prod(map(len, ranges)) > _GRID_LIMIT:
        rng = random.Random(0)
        ends = itertools.product(*((values[0], values[-1]) for values in ranges))
        points = itertools.chain(ends, (tuple(map(rng.choice, ranges)) for _ in range(_GRID_LIMIT)))
    shapes = {name: list(shape) for name, shape in space.shapes(space.corner(profile, "min")).items()}
    places = [space.places(axis) for axis in axes]
    for point in points:
        for size, occurrences in zip(point, places):
            for name, index in occurrences:
                shapes[name][index] = size
        if not guard.holds(shapes):
            yield dict(zip(axes, point))


def _baked_at(guard: Guard, space: ShapeSpace) -> Sizes | None:
    if not (guard.by_model or guard.equality):
        return None
    for profile in range(len(space.profiles)):
        for sizes in failures(guard, space, profile):
            if guard.equality or 1 not in sizes.values():
                return sizes
    return None


def is_baked(guard: Guard, space: ShapeSpace) -> bool:
    return _baked_at(guard, space) is not None


def _refusal(guard: Guard, space: ShapeSpace) -> ExportError:
    sizes = _baked_at(guard, space) or {}
    names = " and ".join(map(space.describe, sizes))
    remedy = "Use the size as x.shape[i], with no int(), len(), loop or branch on it; or narrow the axis's range."
    if guard.equality and len(sizes) == 2 and "(" not in guard.text:
        remedy = "If these axes are always equal, give them one name and one range, as in Axis(1, 8, 32, name='batch')."
    elif "%" in guard.text or "//" in guard.text:
        remedy += " If it is always a multiple of a stride, say so, as in Axis(64, 224, 640, multiple_of=32)."
    return ExportError(
        f"{names} should be dynamic, but capture baked in a condition on the size.",
        f"{guard}, which is false at {' and '.join(map(str, sizes.values()))}",
        remedy=remedy,
    )
