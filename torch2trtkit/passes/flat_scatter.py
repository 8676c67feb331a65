"""Gives TensorRT's plugin for scatters that reduce the one form that it gets right."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INT64, Builder, attribute, constant, operand


def flatten_scatter(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a reducing ScatterElements on vectors, with int64 indices that are not negative."""
	data, indices, updates = (operand(node, index) for index in range(3))
	if attribute(node, "reduction", "none") == "none" or _is_flat(indices):
		return None
	rank = edit.rank(node)
	axis = attribute(node, "axis", 0) % rank
	zero = op.constant(0)
	along = op.cast(indices, INT64)
	along = op("Where", op("Less", along, zero), op("Add", along, op.size(data, axis)), along)
	place = None
	for other in range(rank):
		step = along if other == axis else op.places(op.size(indices, other), rank - 1 - other)
		place = step if place is None else op("Add", op("Mul", place, op.size(data, other)), step)
	flat = [op("Reshape", value, [-1]) for value in (data, place, updates)]
	flat[1] = op("Max", flat[1], zero)  # changes no valid index, and shows `_is_flat` that none is negative
	result = op("ScatterElements", *flat, reduction=attribute(node, "reduction"))
	return op("Reshape", result, op("Shape", data), allowzero=1)


def _is_flat(indices: ir.Value) -> bool:
	if indices.dtype != INT64 or indices.shape is None or len(indices.shape) != 1:
		return False
	node = indices.producer()
	bounds = map(constant, node.inputs if node is not None and node.op_type == "Max" else [indices])
	return any(bound is not None and (bound >= 0).all() for bound in bounds)
