"""Rewrites operators on booleans, scalars and vectors, where PyTorch takes such operands and the runtimes do not."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, operand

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
	"""Computes on booleans as int32, drops reductions of scalars, and gives a softmax or an argmax two axes."""
	edit.apply(model, dict.fromkeys(_ON_NUMBERS, _on_integers))
	edit.apply(model, dict.fromkeys((*_EXTREMES, "ReduceL2", "ReduceMean"), _of_a_scalar))
	edit.apply(model, dict.fromkeys((*_POSITIONS, "LogSoftmax", "Softmax"), _of_a_vector))


def _on_integers(node: ir.Node, op: Builder) -> ir.Value | None:
	first = int(node.op_type == "Where")
	if operand(node, first).dtype != ir.DataType.BOOL:
		return None
	inputs = [op.cast(x, ir.DataType.INT32) if x and x.dtype == ir.DataType.BOOL else x for x in node.inputs[first:]]
	result = op(node.op_type, *node.inputs[:first], *inputs, **node.attributes)
	return result if node.op_type.startswith(("Arg", "Greater", "Less")) else op.cast(result, ir.DataType.BOOL)


def _of_a_scalar(node: ir.Node, op: Builder) -> ir.Value | None:
	if operand(node).shape != ir.Shape([]):
		return None
	return op("Abs" if node.op_type == "ReduceL2" else "Identity", operand(node))


def _of_a_vector(node: ir.Node, op: Builder) -> ir.Value | None:
	if len(operand(node).shape or ()) != 1:
		return None
	row = op("Unsqueeze", operand(node), [0])
	return op("Squeeze", op(node.op_type, row, **{**node.attributes, "axis": 1}), [0])
