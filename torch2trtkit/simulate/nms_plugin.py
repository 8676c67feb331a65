"""EfficientNMS_TRT from plain operators, for ONNX Runtime.

The emulation is made from the attributes in the file, so a wrong threshold shows in verification. It picks one
detection at a time, which needs no limit on rounds and little memory. Its operators are the same in every opset from 11
on.
"""

import onnx_ir as ir
from onnx_ir.passes import common

from ..graph import edit
from ..graph.edit import BOOL, FLOAT, INT32, INT64, Builder, attribute, operand
from ..passes.nms.plugin import OPERATOR


def replace_plugins(model: ir.Model, candidates: int) -> None:
	"""Replaces each EfficientNMS_TRT node with plain operators that compute the same.

	The plugin looks at the best `candidates` of an image.
	"""
	for node in list(model.graph):
		if node.op_type == OPERATOR:
			edit.replace(node, _emulation(node, Builder(node), candidates))
	common.NameFixPass()(model)


def _emulation(node: ir.Node, op: Builder, candidates: int) -> list[ir.Value]:
	zero = op.number(0)
	limit = op.constant([candidates])
	scores = _shaped(op, operand(node, 1))
	boxes = _shaped(op, operand(node), 4)
	pairs, boxes_each, classes = (
		op("Gather", op("Shape", value), [axis]) for value, axis in ((scores, 1), (boxes, 1), (operand(node, 1), 2))
	)
	scores = op("Where", _at_least(op, scores, attribute(node, "score_threshold")), scores, zero)
	count = op("Where", op("Less", pairs, limit), pairs, limit)
	scores, order = op.node("TopK", [scores, count], {"axis": 1}, 2).outputs
	labels = op("Mod", order, classes)
	boxes = _boxes_at(op, boxes, op("Div", order, op("Div", pairs, boxes_each)))

	groups = op("Mul", labels, 1 - attribute(node, "class_agnostic"))
	body = _step(boxes, groups, order, attribute(node, "iou_threshold"))
	start = [op.constant(attribute(node, "max_output_boxes")), op.constant(True, BOOL)]
	_, *picks = op.node("Loop", [*start, op.indicator(op("Greater", scores, zero))], {"body": body}, 3).outputs
	found, rows = (_shaped(op, op("Transpose", steps, perm=[1, 0, 2])) for steps in picks)
	used = op("Greater", found, zero)
	total = op("MatMul", op("Reshape", found, [0, 1, -1]), _shaped(op, found, 1))
	return [
		op.cast(_shaped(op, total), INT32),
		op("Where", _shaped(op, used, 1), _boxes_at(op, boxes, rows), zero),
		op("Where", used, op("GatherElements", scores, rows, axis=1), zero),
		op.cast(op("Where", used, op("GatherElements", labels, rows, axis=1), 0), INT32),
	]


def _step(boxes: ir.Value, groups: ir.Value, order: ir.Value, iou_threshold: float) -> ir.Graph:
	"""Takes the first open candidate of each image, and closes it and those that it suppresses."""
	number = ir.val("step", INT64, [])
	go_on = ir.val("go", BOOL, [])
	is_open = ir.val("open", FLOAT)
	again = ir.node("Identity", [go_on])
	graph = ir.Graph([number, go_on, is_open], [], nodes=[again], name="emulation")
	op = Builder(again)

	def corners(values: ir.Value) -> list[ir.Value]:
		given = [op("Slice", values, [n], [n + 2], [2]) for n in (0, 2)]
		return [op("Min", *given), op("Max", *given)]

	def area(low: ir.Value, high: ir.Value) -> ir.Value:
		sides = op("Relu", op("Sub", high, low))
		return op("Mul", *(op("Gather", sides, n, axis=2) for n in (0, 1)))

	def same(values: ir.Value) -> ir.Value:
		return op("Equal", values, op("GatherElements", values, row, axis=1))

	found, row = op.node("TopK", [is_open, op.constant([1])], {"axis": 1}, 2).outputs
	low, high = corners(boxes)
	its_low, its_high = corners(_boxes_at(op, boxes, row))
	shared = area(op("Max", low, its_low), op("Min", high, its_high))
	overlap = op("Div", shared, op("Sub", op("Add", area(low, high), area(its_low, its_high)), shared))
	closed = op("Or", op("And", _at_least(op, overlap, iou_threshold), same(groups)), same(order))
	graph.outputs.extend([again.outputs[0], op("Where", closed, op.number(0), is_open), found, row])
	for value, dtype in zip(graph.outputs, (BOOL, FLOAT, FLOAT, INT64)):
		value.dtype = dtype
	for count, value in enumerate((*graph.inputs, *(value for node in graph for value in node.outputs))):
		value.name = f"{order.name}.emulation.{count}"  # a body may not use any name of the graph around it
	return graph


def _shaped(op: Builder, value: ir.Value, *last: int) -> ir.Value:
	return op("Reshape", value, [0, -1, *last])


def _boxes_at(op: Builder, boxes: ir.Value, rows: ir.Value) -> ir.Value:
	return op("GatherElements", boxes, op("Expand", _shaped(op, rows, 1), [1, 1, 4]), axis=1)


def _at_least(op: Builder, value: ir.Value, threshold: float) -> ir.Value:
	return op("Or", op("Greater", value, op.number(threshold)), op("Equal", value, op.number(threshold)))
