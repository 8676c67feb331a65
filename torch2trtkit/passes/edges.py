"""The forms of padding and pooling that TensorRT refuses or gets wrong."""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant, constant_axes, operand

_NO_END = 2**31 - 1


def _padded_axes(node: ir.Node) -> list[int]:
	rank = edit.rank(node)
	return [axis % rank for axis in constant_axes(node, 3) or range(rank)]


def crop_first(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes the negative amounts of a Pad as a Slice before it."""
	pads = constant(argument(node, 1))
	if pads is None or (pads >= 0).all():
		return None
	before, after = np.minimum(pads, 0).reshape(2, -1)
	x = op("Slice", operand(node), (-before).tolist(), np.where(after, after, _NO_END).tolist(), _padded_axes(node))
	return op("Pad", x, np.maximum(pads, 0).tolist(), *node.inputs[2:], **node.attributes)


def gather_around(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a Pad that wraps around as a Gather for each axis. A negative amount crops first."""
	if attribute(node, "mode") != "wrap":
		return None
	x = operand(node)
	axes = _padded_axes(node)
	pads = constant(operand(node, 1))
	old = x.shape
	new = node.outputs[0].shape
	for number, axis in enumerate(axes):
		ends = [number, len(axes) + number]
		is_kept = old and new and isinstance(old[axis], int) and old[axis] == new[axis]
		if is_kept if pads is None else not pads[ends].any():
			continue
		before, after = (op("Gather", operand(node, 1), end) for end in ends)
		size = op.size(operand(node), axis)
		kept = op("Add", size, op("Add", op("Min", before, 0), op("Min", after, 0)))
		shift = op("Mul", op("Max", before, 0), op("Sub", kept, 1))  # as good as -before, and not negative
		places = op("Add", op.places(op("Add", size, op("Add", before, after))), shift)
		places = op("Sub", places, op("Mul", op("Div", places, kept), kept))
		x = op("Gather", x, op("Sub", places, op("Min", before, 0)), axis=axis)
	return op("Identity", x)


def round_down(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Replaces `ceil_mode` by more padding, where a last window may start in the padding or count what is beyond it."""
	is_plain = attribute(node, "auto_pad", "NOTSET") == "NOTSET" and max(attribute(node, "dilations", [1])) == 1
	if not (attribute(node, "ceil_mode", 0) and is_plain and len(node.outputs) == 1):
		return None
	kernel = np.array(attribute(node, "kernel_shape"))
	strides = np.array(attribute(node, "strides", [1] * len(kernel)))
	before, after = np.reshape(attribute(node, "pads", [0] * 2 * len(kernel)), (2, -1))
	extra = np.minimum(strides - 1, kernel - 1 - after)
	counts_padding = attribute(node, "count_include_pad", 0) and (before + after).any() and extra.any()
	if (extra == strides - 1).all() and not counts_padding:
		if extra.any():  # with no padding to count
			node.attributes.pop("count_include_pad", None)
		return None
	x = operand(node)
	window = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
	if node.op_type == "MaxPool":
		return op("MaxPool", x, pads=[*before.tolist(), *(after + extra).tolist()], **window)

	def means(value: ir.Value, first: np.ndarray, last: np.ndarray) -> ir.Value:
		return op("AveragePool", op("Pad", value, [0, 0, *first, 0, 0, *last]), **window)

	inner = np.array([before, after]) * attribute(node, "count_include_pad", 0)
	sides = op("Add", op("Slice", op("Shape", x), [2], [_NO_END]), inner.sum(0).tolist())
	ones = op("Expand", op.constant(1, x.dtype), op("Concat", [1, 1], sides, axis=0))
	return op("Div", means(x, before, after + extra), means(ones, before - inner[0], after + extra - inner[1]))
