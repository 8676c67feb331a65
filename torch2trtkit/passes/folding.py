"""onnxscript's constant folding, kept from the cases that it gets wrong."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INT64, Builder, operand

_PASSING = ("Abs", "Add", "Cast", "CastLike", "Expand", "Gather", "Identity", "Reshape", "Squeeze")


def fold_constants(model: ir.Model) -> None:
	"""Computes what is constant, but for random draws, and infers types and shapes."""
	from onnxscript import optimizer  # a loaded export imports this file, and may have no onnxscript

	edit.apply(model, {"Abs": _keep_abs, "Gather": _keep_rows})
	never = dict.fromkeys(("Bernoulli", "Dropout"), False)
	optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=lambda node: never.get(node.op_type))


def _sizes_after(value: ir.Value, op_type: str) -> bool:
	"""Returns whether `value` may be sizes that went through that operator."""
	node = value.producer()
	if node is None or value.dtype not in (INT64, None):
		return False
	inputs = node.inputs if node.op_type == "Concat" else node.inputs[: node.op_type in _PASSING]
	return node.op_type == op_type or any(x and _sizes_after(x, op_type) for x in inputs)


def _keep_abs(node: ir.Node, op: Builder) -> ir.Value | None:
	"""The folder takes a sum such as `n + -5` for a size, and would drop its Abs."""
	return op("Max", x, op("Neg", x)) if _sizes_after(x := operand(node), "Add") else None


def _keep_rows(node: ir.Node, op: Builder) -> None:
	"""The folder takes reshaped sizes for a vector still, but only where `axis` is stated."""
	x = operand(node)
	if edit.attribute(node, "axis") == 0 and len(x.shape or ()) != 1 and _sizes_after(x, "Reshape"):
		del node.attributes["axis"]
