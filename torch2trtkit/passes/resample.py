"""Spells out, as gathers along one axis at a time, the forms of Resize and Pad that old parsers lack."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import FLOAT, INT64, Builder, argument, attribute, constant, operand


def spell_out_resize(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a Resize as gathers, unless it is nearest with asymmetric coordinates.

	TensorRT 7 knows only the "asymmetric" coordinates, which PyTorch uses only for mode="nearest".
	"""
	x = operand(node)
	rank = edit.rank(node)
	mode = attribute(node, "mode", "nearest")
	coordinates = attribute(node, "coordinate_transformation_mode")
	rounding = attribute(node, "nearest_mode", "round_prefer_floor")
	if (mode, coordinates, rounding) == ("nearest", "asymmetric", "floor"):
		return None
	sizes = argument(node, 3)
	scales = constant(argument(node, 2))
	if sizes is None and scales is None:
		raise edit.refusal(node, "has scales that are computed at run time")
	if mode == "cubic" or coordinates not in (None, "align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"):
		raise edit.refusal(node, f"has mode={mode!r} with {coordinates} coordinates")

	for number, axis in enumerate(attribute(node, "axes", range(rank))):
		axis %= rank
		old = op.size(operand(node), axis)
		if sizes is not None:
			new = op("Gather", sizes, number)
			step = None
			if _keeps_size(node, axis):
				continue
		else:
			assert scales is not None
			if scales[number] == 1:
				continue
			new = _scaled(node, op, axis, old, float(scales[number]))
			step = op.number(1 / float(scales[number]))
		positions = op.places(new)
		source, last = _source(op, positions, old, new, step, coordinates)
		if mode == "nearest":
			shift = op.number({"floor": 0, "ceil": 0, "round_prefer_ceil": 0.5, "round_prefer_floor": -0.5}[rounding])
			direction = "Floor" if rounding in ("floor", "round_prefer_ceil") else "Ceil"
			x = _take(op, x, op(direction, op("Add", source, shift)), axis)
			continue
		below = op("Floor", source)
		first = _take(op, x, below, axis)
		second = _take(op, x, op("Min", op("Add", below, op.number(1)), last), axis)
		weight = op("Reshape", op("Sub", source, below), [-1] + [1] * (rank - 1 - axis))
		x = op("Add", op("Mul", first, op("Sub", op.number(1), weight)), op("Mul", second, weight))
	return op("Identity", x)


def _keeps_size(node: ir.Node, axis: int) -> bool:
	before = operand(node).shape
	after = node.outputs[0].shape
	if before is None or after is None:
		return False
	return before[axis] == after[axis] and getattr(before[axis], "value", 0) is not None


def _scaled(node: ir.Node, op: Builder, axis: int, size: ir.Value, scale: float) -> ir.Value:
	shape = node.outputs[0].shape
	if shape is not None and isinstance(shape[axis], int):
		return op.constant(shape[axis])
	numerator, denominator = scale.as_integer_ratio()
	if denominator > 1024:
		raise edit.refusal(node, f"multiplies a dynamic size by {scale:g}; pass size=scale_size(...) instead")
	return op("Div", op("Mul", size, numerator), denominator)


def _source(
	op: Builder, positions: ir.Value, old: ir.Value, new: ir.Value, step: ir.Value | None, coordinates: str | None
) -> tuple[ir.Value, ir.Value]:
	"""Where in the input each position of the output lies, and the input's last position."""
	zeros = op("Mul", positions, 0)
	half = op.number(0.5)
	one = op.number(1)
	# A size may become a float only once it is spread over a tensor.
	at, old, new = (op.cast(value, FLOAT) for value in (positions, op("Add", zeros, old), op("Add", zeros, new)))
	last = op("Sub", old, one)
	if coordinates == "align_corners":
		source = op("Mul", at, op("Div", last, op("Max", op("Sub", new, one), one)))
	elif coordinates == "asymmetric":
		source = op("Mul", at, step or op("Div", old, new))
	else:
		source = op("Sub", op("Mul", op("Add", at, half), step or op("Div", old, new)), half)
	# "pytorch_half_pixel" is treated as "half_pixel": at an output size of 1 only the latter is what PyTorch does.
	return op("Min", op("Max", source, op.number(0)), last), last


def _take(op: Builder, x: ir.Value, positions: ir.Value, axis: int) -> ir.Value:
	return op("Gather", x, op.cast(positions, INT64), axis=axis)


def spell_out_pad(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a Pad as gathers, unless old parsers take it as it is.

	Before 8.2, TensorRT adds only fixed numbers of zeros to the last two axes of four.
	"""
	x = operand(node)
	rank = edit.rank(node)
	mode = attribute(node, "mode", "constant")
	pads = constant(operand(node, 1))
	fill = argument(node, 2)
	if argument(node, 3) is not None or mode == "wrap":
		raise edit.refusal(node, "wraps around or names its axes")
	zeros = mode == "constant" and (fill is None or ((value := constant(fill)) is not None and not value.any()))
	if zeros and pads is not None and rank == 4 and not pads[[0, 1, 4, 5]].any() and x.dtype == FLOAT:
		return None
	zero = op.constant(0)
	for axis in range(rank):
		if _keeps_size(node, axis) if pads is None else not pads[[axis, rank + axis]].any():
			continue
		before, after = (op("Gather", operand(node, 1), index) for index in (axis, rank + axis))
		size = op.size(operand(node), axis)
		last = op("Sub", size, 1)
		count = op("Add", op("Add", size, before), after)
		wanted = op("Sub", op("Range", zero, count, 1), before)
		if mode == "reflect":
			wanted = op("Max", wanted, op("Sub", zero, wanted))
			wanted = op("Min", wanted, op("Sub", op("Add", last, last), wanted))
		nearest = op("Min", op("Max", wanted, zero), last)
		x = op("Gather", x, nearest, axis=axis)
		if mode == "constant":
			along = op.constant([-1] + [1] * (rank - 1 - axis))
			inside = op("Equal", op("Reshape", wanted, along), op("Reshape", nearest, along))
			x = op("Where", inside, x, fill or op.constant(0, operand(node).dtype))
	return op("Identity", x)
