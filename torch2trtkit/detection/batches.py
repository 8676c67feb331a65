"""Shows that a detector's images do not affect each other, as a loaded detector regroups them into batches."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..errors import ExportError
from ..graph.rows import RowsMayMix, independent_rows
from ..inputs.examples import Examples
from ..passes.captured import lower_captured
from ..spec.shapes import Range, ShapeSpace
from ..spec.targets import Target
from .trace import capture_detector


def require_independent_fixed_batch(
	detector: Any, examples: Examples, space: ShapeSpace, target: Target, opset: int
) -> None:
	"""Raises unless a graph for any number of images, up to the fixed one, shows that none affects another's result.

	A fixed batch is a number like any other in its own graph, and cannot be followed there. `detector` has its
	replacements in place.
	"""
	count = space.inputs[0].shape[0]
	if isinstance(count, int) and count > 1:
		captured = capture_detector(detector, examples, _with_any_count(space, count), target, opset)
		trace = captured.trace
		lower_captured(trace.model, target, opset, captured.space, trace.outputs, trace.problems)
		require_independent_images(trace.model, captured.space)


def require_independent_images(graph: ir.Model, space: ShapeSpace) -> None:
	"""Raises unless a lowered graph shows that no image affects another's result, if their number is dynamic."""
	if isinstance(space.inputs[0].shape[0], int):
		return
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
