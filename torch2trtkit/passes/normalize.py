"""Shortens `F.normalize`, whose Clip and Expand TensorRT runs as kernels of their own."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, operand, predecessor


def shorten_normalize(model: ir.Model) -> None:
	"""Replaces the Clip and Expand of each `F.normalize` with one Max."""
	edit.apply(model, {"Div": _by_norm})


def _by_norm(node: ir.Node, op: Builder) -> ir.Value | None:
	"""x / expand(clip(norm(x), floor)) is x / max(norm(x), floor), if the expansion is to the shape of x."""
	x = operand(node)
	clip = predecessor(predecessor(node, "Expand", index=1), "Clip")
	if clip is None or argument(clip, 1) is None or argument(clip, 2) is not None:
		return None
	if predecessor(clip, "ReduceL1", "ReduceL2") is None or x.shape is None or x.shape != operand(node, 1).shape:
		return None
	if any(not isinstance(size, int) and size.value is None for size in x.shape):
		return None
	floored = op("Max", operand(clip), operand(clip, 1))
	floored.type = clip.outputs[0].type
	floored.shape = clip.outputs[0].shape
	return op("Div", x, floored)
