"""Folds work on large tensors into the weights of the layer beside it."""

import math

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant, operand, predecessor


def fold_into_weights(model: ir.Model) -> None:
	"""Folds a scale or shift after a convolution, and a transpose before a linear layer, into the weights."""
	edit.apply(model, {"Add": _affine, "Gemm": _transpose, "Mul": _affine})


def _affine(node: ir.Node, op: Builder) -> ir.Value | None:
	"""A factor or a shift for each channel after a convolution, as FrozenBatchNorm2d has."""
	x = operand(node)
	values = constant(operand(node, 1))
	conv = predecessor(node, "Conv")
	if conv is None or len(x.uses()) > 1 or x.is_graph_output():
		return None
	weight = constant(operand(conv, 1))
	given = argument(conv, 2)
	if weight is None or values is None or values.shape != (1, len(weight), *[1] * (weight.ndim - 2)):
		return None
	if (bias := np.zeros(len(weight), weight.dtype) if given is None else constant(given)) is None:
		return None
	if node.op_type == "Add":
		inputs = [operand(conv, 1), op.number(bias + values.ravel())]
	else:
		inputs = [op.number(weight * values.swapaxes(0, 1)), op.number(bias * values.ravel())]
	op.metadata = conv.metadata_props
	return op("Conv", operand(conv), *inputs, **conv.attributes)


def _transpose(node: ir.Node, op: Builder) -> None:
	"""Transpose, flatten, Linear is flatten, Linear with its columns in another order.

	It applies where the first axis stays first and the others have fixed sizes, as after RoIAlign.
	"""
	weight = constant(operand(node, 1))
	transpose = predecessor(predecessor(node, "Reshape"), "Transpose")
	if transpose is None or weight is None or attribute(node, "transA", 0):
		return
	order = attribute(transpose, "perm")
	shape = operand(transpose).shape
	axis = attribute(node, "transB", 0)
	if not order or order[0] != 0 or shape is None:
		return
	sizes = [size for size in shape[1:] if isinstance(size, int)]
	if len(sizes) != len(order) - 1 or math.prod(sizes) != weight.shape[axis]:
		return
	sources = np.arange(math.prod(sizes)).reshape(1, *sizes).transpose(order).ravel()
	node.replace_input_with(0, op("Reshape", operand(transpose), [-1, len(sources)]))
	operand(node).type = operand(transpose).type
	node.replace_input_with(1, op.constant(weight.take(sources.argsort(), axis), operand(node, 1).dtype))
