"""Writes convolutions as matrix products, and linear layers as convolutions."""

from functools import cache

import numpy as np
import onnx_ir as ir

from ..graph.edit import Builder, argument, attribute, constant, operand
from .match import POINTWISE, TO_FIRST, TO_LAST, Linear, before, linear, made_by, norm, write_linear, write_norm


def cuts_patches(node: ir.Node) -> bool:
	"""Returns whether `node` is a convolution whose stride is its kernel, on an image of a fixed size that it tiles."""
	if node.op_type != "Conv" or (weight := constant(operand(node, 1))) is None or weight.ndim != 4:
		return False
	kernel = weight.shape[2:]
	plain = attribute(node, "group", 1) == 1 and set(attribute(node, "dilations", [1])) == {1}
	sizes = (operand(node).shape or [None] * 4)[2:]
	tiles = all(isinstance(size, int) and size % step == 0 for size, step in zip(sizes, kernel))
	is_unpadded = not any(attribute(node, "pads", ()))
	return plain and tiles and is_unpadded and tuple(attribute(node, "strides", ())) == kernel != (1, 1)


def multiply_patches(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a convolution that cuts patches as a linear layer on those patches."""
	weight, bias = (constant(argument(node, index)) for index in (1, 2))
	if weight is None or not cuts_patches(node) or (bias is None and argument(node, 2)):
		return None
	count, channels, high, wide = weight.shape
	rows, columns = (int(str(size)) // step for size, step in zip((operand(node).shape or ())[2:], (high, wide)))
	x = op("Reshape", operand(node), [0, channels, rows, high, columns, wide])
	x = op("Reshape", op("Transpose", x, perm=[0, 2, 4, 1, 3, 5]), [0, rows, columns, weight[0].size])
	layer = Linear(x, weight.reshape(count, -1).T, np.zeros(count) if bias is None else bias, node)
	return op("Transpose", write_linear(op, layer), perm=TO_FIRST)


def convolve(node: ir.Node, op: Builder, *, norms_too: bool) -> ir.Value | None:
	"""Writes the layers between a Transpose to channels-last and `node`, which goes back, on channels-first data."""

	@cache
	def moved(value: ir.Value) -> ir.Value | None:
		if (array := constant(value)) is not None:
			return None if array.ndim > 1 else op.number(array.reshape(1, -1, 1, 1)) if array.ndim else value
		if found := norm(value):
			if not norms_too:
				return op("Transpose", value, perm=TO_FIRST) if len(found.x.shape or ()) == 4 else None
			return (x := moved(found.x)) and write_norm(op, found._replace(x=x), 1, (1, -1, 1, 1))
		if layer := linear(value):
			x = moved(layer.x)
			op.metadata = dict(layer.node.metadata_props)
			weight = np.ascontiguousarray(layer.weight.T)[..., None, None]
			return x and op("Conv", x, op.number(weight), op.number(layer.bias), kernel_shape=[1, 1])
		if (step := made_by(value, *POINTWISE)) is None:
			return before(value, TO_LAST)
		inputs = list(map(moved, step.inputs))
		op.metadata = dict(step.metadata_props)
		return op(step.op_type, *inputs) if all(inputs) else None

	last = before(node.outputs[0], TO_FIRST)
	return moved(last) if last and (linear(last) or (norms_too and norm(last))) else None
