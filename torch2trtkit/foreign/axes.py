"""TensorRT needs constant axes. Where a file's are inputs, each is computed, and the input chooses."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INT64, Builder, argument, attribute, constant, infer_shapes, operand
from ..passes.folding import fold_constants

_SUMS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean", "ReduceSumSquare")


def spell_out_axes(model: ir.Model) -> None:
	"""Rewrites each node whose axes or depth come at run time."""
	if any(map(_is_open, model.graph.all_nodes())):
		fold_constants(model)
	for node in list(filter(_is_open, model.graph.all_nodes())):
		edit.replace(node, [_RULES[node.op_type](node, Builder(node))])
		infer_shapes(model)


def _is_open(node: ir.Node) -> bool:
	axes = argument(node, 3 if node.op_type == "Slice" else 1)
	return node.op_type in _RULES and axes is not None and constant(axes) is None


def along_any(op: Builder, axis: ir.Value, rank: int, count: int, along: Callable[[int], ir.Value]) -> ir.Value:
	"""Returns `along(axis)`, where `axis` is among the first `count` of `rank`. All have one shape."""
	flags = _flags(op, axis, rank)
	result = along(0)
	for number in range(1, count):
		result = op("Where", op("Equal", op("Gather", flags, number), 1), along(number), result)
	return result


def _flags(op: Builder, axes: ir.Value, rank: int, values: ir.Value | None = None) -> ir.Value:
	"""For each axis that is listed, its one of `values`, or else 1. The others get 0."""
	listed = op("Reshape", op.cast(axes, INT64), [-1, 1])
	hits = op.cast(op("Or", op("Equal", listed, range(rank)), op("Equal", listed, range(-rank, 0))), INT64)
	if values:
		hits = op("Mul", hits, op("Reshape", op.cast(values, INT64), [-1, 1]))
	return op("ReduceSum" if values else "ReduceMax", hits, [0], keepdims=0)


def _count(node: ir.Node) -> int:
	shape = operand(node, 1).shape
	if shape is None or not shape.is_static():
		raise edit.refusal(node, "has an unknown number of axes")
	return int(np.prod(shape.numpy()))


def _scan(node: ir.Node, op: Builder) -> ir.Value:
	rank = edit.rank(node)
	return along_any(op, operand(node, 1), rank, rank, lambda n: op(node.op_type, operand(node), n, **node.attributes))


def _slice(node: ir.Node, op: Builder) -> ir.Value:
	rank = edit.rank(node)
	starts, ends, steps, flags = (_flags(op, operand(node, 3), rank, argument(node, n)) for n in (1, 2, 4, 5))
	whole = op("Sub", 1, flags)
	ends = op("Add", ends, op("Mul", whole, op("Shape", operand(node))))
	return op("Slice", operand(node), starts, ends, range(rank), op("Add", steps, whole))


def _one_hot(node: ir.Node, op: Builder) -> ir.Value:
	rank = edit.rank(node) + 1
	axis = attribute(node, "axis", -1) % rank
	index = op("Unsqueeze", op.cast(operand(node), INT64), [axis])
	depth = op("Reshape", op.cast(operand(node, 1), INT64), [])
	places = op.places(depth, rank - 1 - axis)
	is_hot = op("Or", op("Equal", index, places), op("Equal", op("Add", index, depth), places))
	return op("Gather", operand(node, 2), op.cast(is_hot, INT64))


def _unsqueeze(node: ir.Node, op: Builder) -> ir.Value:
	old = op("Sub", 1, _flags(op, operand(node, 1), edit.rank(node) + _count(node)))
	sizes = op("Concat", [1], op("Shape", operand(node)), axis=0)
	return op("Reshape", operand(node), op("Gather", sizes, op("Mul", op("CumSum", old, 0), old)), allowzero=1)


def _squeeze(node: ir.Node, op: Builder, x: ir.Value | None = None) -> ir.Value:
	if not (left := edit.rank(node) - _count(node)):
		return op("Reshape", x or operand(node), [])
	passed = op("CumSum", op("Sub", 1, _flags(op, operand(node, 1), edit.rank(node))), 0)
	places = op("ReduceSum", op.cast(op("Less", passed, np.c_[1 : left + 1]), INT64), [1], keepdims=0)
	return op("Reshape", x or operand(node), op("Gather", op("Shape", operand(node)), places), allowzero=1)


def _reduce(node: ir.Node, op: Builder) -> ir.Value:
	"""Fills each listed axis with its reduction, and cuts it to one element."""
	x = operand(node)
	name = node.op_type
	rank = edit.rank(node)
	if not _count(node):
		return op(name, x, **node.attributes)
	flags = _flags(op, operand(node, 1), rank)
	y = op("Abs", x) if name == "ReduceL1" else op("Mul", x, x) if name in ("ReduceL2", "ReduceSumSquare") else x
	for axis, size in enumerate(x.shape or ()):
		reduced = op("ReduceSum" if name in _SUMS else name, y, [axis])
		y = reduced if size == 0 else op("Where", op("Equal", op("Gather", flags, axis), 1), reduced, y)
	dropped = op("Mul", flags, op("Sub", op("Shape", x), 1))
	if name == "ReduceMean":
		y = op("Div", y, op("CastLike", op("ReduceProd", op("Add", dropped, 1)), x))
	elif name in ("ReduceL2", "ReduceLogSum"):
		y = op("Sqrt" if name == "ReduceL2" else "Log", y)
	y = op("Slice", y, [0] * rank, op("Sub", op("Shape", x), dropped), range(rank))
	return y if attribute(node, "keepdims", 1) else _squeeze(node, op, y)


_RULES: dict[str, Callable] = {
	**dict.fromkeys((*_SUMS, "ReduceLogSumExp", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"), _reduce),
	**dict.fromkeys(("CumProd", "CumSum"), _scan),
	"OneHot": _one_hot,
	"Slice": _slice,
	"Squeeze": _squeeze,
	"Unsqueeze": _unsqueeze,
}
