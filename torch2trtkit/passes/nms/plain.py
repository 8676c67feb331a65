"""NMS from operators that every target has: the best candidates are sorted, and `greedy` chooses among them.

A candidate depends only on better ones, so the rows before the first that changed in the last round are final. If those
fill the result it is exact, whatever follows.
"""

import numpy as np
import onnx_ir as ir

from ...graph.edit import FLOAT, INT32, Builder
from ...spec.detector import CANDIDATES_HIT, ROUNDS_HIT
from . import greedy
from .call import Call


def write(op: Builder, call: Call, k: int) -> tuple[list[ir.Value], ir.Value]:
	"""Writes NMS over the best `k` candidates. Returns its five results, and the limits that each image hit."""
	zero = op.number(0)
	threshold = op.number(call.score_threshold)
	batch, boxes_each, classes = (op.size(call.scores, axis) for axis in range(3))
	images = op("Reshape", op("Range", 0, batch, 1), [-1, 1])

	def pick(table: ir.Value, rows_each: ir.Value, rows: ir.Value, *row_shape: int) -> ir.Value:
		flat = op("Reshape", table, [-1, *row_shape])
		return op("Gather", flat, op("Add", rows, op("Mul", images, rows_each)), axis=0)

	scores = op("Reshape", call.scores, [0, -1])
	scores = op("Where", op("Greater", scores, threshold), scores, threshold)  # NaN has no place in an order
	padded = call.pairs is None or call.pairs < k
	if padded:
		filler = op("Add", op.cast(op("Mul", images, 0), FLOAT), op.number([[call.score_threshold] * k]))
		scores = op("Concat", scores, filler, axis=1)
	scores, order = op.node("TopK", [scores, op.constant([k])], {"axis": 1}, 2).outputs
	valid = op("Greater", scores, threshold)
	if padded:
		order = op("Where", valid, order, 0)
	index = op("Div", order, classes)
	label = op("Sub", order, op("Mul", index, classes))
	if call.boxes.shape is not None and len(call.boxes.shape) == 4:
		boxes = pick(call.boxes, op("Mul", boxes_each, classes), order, 4)
	else:
		boxes = pick(call.boxes, boxes_each, index, 4)

	groups = None if call.class_agnostic or call.dimensions[2] == 1 else op.cast(label, FLOAT)
	hits = greedy.overlaps(op, greedy.extents(op, boxes), groups, call.iou_threshold, k)
	previous, kept = greedy.by_products(op, hits, valid, call.max_rounds, k)

	def weighted(flags: ir.Value) -> ir.Value:
		"""Larger for a better candidate, and 0 where the flag is."""
		return op("Mul", op("Reshape", flags, [-1, k]), op.number([np.arange(k, 0, -1)]))

	weights, rows = op.node("TopK", [weighted(kept), op.constant([call.max_detections])], {"axis": 1}, 2).outputs
	used = op("Greater", weights, zero)
	each = op.constant(k)
	used_boxes = op("Greater", op("Unsqueeze", weights, [2]), zero)
	results = [
		op.cast(op("ReduceSum", op.indicator(used), [1], keepdims=1), INT32),
		op("Where", used_boxes, pick(boxes, each, rows, 4), zero),
		op("Where", used, pick(scores, each, rows), zero),
		op.cast(op("Where", used, pick(label, each, rows), 0), INT32),
		op("Where", used, pick(index, each, rows), 0),
	]

	last = op("ReduceMin", weights, [1], keepdims=0)  # 0 unless the result is full
	changed = op("ReduceMax", weighted(op("Abs", op("Sub", kept, previous))), [1], keepdims=0)
	limit = op("Where", op("Greater", changed, last), op.number(ROUNDS_HIT), zero)
	if call.pairs is None or call.pairs > k:
		cut = op("And", op("Greater", call.candidates_per_image(op), op.number(k)), op("Less", last, op.number(0.5)))
		limit = op("Add", limit, op("Where", cut, op.number(CANDIDATES_HIT), zero))
	return results, op.cast(limit, INT32)
