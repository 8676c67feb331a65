"""Drops the product with which attention zeroes the rows that its mask hides, where a constant mask hides none."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, constant, operand, predecessor


def drop_needless_zeroing(model: ir.Model) -> None:
	"""Bypasses each product of attention's result with ones that leaves its shape as it is."""
	edit.apply(model, {"Mul": _bypass})


def _bypass(node: ir.Node, op: Builder) -> None:
	mixed = operand(node)
	result = node.outputs[0]
	if predecessor(predecessor(node, "MatMul"), "Softmax") is None or result.is_graph_output():
		return
	factors = constant(operand(node, 1))
	if factors is not None and (factors == 1).all() and mixed.shape is not None and mixed.shape == result.shape:
		result.replace_all_uses_with(mixed)
