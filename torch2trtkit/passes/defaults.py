"""Rewrites the defaults that TensorRT's parser reads differently from ONNX, so that both read the same."""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, operand

_LOWEST_END = 1 - 2**31


def write_out_defaults(model: ir.Model) -> None:
	"""Writes out each default that TensorRT would read differently from ONNX."""
	edit.apply(model, _RULES)


def _eye(node: ir.Node, op: Builder) -> ir.Value | None:
	"""TensorRT takes its size for fixed."""
	x = operand(node)
	if (x.shape is not None and x.shape.is_static()) or (dtype := node.outputs[0].dtype or x.dtype) is None:
		return None
	rows, columns = (op("Range", op.constant(0), op.size(x, axis), 1) for axis in (0, 1))
	rows = op("Add", op("Unsqueeze", rows, [1]), attribute(node, "k", 0))
	return op.cast(op("Equal", rows, columns), dtype)


def _nms(node: ir.Node, op: Builder) -> None:
	"""With no score threshold ONNX keeps every box, and TensorRT drops those that score 0 or less."""
	if argument(node, 4) is None:
		node.resize_inputs(5)
		node.replace_input_with(4, op.number([np.finfo(np.float32).min]))


def _roi_align(node: ir.Node, op: Builder) -> None:
	"""An omitted sampling ratio is 0 (adaptive) in ONNX and 1 in TensorRT."""
	edit.set_attribute(node, "sampling_ratio", attribute(node, "sampling_ratio", 0))


def _scatter(node: ir.Node, op: Builder) -> None:
	"""TensorRT 10.0 to 10.8 refuse the attribute even when it is "none"."""
	if attribute(node, "reduction") == "none":
		del node.attributes["reduction"]


def _slice(node: ir.Node, op: Builder) -> None:
	"""The lowest int64, at which a reversed slice ends, overflows in TensorRT's arithmetic on sizes."""
	if (ends := edit.constant(argument(node, 2))) is not None and (ends < _LOWEST_END).any():
		node.replace_input_with(2, op.constant(np.maximum(ends, _LOWEST_END)))


def _squeeze(node: ir.Node, op: Builder) -> ir.Value | None:
	"""With no axes ONNX also drops a dynamic axis whenever it is 1, but a tensor in an engine has one rank."""
	x = operand(node)
	if argument(node, 1) is not None or x.shape is None:
		return None
	ones = [axis for axis, size in enumerate(x.shape) if size == 1]
	return op("Squeeze", x, ones) if ones else op("Identity", x)


_RULES: dict[str, edit.Rule] = {
	"EyeLike": _eye,
	"NonMaxSuppression": _nms,
	"RoiAlign": _roi_align,
	"ScatterElements": _scatter,
	"ScatterND": _scatter,
	"Slice": _slice,
	"Squeeze": _squeeze,
}
