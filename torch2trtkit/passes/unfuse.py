"""Writes a detector's linear layers as convolutions, which TensorRT 8 leaves out of its fused regions.

A region that holds Faster R-CNN's box head takes many minutes to compile.
"""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant, operand, weight_of
from .tidy import tidy


def unfuse(model: ir.Model) -> None:
	"""Writes the linear layers that follow a TopK as 1x1 convolutions.

	Use it only on the copy that TensorRT reads: ONNX Runtime is slow on a convolution of thousands of single pixels.
	"""
	images: dict[ir.Value, ir.Value] = {}  # matrices, and the same as [N, C, 1, 1]
	after_selection = False
	for node in list(model.graph):
		op = Builder(node)
		after_selection |= node.op_type == "TopK"  # a transformer backbone gains from fusion
		if after_selection and (image := _on_pixels(node, op, images)) is not None:
			matrix = op("Flatten", image)
			images[matrix] = image
			edit.replace(node, [matrix])
	tidy(model)


def _on_pixels(node: ir.Node, op: Builder, images: dict[ir.Value, ir.Value]) -> ir.Value | None:
	if node.op_type == "Relu" and operand(node) in images:
		result = op("Relu", images[operand(node)])
	elif node.op_type == "Gemm" and _is_linear(node):
		x = operand(node)
		weight = weight_of(node) if attribute(node, "transB", 0) else weight_of(node).T
		if x not in images:
			images[x] = op("Reshape", x, [-1, weight.shape[1], 1, 1])
			images[x].type = x.type
		result = op("Conv", images[x], op.constant(weight[..., None, None], x.dtype), *node.inputs[2:])
	else:
		return None
	result.type = node.outputs[0].type
	return result


def _is_linear(node: ir.Node) -> bool:
	weight = constant(operand(node, 1))
	bias = constant(argument(node, 2))
	settings = attribute(node, "alpha", 1), attribute(node, "beta", 1), attribute(node, "transA", 0)
	if weight is None or settings != (1, 1, 0):
		return False
	outputs = weight.shape[1 - attribute(node, "transB", 0)]
	return argument(node, 2) is None or (bias is not None and bias.shape == (outputs,))
