"""States what TensorRT's parser would supply in float32, so that a layer can be half in a strongly typed network."""

import onnx_ir as ir

from ..graph.edit import Builder, argument, attribute, operand

_HIDDEN = 5
_CELL = 6


def zero_initial_states(node: ir.Node, op: Builder) -> None:
	"""Gives a recurrent layer zeros for each initial state that it lacks."""
	states = (_HIDDEN, _CELL) if node.op_type == "LSTM" else (_HIDDEN,)
	absent = [index for index in states if argument(node, index) is None]
	if not absent:
		return
	x = operand(node)
	weights = operand(node, 2)
	batch_first = attribute(node, "layout", 0)
	batch = op.size(x, 0 if batch_first else 1)
	directions = op.size(weights, 0)
	sizes = [*((batch, directions) if batch_first else (directions, batch)), op.size(weights, 2)]
	shape = op("Concat", *(op("Reshape", size, [1]) for size in sizes), axis=0)
	zeros = op("Expand", op.constant([[[0]]], x.dtype or weights.dtype), shape)
	node.resize_inputs(states[-1] + 1)
	for index in absent:
		node.replace_input_with(index, zeros)


def separate_factors(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes alpha and beta of Gemm as multiplications."""
	alpha = attribute(node, "alpha", 1)
	beta = attribute(node, "beta", 1)
	bias = argument(node, 2)
	if alpha == 1 and beta == 1:
		return None
	dtype = operand(node).dtype or operand(node, 1).dtype
	transposes = {name: attribute(node, name) for name in ("transA", "transB")}
	if bias is not None and beta != 1:
		bias = op("Mul", bias, op.constant(beta, dtype)) if beta else None  # with 0, not even a NaN in it counts
	if alpha == 1:
		return op("Gemm", *node.inputs[:2], *([] if bias is None else [bias]), **transposes)
	product = op("Mul", op("Gemm", *node.inputs[:2], **transposes), op.constant(alpha, dtype))
	return product if bias is None else op("Add", product, bias)
