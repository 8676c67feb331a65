"""Derives the exact form of a finished graph, whose NMS has no limits.

A Loop before each NMS takes the best open candidate in each step, and closes those that it suppresses. NMS then sees
only the scores of those winners. They are few and do not overlap, so it hits no limit, in either form.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ...graph.edit import BOOL, FLOAT, INT32, INT64, KEEP_FP32, Builder, operand
from ..tidy import tidy
from . import greedy
from .marks import Rule, marked_calls
from .poison import remove_poison

_WON = np.finfo(np.float32).min
"""The open score of a winner. That of any other closed candidate is the threshold."""


def exact_form(model: ir.Model) -> ir.Model:
	"""Returns a copy of a lowered graph, in any precision, that gives the exact result on every input."""
	model = model.clone()
	remove_poison(model)
	for marks, rule in marked_calls(model):
		op = Builder(marks["scores"], model.opset_imports[""])
		op.metadata = {KEEP_FP32: "exact NMS"}
		marks["scores"].replace_input_with(0, _winners(op, marks, rule))
	model.graph.sort()
	added = [node for node in model.graph.all_nodes() if node.metadata_props.get(KEEP_FP32) == "exact NMS"]
	for number, node in enumerate(added):
		node.outputs[0].name = f"exact.{number}"  # a body may not use any name of the graph around it
		if node.outputs[0].dtype is None:  # TensorRT 8 keeps in float32 only what is known to be that
			is_test = node.op_type in ("And", "Equal", "Greater", "Less")
			source = operand(node, 2 if node.op_type in ("Loop", "Where") else 0)
			node.outputs[0].dtype = BOOL if is_test else INT64 if node.op_type == "Shape" else source.dtype or FLOAT
	tidy(model)
	return model


def _winners(op: Builder, marks: Mapping[str, ir.Node], rule: Rule) -> ir.Value:
	"""Returns the scores, with the threshold in place of all but those of the exact result."""
	scores = operand(marks["scores"])
	threshold = op.number(rule.score_threshold)
	sizes = op("Gather", op("Shape", scores), [1, 2])
	lengths = [op("Gather", sizes, axis) for axis in (0, 1)]
	places = op("Reshape", op.places(op("Mul", *lengths)), op("Concat", [1], sizes, axis=0))
	boxes = marks["boxes"].outputs[0]
	edges = [op("Gather", boxes, [n] if rule.shares_boxes else n, axis=2 if rule.shares_boxes else 3) for n in range(4)]
	classes = marks["classes"].outputs[0] if "classes" in marks else None
	if axis := rule.class_axis:
		classes = op("Reshape", op.places(lengths[axis - 1]), [1, -1, 1] if axis == 1 else [1, 1, -1])
	body = _step(op, greedy.extents_of(op, edges), op.cast(places, INT32), classes and op.cast(classes, INT32), rule)
	start = op("Where", op("Greater", scores, threshold), scores, threshold)  # which closes NaN too
	last = op("Loop", op.constant(rule.count), op.constant(True, BOOL), start, body=body)
	return op("Where", op("Less", last, threshold), scores, threshold)


def _step(outer: Builder, boxes: list[ir.Value], places: ir.Value, classes: ir.Value | None, rule: Rule) -> ir.Graph:
	"""Takes each image's best open candidate, the first among equals. It changes nothing where none is open."""
	names = (f"{outer.origin.name}.{role}" for role in ("step", "go", "open", "more", "left"))
	step, go, scores, *results = map(ir.val, names, (INT64, BOOL, FLOAT, BOOL, FLOAT), ([], [], None, [], None))
	ends = [ir.node("Identity", [None], outputs=[value]) for value in results]
	body = ir.Graph([step, go, scores], results, nodes=ends, name="exact NMS")
	op = Builder(ends[0], outer.opset)
	op.metadata = outer.metadata
	zero = op.number(0)
	threshold = op.number(rule.score_threshold)

	def of_image(reduction: str, values: ir.Value) -> ir.Value:
		return op.reduce(reduction, values, [1, 2])

	is_open = op("Greater", scores, threshold)
	best = of_image("ReduceMax", scores)
	first = of_image("ReduceMin", op("Where", op("Less", scores, best), op.constant(2**31 - 1, INT32), places))
	wins = op("Equal", places, first)
	has_box = op("Greater", op.reduce("ReduceMax", op.indicator(wins), [2]), zero) if rule.shares_boxes else wins
	its_box = [of_image("ReduceSum", op("Where", has_box, values, zero)) for values in boxes]
	hit = greedy.overlap(op, list(zip(boxes, its_box)), rule.iou_threshold)
	if classes is not None:
		its_class = of_image("ReduceMax", op("Where", wins, classes, op.constant(0, INT32)))
		hit = op("And", hit, op("Equal", classes, its_class))
	left = op("Where", is_open, op("Where", wins, op.number(_WON), op("Where", hit, threshold, scores)), scores)
	ends[0].replace_input_with(0, op("Greater", op.reduce("ReduceMax", best, [0, 1, 2], keepdims=0), threshold))
	ends[1].replace_input_with(0, left)
	return body
