"""Logarithms of sums of exponentials, with the largest term taken out first so that none overflows or vanishes."""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import FLOAT, INTEGERS, Builder, attribute, constant_axes, operand

_WHY = "a sum of exponentials"


def log_sum_exp(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Spells out ReduceLogSumExp. An infinite maximum is taken as the largest float, or it would leave NaN."""
	x = operand(node)
	keepdims = attribute(node, "keepdims", 1)
	if x.dtype in INTEGERS:
		return None
	axes = constant_axes(node) or attribute(node, "axes")
	if not axes and attribute(node, "noop_with_empty_axes", 0):
		return op("Identity", x)
	op.metadata[edit.KEEP_FP32] = _WHY
	dtype = x.dtype or FLOAT
	largest = np.finfo(np.float16 if dtype == ir.DataType.FLOAT16 else np.float32).max
	peak = op("Clip", op.reduce("ReduceMax", x, axes), op.constant(-largest, dtype), op.constant(largest, dtype))
	total = op.reduce("ReduceSum", op("Exp", op("Sub", x, peak)), axes, keepdims)
	return op("Add", op("Log", total), peak if keepdims else op.reduce("ReduceMax", peak, axes, keepdims))


def log_softmax(node: ir.Node, op: Builder) -> ir.Value:
	"""Spells out LogSoftmax."""
	op.metadata[edit.KEEP_FP32] = _WHY
	x = operand(node)
	axes = [attribute(node, "axis", -1)]
	if op.opset < 13:  # it covered all axes from `axis` on
		axes = list(range(attribute(node, "axis", 1) % edit.rank(node), edit.rank(node)))
	below = op("Sub", x, op.reduce("ReduceMax", x, axes))
	return op("Sub", below, op("Log", op.reduce("ReduceSum", op("Exp", below), axes)))
