"""Hardmax, for the targets that lack it."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, attribute, operand


def spell_out_hardmax(node: ir.Node, op: Builder) -> ir.Value:
	"""Writes Hardmax from ArgMax: 1 at the first largest element along the axis, and 0 elsewhere."""
	x = operand(node)
	rank = edit.rank(node)
	axis = attribute(node, "axis", -1) % rank
	return op.indicator(op("Equal", op("ArgMax", x, axis=axis), op.places(op.size(x, axis), rank - 1 - axis)))
