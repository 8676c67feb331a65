"""NonZero for a target that lacks it, but takes a slice whose end depends on the data."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, INT64, Builder, operand


def spell_out_nonzero(model: ir.Model) -> None:
	"""Writes each NonZero as a running count, a scatter and a slice."""
	edit.apply(model, {"NonZero": _nonzero})


def _nonzero(node: ir.Node, op: Builder) -> ir.Value:
	"""A running count gives each element its place in an order that has the true ones first."""
	x = operand(node)
	rank = edit.rank(node)
	zero = op.constant(0)
	one = op.constant(1)
	if x.dtype != BOOL:
		x = op("Not", op("Equal", x, op.constant(0, x.dtype)))
	# One more element, so that the axis is never empty.
	flags = op("Concat", op("Reshape", op.cast(x, INT64), [-1]), [0], axis=0)
	before = op("Sub", op("CumSum", flags, zero), flags)
	count = op("ReduceSum", flags, [0])
	place = op("Range", zero, op("Gather", op("Shape", flags), zero), one)
	target = op("Where", op("Greater", flags, zero), before, op("Add", count, op("Sub", place, before)))
	flat = op("Slice", op("ScatterElements", place, target, place), [0], count)
	rows: list[ir.Value] = []
	for axis in reversed(range(1, rank)):
		size = op.size(operand(node), axis)
		outer = op("Div", flat, size)
		rows = [op("Sub", flat, op("Mul", outer, size)), *rows]
		flat = outer
	return op("Concat", *(op("Unsqueeze", row, [0]) for row in (flat, *rows)), axis=0)
