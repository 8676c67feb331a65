"""Gives the result of a ReLU all 256 codes of int8, where symmetric quantization would use only the upper half.

The convolution before it subtracts half the range in its bias. Quantization then saturates just where the ReLU did, so
the ReLU goes, and the layers that read the value add the offset back in their biases. A padded convolution cannot, as
its zeros would mean something else.
"""

from collections.abc import Iterable

import onnx_ir as ir

from ..graph.edit import Builder, argument, attribute, behind, constant, operand
from ..passes.quantized import DEQUANTIZE, QUANTIZE
from .layers import add_to_bias, as_scale


def shift_relus(pairs: Iterable[ir.Node]) -> None:
	"""Shifts the result of each quantized ReLU to use all 256 codes, where the layers around it allow that.

	`pairs` are the nodes of int8 pairs, whose weights are multiples of their scales already.
	"""
	for quantize in (node for node in pairs if node.op_type == QUANTIZE):
		(dequantize,) = quantize.successors()
		relu = _behind(operand(quantize), "Relu")
		uses = dequantize.outputs[0].uses()
		producer = _convolution(operand(relu)) if relu else None
		if relu is None or producer is None or not all(_reader(user, index) for user, index in uses):
			continue
		old = constant(operand(quantize, 1))
		assert old is not None
		step = as_scale(old * (127 / 255))
		scale = Builder(quantize).number(step)
		offset = 128 * float(step)
		for node in (quantize, dequantize):
			node.replace_input_with(1, scale)
		relu.outputs[0].replace_all_uses_with(operand(relu))
		assert relu.graph is not None
		relu.graph.remove(relu, safe=True)
		add_to_bias(producer, -offset)
		for user, index in uses:
			reader = _reader(user, index)
			assert reader is not None
			weight = constant(behind(operand(reader, 1), (QUANTIZE, DEQUANTIZE)))
			assert weight is not None
			add_to_bias(reader, offset * weight.reshape(len(weight), -1).sum(1) if reader is user else offset)


def _behind(value: ir.Value, op_type: str) -> ir.Node | None:
	"""The node of that type which makes `value`, at most through pooling, if nothing else sees its result."""
	node = value.producer()
	if node is None or len(value.uses()) > 1 or value.is_graph_output():
		return None
	if node.op_type == "MaxPool" and op_type == "Relu":
		return _behind(operand(node), op_type)
	return node if node.op_type == op_type else None


def _convolution(value: ir.Value) -> ir.Node | None:
	"""A convolution whose bias goes straight into `value`, and into nothing else."""
	addition = _behind(value, "Add")
	for part in (operand(addition), operand(addition, 1)) if addition else (value,):
		if (node := _behind(part, "Conv")) and _has_bias(node):
			return node
	return None


def _reader(user: ir.Node, index: int) -> ir.Node | None:
	"""The convolution whose bias can make up for an offset in this input of `user`."""
	if user.op_type == "Add":
		return _convolution(operand(user, 1 - index))
	padded = any(attribute(user, "pads", ())) or attribute(user, "auto_pad", "NOTSET").startswith("SAME")
	return user if user.op_type == "Conv" and index == 0 and not padded and _has_bias(user) else None


def _has_bias(convolution: ir.Node) -> bool:
	return constant(argument(convolution, 2)) is not None
