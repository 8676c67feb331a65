"""Rewrites operators on booleans, scalars, vectors and empty tensors, which PyTorch takes and the runtimes do not."""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, INT32, Builder, operand

_POSITIONS = ("ArgMax", "ArgMin")
_EXTREMES = ("ReduceMax", "ReduceMin")
_ON_NUMBERS = (
	*_POSITIONS,
	*_EXTREMES,
	"Add",
	"Greater",
	"GreaterOrEqual",
	"Less",
	"LessOrEqual",
	"Max",
	"Min",
	"Where",
)


def rewrite_odd_operands(model: ir.Model) -> None:
	"""Computes on booleans as int32, drops reductions of scalars, and gives a softmax or an argmax two axes.

	A tensor that is always empty becomes a constant.
	"""
	_fold_empty(model)
	edit.apply(model, dict.fromkeys(_ON_NUMBERS, _on_integers))
	edit.apply(model, dict.fromkeys((*_EXTREMES, "ReduceL2", "ReduceMean"), _of_a_scalar))
	edit.apply(model, dict.fromkeys((*_POSITIONS, "LogSoftmax", "Softmax"), _of_a_vector))


def _is_empty(value: ir.Value) -> bool:
	is_known = isinstance(value.type, ir.TensorType) and value.shape is not None and value.shape.is_static()
	return is_known and 0 in (value.shape or ()) and edit.constant(value) is None


def _fold_empty(model: ir.Model) -> None:
	def nothing(node: ir.Node, like: ir.Value) -> ir.Value:
		return Builder(node).constant(np.zeros(tuple(like.shape or ())), like.dtype)

	for node in list(model.graph.all_nodes()):
		if all(map(_is_empty, node.outputs)):
			edit.replace(node, [nothing(node, value) for value in node.outputs])
			continue
		for index, value in enumerate(node.inputs):
			if value and _is_empty(value):
				node.replace_input_with(index, nothing(node, value))


def _on_integers(node: ir.Node, op: Builder) -> ir.Value | None:
	first = int(node.op_type == "Where")
	if operand(node, first).dtype != BOOL:
		return None
	inputs = [op.cast(x, INT32) if x and x.dtype == BOOL else x for x in node.inputs[first:]]
	result = op(node.op_type, *node.inputs[:first], *inputs, **node.attributes)
	return result if node.op_type.startswith(("Arg", "Greater", "Less")) else op.cast(result, BOOL)


def _of_a_scalar(node: ir.Node, op: Builder) -> ir.Value | None:
	if operand(node).shape != ir.Shape([]):
		return None
	return op("Abs" if node.op_type == "ReduceL2" else "Identity", operand(node))


def _of_a_vector(node: ir.Node, op: Builder) -> ir.Value | None:
	if len(operand(node).shape or ()) != 1:
		return None
	row = op("Unsqueeze", operand(node), [0])
	return op("Squeeze", op(node.op_type, row, **{**node.attributes, "axis": 1}), [0])
