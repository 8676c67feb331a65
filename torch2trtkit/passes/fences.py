"""Leaves a detector's fences out of the graph for a target that does not need them.

A fence is a Pad that changes no result. It ends a fused region of TensorRT 8, which could otherwise round boxes.
`nms.greedy` writes its own only on request. Those of `modules.detection` are traced with the model, which knows
no target, so they are removed here.
"""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant, operand

_UNFENCED = "torch2trtkit.unfenced"
"""Model metadata. It stays with the file, even where that is copied without its manifest."""
_BELOW_EVERY_SCORE = np.float32(-2e30)
"""What the fence before a TopK adds: twice `modules.detection.ranking.LOWEST`."""


def mark_unfenced(model: ir.Model) -> None:
	"""Records that `model` is a detector's graph for a target that needs no fences."""
	model.metadata_props[_UNFENCED] = "1"


def is_unfenced(model: ir.Model) -> bool:
	"""Returns whether `model` is a detector's graph that a target which needs fences must not build."""
	return _UNFENCED in model.metadata_props


def remove_fences(model: ir.Model) -> None:
	"""Removes each Pad that adds one last column which cannot reach a result. Any other Pad is the model's own."""
	edit.apply(model, {"Pad": _remove})


def _remove(pad: ir.Node, op: Builder) -> ir.Value | None:
	shape = operand(pad).shape
	pads = constant(operand(pad, 1))
	if not shape or not isinstance(width := shape[-1], int) or pads is None or argument(pad, 3) is not None:
		return None
	if pads[:-1].any() or pads[-1] != 1:
		return None
	wider: list[ir.Value] = []
	if not (_only_loses_a_top_k(pad, width) or _is_unread(pad.outputs[0], width, wider)):
		return None
	for value in (*pad.outputs, *wider):
		value.shape = ir.Shape([*value.shape[:-1], width]) if value.shape else None
	return op("Identity", operand(pad))


def _only_loses_a_top_k(pad: ir.Node, width: int) -> bool:
	"""Returns whether the added column is the detectors' score for no row, in a TopK that has enough without it."""
	filler = constant(argument(pad, 2))
	(padded,) = pad.outputs
	if filler is None or filler != _BELOW_EVERY_SCORE or padded.is_graph_output():
		return False
	counts = [constant(operand(node, 1)) if _keeps_largest_columns(node) else None for node in padded.consumers()]
	return all(count is not None and count.item() <= width for count in counts)


def _keeps_largest_columns(node: ir.Node) -> bool:
	if node.op_type != "TopK" or not attribute(node, "largest", 1):
		return False
	return attribute(node, "axis", -1) in (-1, edit.rank(node) - 1)


def _is_unread(value: ir.Value, width: int, wider: list[ir.Value]) -> bool:
	"""Returns whether only the first `width` columns of `value` are used. Adds to `wider` what carries the last one."""
	if value.shape is None or value.is_graph_output():
		return False
	last = len(value.shape) - 1
	for node, index in value.uses():
		if index == 0 and node.op_type == "Shape" and 0 < attribute(node, "end", last + 1) <= last:
			continue
		axis = _indexed_axis(node) if index == 0 else None
		if axis is None:
			return False
		if axis % (last + 1) != last:
			wider.append(node.outputs[0])
			if not _is_unread(node.outputs[0], width, wider):
				return False
		elif not _reads_below(node, width):
			return False
	return True


def _indexed_axis(node: ir.Node) -> int | None:
	"""Returns the axis of a Gather, or of a Slice along one axis."""
	if node.op_type == "Gather":
		return int(attribute(node, "axis", 0))
	axes = constant(argument(node, 3)) if node.op_type == "Slice" else None
	return axes.item() if axes is not None and axes.size == 1 else None


def _reads_below(node: ir.Node, width: int) -> bool:
	"""Returns whether a Gather or Slice counts from the start, and stays within the first `width` places."""
	if node.op_type == "Gather":
		indices = constant(operand(node, 1))
		return indices is not None and bool(((indices >= 0) & (indices < width)).all())
	start, end = (constant(operand(node, index)) for index in (1, 2))
	return start is not None and end is not None and 0 <= start.item() < end.item() <= width
