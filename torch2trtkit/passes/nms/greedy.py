"""Greedy choice among K sorted candidates, with no size that depends on the data.

A K x K matrix says which suppresses which. Starting from all of them, each round keeps those that no candidate kept in
the round before suppresses. The rounds keep too many and too few in turn, so a row on which two agree is final.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ...graph import edit
from ...graph.edit import BOOL, FLOAT, INT64, Builder, attribute, operand
from ...spec.nms import DOMAIN
from ..fences import mark_unfenced
from .call import iou_threshold

_FULL_ROUNDS = 8
"""Of many rounds, so many run on all candidates. It is even, so that the last keeps too many."""
_FEW = 256
"""The later ones run on the best so many of those that are still open. Even bfloat16 counts that far."""


def _both_ways(op: Builder, values: ir.Value, k: int) -> list[ir.Value]:
	return [op("Reshape", values, shape) for shape in ([-1, k, 1], [-1, 1, k])]


def extents(op: Builder, boxes: ir.Value) -> list[ir.Value]:
	"""Returns x1, y1, x2, y2 and the area of `boxes` [B, K, 4], each as [B, K, 1]."""
	edges = [op("Slice", boxes, [n], [n + 1], [2]) for n in range(4)]
	return extents_of(op, edges)


def extents_of(op: Builder, edges: Sequence[ir.Value]) -> list[ir.Value]:
	"""Returns x1, y1, x2, y2 and the area of boxes, from the four coordinates of any two opposite corners."""
	x1, y1, x2, y2 = (op(extreme, *edges[axis::2]) for extreme in ("Min", "Max") for axis in (0, 1))
	return [x1, y1, x2, y2, op("Mul", op("Sub", x2, x1), op("Sub", y2, y1))]


def overlap(op: Builder, pairs: Sequence[Sequence[ir.Value]], threshold: float) -> ir.Value:
	"""Returns whether two boxes overlap by more than the threshold. `pairs` has each of the `extents` for both."""
	x1, y1, x2, y2, areas = pairs
	width, height = (op("Relu", op("Sub", op("Min", *end), op("Max", *start))) for start, end in ((x1, x2), (y1, y2)))
	shared = op("Mul", width, height)
	return op("Greater", op("Div", shared, op("Sub", op("Add", *areas), shared)), op.number(threshold))


def overlaps(op: Builder, boxes: Sequence[ir.Value], groups: ir.Value | None, threshold: float, k: int) -> ir.Value:
	"""Returns whether each two candidates of one group overlap by more than the threshold, as [B, K, K].

	`boxes` are their `extents`.
	"""
	hit = overlap(op, [_both_ways(op, values, k) for values in boxes], threshold)
	return hit if groups is None else op("And", hit, op("Equal", *_both_ways(op, groups, k)))


def _rounds(start: ir.Value, suppressed: Callable[[ir.Value], ir.Value], op: Builder, count: int) -> list[ir.Value]:
	kept = [start]
	for _ in range(count):
		kept.append(op("Relu", op("Sub", start, suppressed(kept[-1]))))
	return kept[-2:]


def by_products(op: Builder, hits: ir.Value, valid: ir.Value, count: int, k: int) -> list[ir.Value]:
	"""Runs `count` rounds of suppression as matrix products, which suits every target.

	Returns what the last two rounds keep, as 1 or 0 in [B, 1, K].
	"""
	matrix = op.indicator(op("And", hits, op("Less", *_both_ways(op, op.number(np.arange(k)), k))))
	start = op("Reshape", op.indicator(valid), [-1, 1, k])
	return _rounds(start, lambda kept: op("MatMul", kept, matrix), op, count)


def by_maxima(op: Builder, hits: ir.Value, valid: ir.Value, count: int, k: int) -> list[ir.Value]:
	"""Runs `count` rounds of suppression as maxima, and returns the same as `by_products`.

	Where TensorRT fuses a round into one kernel, as 8.5 does, this takes half the time. The rounds only count to 1,
	which half precision does exactly. The ranks go past 2048, so they are integers.
	"""
	is_better = op("Greater", *_both_ways(op, op.constant(np.arange(k)), k))
	matrix = op.indicator(op("And", hits, is_better))
	start = op("Reshape", op.indicator(valid), [-1, 1, k])

	def by_rows(reduction: str, matrix: ir.Value, k: int, flags: ir.Value) -> ir.Value:
		column = op(reduction, op("Mul", matrix, flags), [2], keepdims=1)
		return op("Reshape", column, [-1, 1, k])

	if count <= 4 * _FULL_ROUNDS or k <= 2 * _FEW:
		return _rounds(start, partial(by_rows, "ReduceMax", matrix, k), op, count)
	# An open candidate now depends only on other open ones, so the later rounds need only those rows and columns.
	least, most = _rounds(start, partial(by_rows, "ReduceMax", matrix, k), op, _FULL_ROUNDS)
	is_open = op("Sub", most, least)
	ranks = by_rows("ReduceSum", op.indicator(is_better), k, is_open)
	distances = op("Abs", op("Sub", ranks, op.number(np.arange(_FEW)[None, :, None])))
	chosen = op("Mul", op("Relu", op("Sub", op.number(1), distances)), is_open)  # [B, _FEW, K]
	small = op("MatMul", op("MatMul", chosen, matrix), op("Transpose", chosen, perm=[0, 2, 1]))
	start = by_rows("ReduceMax", chosen, _FEW, is_open)
	previous, kept = _rounds(start, partial(by_rows, "ReduceMax", small, _FEW), op, count - _FULL_ROUNDS)
	dropped = op("MatMul", op("Sub", start, kept), chosen)
	return [op("Add", least, op("MatMul", previous, chosen)), op("Sub", most, dropped)]  # the others stay open


def _fenced(op: Builder, rows: Sequence[ir.Value], k: int) -> list[ir.Value]:
	"""The same `rows`, as [B, 1, K], by way of a Pad. That ends a fused region of TensorRT 8."""
	table = op("Concat", *_unfenced(op, rows, k), axis=1)
	table = op("Pad", table, [0, 0, 0, 0, 1, 0])
	return [op("Slice", table, *(op.constant([n]) for n in (row, row + 1, 1))) for row in range(len(rows))]


def _unfenced(op: Builder, rows: Sequence[ir.Value], k: int) -> list[ir.Value]:
	"""The same `rows`, as [B, 1, K]."""
	return [op("Reshape", row, [-1, 1, k]) for row in rows]


def write_placeholders(model: ir.Model, with_fences: bool) -> None:
	"""Writes out the `suppress` operator of the detectors. Without fences, it marks the model as having none.

	On TensorRT 8.5 the overlaps take ten times as long when fused with the decoding, and the last round five times
	when the one before it is kept in half. A fence stands at each of these two places.
	"""
	as_rows = _fenced if with_fences else _unfenced
	nodes = [node for node in model.graph if (node.domain, node.op_type) == (DOMAIN, "Suppress")]
	if nodes and not with_fences:
		mark_unfenced(model)
	for node in nodes:
		boxes, classes, valid = (edit.operand(node, index) for index in range(3))
		k = valid.shape and valid.shape[1]
		assert isinstance(k, int)
		op = Builder(node)
		single = Builder(node)
		exact = Builder(node)
		single.metadata[edit.KEEP_FP32] = "boxes and scores of NMS"
		exact.metadata = {**single.metadata, edit.COORDINATES: "1"}
		groups = [classes] if attribute(node, "by_class") else []
		rows = as_rows(exact, [*extents(exact, boxes), exact.indicator(valid), *groups], k)
		hits = overlaps(exact, rows[:5], rows[6] if groups else None, iou_threshold(node), k)
		valid = exact("Greater", rows[5], exact.number(0.5))
		previous, kept = by_maxima(op, hits, valid, attribute(node, "rounds"), k)
		changed = op("Abs", op("Sub", kept, *as_rows(single, [previous], k)))
		flags = (op("Reshape", flag, [-1, k]) for flag in (kept, changed))
		edit.replace(node, [op("Greater", flag, op.number(0.5)) for flag in flags])


def write_loops(model: ir.Model) -> None:
	"""Replaces each placeholder for torchvision's `nms` with a Loop that runs until no candidate changes.

	It has no limit on its rounds to report. Each settles at least one more candidate.
	"""
	for node in [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == (DOMAIN, "Greedy")]:
		op = Builder(node)
		valid = operand(node, 1)
		op.metadata.update({edit.KEEP_FP32: "boxes and scores of NMS", edit.COORDINATES: "1"})
		assert valid.shape is not None
		count = valid.shape[0]
		matrix = op.indicator(operand(node))
		start = op("Unsqueeze", op.indicator(valid), [0])

		names = (f"{node.name}.{role}" for role in ("round", "more", "kept", "changed", "next"))
		dtypes = (INT64, *(BOOL, FLOAT) * 2)
		shapes = (ir.Shape(sizes) for sizes in ((), (), (1, count), (), (1, count)))
		number, more, kept, changed, after = map(ir.val, names, dtypes, shapes)
		ends = [ir.node("Identity", [None], outputs=[value]) for value in (changed, after)]
		body = ir.Graph([number, more, kept], [changed, after], nodes=ends, name=f"{node.name}.body")
		step = Builder(ends[0])
		step.metadata = op.metadata
		survivors = step("Relu", step("Sub", start, step("MatMul", kept, matrix)))
		change = step("ReduceMax", step("Abs", step("Sub", survivors, kept)), keepdims=0)
		ends[0].replace_input_with(0, step("Greater", change, step.number(0.5)))
		ends[1].replace_input_with(0, survivors)

		last = op("Loop", op.constant(count), op.constant(True, BOOL), start, body=body)
		last.dtype = FLOAT
		last.shape = ir.Shape([1, count])
		edit.replace(node, [op("Greater", op("Squeeze", last, [0]), op.number(0.5))])
