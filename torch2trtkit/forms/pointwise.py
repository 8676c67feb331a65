"""Other forms of a layer scale, LayerNorm and GELU."""

import numpy as np
import onnx_ir as ir

from ..graph.edit import Builder, operand
from .match import TO_FIRST, before, is_number, linear, made_by, norm, peel, write_linear, write_norm

_SMALLEST_PEAK = 2.0**-10
"""Weights that are all smaller lose digits in fp16."""


def fold_scale(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Folds a factor for each channel into the linear layer before it."""
	x, scale = peel(node.outputs[0], "Mul")
	last = before(x, TO_FIRST)
	layer = linear(last or x)
	if scale is None or layer is None or len(x.uses()) > 1:
		return None
	count = len(layer.bias)
	if scale.shape not in (((count, 1, 1), (1, count, 1, 1)) if last else ((count,),)):
		return None
	weight = layer.weight * scale.ravel()
	if np.abs(weight).max() < _SMALLEST_PEAK:
		return None
	y = write_linear(op, layer._replace(weight=weight, bias=layer.bias * scale.ravel()))
	return op("Transpose", y, perm=TO_FIRST) if last else y


def split_norm(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a LayerNorm in parts."""
	found = norm(node.outputs[0]) if len(node.outputs) == 1 else None
	return write_norm(op, found, -1, (-1,)) if found else None


def halve_last(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes GELU's `x * (0.5 * gate)` as `x * gate * 0.5`, the order of torch's older exporter."""
	gate, half = peel(operand(node, 1), "Mul")
	if not is_number(half, 0.5) or made_by(peel(gate, "Add")[0], "Erf", "Tanh") is None:
		return None
	return op("Mul", op("Mul", operand(node), gate), op.number(0.5))
