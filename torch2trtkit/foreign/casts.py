"""Removes casts that change no value. Old parsers refuse some, and those through DOUBLE would lose digits."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..graph.edit import attribute, operand, predecessor

_PLAIN = {
	ir.DataType[name] for name in ("BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE")
}


def drop_needless_casts(model: ir.Model) -> int:
	"""Removes the Cast nodes that change no value, and returns their number.

	Such a cast is to the type that a value has, or back from a type that holds all its values.
	"""
	before = _casts(model)
	for node in before:
		x = operand(node)
		to = attribute(node, "to")
		inner = predecessor(node, "Cast")
		if inner and operand(inner).dtype == to and _keeps(to, x.dtype):
			x = operand(inner)
		if x.dtype == to:
			node.op_type = "Identity"
			node.attributes.clear()
			node.replace_input_with(0, x)
	if not any(attribute(node, "training_mode") for node in model.graph.all_nodes()):  # which onnx-ir 1.0 would drop
		common.RemoveUnusedNodesPass()(model)
	return len(before) - len(_casts(model))


def _casts(model: ir.Model) -> list[ir.Node]:
	return [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == ("", "Cast")]


def _keeps(own: int, other: ir.DataType | None) -> bool:
	return {own, other} <= _PLAIN and other is not None and np.can_cast(ir.DataType(own).numpy(), other.numpy())
