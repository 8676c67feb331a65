"""Shows that a detector's images do not affect each other, as a loaded detector regroups them into batches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..capture.trace import Captured
from ..errors import ExportError
from ..graph.rows import RowsMayMix, independent_rows
from ..inputs.examples import Examples
from ..passes.captured import lower_captured
from ..spec.shapes import Range, ShapeSpace
from ..spec.targets import Target
from .trace import capture_detector


def require_independent_images(
    detector: Any, examples: Examples, captured: Captured, target: Target, opset: int
) -> None:
    """Raises unless the graph shows that no image affects another's result.

    `detector` has its replacements in place.
    """
    count = captured.space.inputs[0].shape[0]
    if count == 1:
        return
    if isinstance(count, int):  # a fixed batch is a number like any other in the graph, and cannot be followed
        captured = capture_detector(detector, examples, _with_any_count(captured.space, count), target, opset)
    space = captured.space
    graph = captured.trace.model.clone()
    lower_captured(graph, target, opset, space, captured.trace.outputs, captured.trace.problems)
    try:
        independent_rows(graph, space, {"images": 0})
    except RowsMayMix as error:
        raise ExportError(
            f"the images of a batch may affect each other's detections: {error.problem}.",
            error.place,
            remedy="Make that line work on each image apart, or export with one image and no range on axis 0.",
        ) from None


def _with_any_count(space: ShapeSpace, most: int) -> ShapeSpace:
    (images,) = space.inputs
    profiles = tuple({"count": Range(1, most, most), **profile} for profile in space.profiles)
    return ShapeSpace((replace(images, shape=("count", *images.shape[1:])),), profiles, {"count": 1, **space.multiples})
