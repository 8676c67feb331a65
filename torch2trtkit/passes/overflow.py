"""Adds an output that reports int64 arithmetic whose result does not fit int32, for a target that has no int64."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes import common

from ..graph.edit import FLOAT, KEEP_FP32, WRAPS, Builder, refusal, replace, subgraphs
from ..graph.wide_integers import arithmetic_on_numbers
from ..spec.shapes import OVERFLOW

_WHY = "it tests whether integers fit int32"
_LARGEST = 2**31 - 2**10
"""The largest magnitude that passes. It leaves room for the rounding of float32, in which the results are tested."""


def needs_overflow_output(model: ir.Model) -> bool:
	"""Returns whether `add_overflow_output` would change the graph."""
	return all(value.name != OVERFLOW.name for value in model.graph.outputs) and bool(_watched(model))


def add_overflow_output(model: ir.Model) -> None:
	"""Repeats in float32 each operation that could wrap, and adds the output `OVERFLOW`, which is 0 unless one did.

	The first operation to wrap still has right operands, so it is always seen.
	"""
	graph = model.graph
	total = _excess(graph, set(_watched(model)), model.opset_imports[""])
	assert total is not None
	total.name = OVERFLOW.name
	graph.outputs.append(total)
	for node in graph.all_nodes():
		if node.outputs[0].dtype is None and node.metadata_props.get(KEEP_FP32) == _WHY:
			node.outputs[0].dtype = FLOAT
	common.NameFixPass()(model)


def _excess(graph: ir.Graph, watched: Collection[ir.Node], opset: int) -> ir.Value | None:
	"""Returns by how much the graph's watched nodes go beyond int32, or None if it has none."""
	total = None
	for node in list(graph):
		op = _builder(node, opset)
		if node in watched:
			excess = op("Relu", op("Sub", op("Abs", _in_float32(node, op)), op.number(_LARGEST)))
			part = op.reduce("ReduceSum", op("Reshape", excess, [-1]), [0])
		elif (inner := _from_subgraphs(node, watched, opset)) is not None:
			part = inner
		else:
			continue
		total = part if total is None else _builder(graph, opset)("Add", total, part)
	return total and _typed(total)


def _from_subgraphs(node: ir.Node, watched: Collection[ir.Node], opset: int) -> ir.Value | None:
	"""Gives an If or a Loop one more output, for the excess inside it."""
	graphs = subgraphs(node)
	parts = [_excess(graph, watched, opset) for graph in graphs]
	if not any(parts):
		return None
	if node.op_type == "If":
		for graph, part in zip(graphs, parts):
			op = _builder(graph, opset)
			last = op("Identity", part or op.number([0]))
			# With a generated name in its place, the parser of 8.5 miscounted the branch's outputs.
			last.name = f"{OVERFLOW.name}({graph.outputs[0].name})"
			graph.outputs.append(_typed(last))
		node.resize_outputs(len(node.outputs) + 1)
		return _typed(node.outputs[-1])
	if node.op_type != "Loop":
		raise refusal(node, "holds int64 arithmetic that could go beyond int32")
	(body,) = graphs
	carried = len(body.inputs) - 2  # the outputs that are gathered follow those that are carried
	body.inputs.append(_typed(ir.Value()))
	body.outputs.insert(1 + carried, _typed(_builder(body, opset)("Add", body.inputs[-1], parts[0])))
	op = _builder(node, opset)
	outputs = list(op.node("Loop", [*node.inputs, op.number([0])], {"body": body}, len(node.outputs) + 1).outputs)
	total = outputs.pop(carried)
	replace(node, outputs)
	return _typed(total)


def _builder(origin: ir.Node | ir.Graph, opset: int) -> Builder:
	op = Builder(origin, opset)
	op.metadata[KEEP_FP32] = _WHY
	return op


def _typed(value: ir.Value) -> ir.Value:
	value.dtype = FLOAT
	value.shape = ir.Shape(OVERFLOW.shape)
	return value


def _watched(model: ir.Model) -> list[ir.Node]:
	return [node for node in arithmetic_on_numbers(model) if WRAPS not in node.metadata_props]


def _in_float32(node: ir.Node, op: Builder) -> ir.Value:
	numbers = len(node.inputs) if node.op_type in ("Add", "Mul", "Sub") else 1  # any other input holds axes
	operands = [op.cast(value, FLOAT) for value in node.inputs[:numbers] if value]
	if node.op_type == "Cast":
		return operands[0]
	return op(node.op_type, *operands, *node.inputs[numbers:], **node.attributes)
