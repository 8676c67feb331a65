"""Tells the floats that carry rounding errors from those that every runner must get alike."""

from enum import IntEnum

import onnx_ir as ir

from .edit import argument, attribute, floats

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
ROUNDINGS = ("Ceil", "Floor", "Round")
LOOKUPS = ("Gather", "GatherElements", "GatherND")
_MOVING = {"Concat", "DepthToSpace", "Expand", "Flatten", "Identity", "Reshape", "Slice", "SpaceToDepth", "Split"}
_MOVING |= {"Squeeze", "Tile", "Transpose", "Unsqueeze", *LOOKUPS}
_SELECTING = {"Abs", "Cast", "Clip", "Compress", "Max", "MaxPool", "Min", "Neg", "OneHot", "Pad", "ReduceMax", "Relu"}
_SELECTING |= {"ReduceMin", "ScatterElements", "ScatterND", "TopK", "Trilu", "Where"}
_ARITHMETIC = {"Add", "CumSum", "Div", "Mod", "Mul", "Pow", "Range", "ReduceProd", "ReduceSum", "Sub", "Sum"}


class _Origin(IntEnum):
	FIXED = 0
	"""Made of weights and sizes."""
	WHOLE = 1
	"""Made of the inputs' integers, or of decisions, by plain arithmetic."""
	COPIED = 2
	"""Elements of a float input."""
	ROUNDED = 3


def moves_elements(node: ir.Node) -> bool:
	"""Returns whether each element of the node's results is a copy of one of its operands', or a zero for padding."""
	if node.op_type == "Resize":
		crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
		return attribute(node, "mode", "nearest") == "nearest" and not crops
	return node.op_type in _MOVING or (node.op_type == "Pad" and argument(node, 1) is not None)


def rounded_values(graph: ir.Graph) -> set[ir.Value]:
	"""Returns the float32 values that are computed from the inputs with rounding."""
	origins = {
		value: _Origin.COPIED if value.dtype and value.dtype.is_floating_point() else _Origin.WHOLE
		for value in graph.inputs
		if not value.is_initializer()
	}
	for node in graph:
		origin = _origin(node, max((origins.get(value, _Origin.FIXED) for value in node.inputs if value), default=None))
		for value in node.outputs:
			is_float = value.dtype is not None and value.dtype.is_floating_point()
			origins[value] = origin if is_float else min(origin, _Origin.WHOLE)
	return set(floats(value for value, origin in origins.items() if origin is _Origin.ROUNDED))


def _origin(node: ir.Node, operands: _Origin | None) -> _Origin:
	if node.op_type in ("If", "Loop", "Scan"):  # their bodies read more than their operands
		return _Origin.ROUNDED
	if not operands or node.op_type in ("Shape", "Size"):
		return _Origin.FIXED
	if node.op_type in (*ROUNDINGS, "Sign") or (node.op_type in _ARITHMETIC and operands is _Origin.WHOLE):
		return _Origin.WHOLE
	return operands if node.op_type in _SELECTING or moves_elements(node) else _Origin.ROUNDED
