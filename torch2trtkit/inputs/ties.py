"""Finds axes that the user left apart but the model needs equal, such as the batch of ids and of their mask."""

import itertools
from collections.abc import Callable

from ..spec.shapes import ShapeSpace, Sizes


def always_equal(space: ShapeSpace, seen: list[Sizes], first: str, second: str) -> bool:
    """Returns whether two axes have one range in every profile and one size in every example, and so can be tied."""
    return (
        space.multiples[first] == space.multiples[second]
        and all(profile[first] == profile[second] for profile in space.profiles)
        and all(sizes[first] == sizes[second] for sizes in seen)
    )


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
    return [f"tied, as the model needs them equal: {space.describe(axis)}" for axis in tied]
