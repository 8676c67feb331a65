"""Moves the borders that a fallback makes between 8 bits and floats onto small tensors.

A quantized convolution is fast only while it writes 8 bits. Writing floats, it needs changes of layout, and on a large
result it can take several times as long as in fp16.
"""

import math

import onnx_ir as ir

from ..graph.edit import attribute, constant, operand
from .qdq import AFTER_ADD, final_pools, residual_additions


def slower_than_fp16(graph: ir.Graph, before: frozenset[str], left: frozenset[str]) -> frozenset[str]:
	"""Returns those of the int8 layers `left` that are faster in fp16, once the rest of `before` have fallen back."""
	suspects = {str(node.name) for node in graph if node.name in left and _expands(node)}
	suspects &= _writing_codes(graph, before)
	found = frozenset[str]()
	while more := suspects - found - _writing_codes(graph, left - found):
		found |= more
	return found


def _expands(node: ir.Node) -> bool:
	"""Whether it is a convolution that writes more elements than it reads.

	One that is fused with an addition reads the other operand too. In fp16 it would only hand the border on to the
	layer that makes that operand, and so through a whole residual stage.
	"""
	weight = constant(operand(node, 1))
	if node.op_type != "Conv" or weight is None or any(user.op_type == "Add" for user in node.outputs[0].consumers()):
		return False
	return len(weight) > weight.shape[1] * attribute(node, "group", 1) * math.prod(attribute(node, "strides", ()))


def _writing_codes(graph: ir.Graph, layers: frozenset[str]) -> set[str]:
	"""The layers whose result, after what fuses with them, is read only through quantizers."""
	additions = residual_additions(graph, layers)
	averages = final_pools(additions, graph)

	def only_quantized(node: ir.Node) -> bool:
		return not node.outputs[0].is_graph_output() and all(
			user.name in layers
			or user in averages
			or additions.get(user) == index
			or ((user in additions or user.op_type in AFTER_ADD) and only_quantized(user))
			for user, index in node.outputs[0].uses()
		)

	return {str(node.name) for node in graph if node.name in layers and only_quantized(node)}
