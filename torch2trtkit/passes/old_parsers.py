"""Rewrites the forms of an operator that the parsers of TensorRT 7 and 8 refuse, misread or do not list."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, FLOAT, INT64, INTEGERS, Builder, argument, attribute, constant, operand, predecessor
from .decompose import spell_out_clip
from .resample import spell_out_pad, spell_out_resize


def restrict(model: ir.Model, operators: Collection[str]) -> None:
	"""Rewrites each node of `operators` in a form that old parsers take."""
	edit.apply(model, {op: _RULES[op] for op in operators})


def _clip(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Both bounds must be given, as constant floats."""
	has_bounds = all(constant(argument(node, index)) is not None for index in (1, 2))
	return None if has_bounds and operand(node).dtype == FLOAT else spell_out_clip(node, op)


def _equal(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Takes no booleans."""
	if operand(node).dtype != BOOL:
		return None
	return op("Or", op("And", *node.inputs), op("Not", op("Or", *node.inputs)))


def _gather(node: ir.Node, op: Builder) -> None:
	"""Indices do not count from the end."""
	indices = constant(operand(node, 1))
	if indices is not None and (indices < 0).any():
		size = op.size(operand(node), attribute(node, "axis", 0) % edit.rank(node))
		node.replace_input_with(1, op("Add", op.constant(indices), op("Mul", indices < 0, size)))


def _range(node: ir.Node, op: Builder) -> ir.Value | None:
	"""A range of floats must be constant, so one that counts up to a size is made in integers."""
	if node.outputs[0].dtype != FLOAT:
		return None
	bounds = []
	for index in range(3):
		array = constant(operand(node, index))
		cast = predecessor(node, "Cast", index=index)
		if array is not None and array == np.round(array):
			bounds.append(op.constant(array))
		elif cast and operand(cast).dtype == INT64:
			bounds.append(operand(cast))
		else:
			return None
	return op.cast(op("Range", *bounds), FLOAT)


def _top_k(node: ir.Node, op: Builder) -> Sequence[ir.Value] | None:
	"""`largest` is not read."""
	if attribute(node, "largest", 1) or operand(node).dtype in INTEGERS:
		return None
	axis = {"axis": attribute(node, "axis", -1)}
	values, indices = op.node("TopK", [op("Neg", operand(node)), operand(node, 1)], axis, 2).outputs
	return [op("Neg", values), indices]


_RULES: dict[str, edit.Rule] = {
	"Clip": _clip,
	"Equal": _equal,
	"Gather": _gather,
	"Pad": spell_out_pad,
	"Range": _range,
	"Resize": spell_out_resize,
	"TopK": _top_k,
}


def narrow_constants(model: ir.Model) -> None:
	"""Brings int64 constants, such as the "to the end" of a slice, within int32. TensorRT 7 refuses any beyond it."""
	limits = np.iinfo(np.int32)
	for value in model.graph.initializers.values():
		array = constant(value)
		if value.dtype != INT64 or array is None:
			continue
		narrowed = np.asarray(array.clip(limits.min, limits.max))
		if (narrowed != array).any():
			for node in value.consumers():
				if node.op_type not in ("Max", "Min", "Slice"):
					raise edit.refusal(node, "has a constant that needs more than 32 bits")
			value.const_value = ir.tensor(narrowed, name=value.name)
