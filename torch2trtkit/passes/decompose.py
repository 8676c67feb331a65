"""Spells out, in basic operators, the operators that a target or an opset lacks."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, FLOAT, Builder, argument, attribute, operand
from .modulo import float_modulo
from .sizes import floor_modulo


def decompose(model: ir.Model, opset: int, always: Collection[str]) -> None:
	"""Spells out the operators in `always`, those that `opset` lacks, and the inexact forms of Clip and Mod."""
	edit.apply(model, {"Clip": _open_clip, "Mod": float_modulo})
	edit.apply(model, {"LayerNormalization": lambda node, op: _layer_norm(node, op) if node.outputs[1:] else None})
	edit.apply(model, {op: rule for op, rule in _RULES.items() if op in always or not onnx.defs.has(op, opset)})


def _standardize(node: ir.Node, op: Builder, axes: list[int]) -> tuple[ir.Value, ir.Value, ir.Value]:
	# TensorRT's own normalization layers accumulate in fp32 too. In fp16 a deviation over 256 overflows when squared.
	op.metadata[edit.KEEP_FP32] = "normalization statistics"
	x = operand(node)
	over = op.constant(axes)
	centred = op("Sub", x, mean := op("ReduceMean", x, over))
	variance = op("ReduceMean", op("Mul", centred, centred), over)
	epsilon = op.number(attribute(node, "epsilon", 1e-5))
	deviation = op("Sqrt", op("Add", variance, epsilon))
	return op("Div", centred, deviation), mean, deviation


def _uses_statistics(node: ir.Node) -> bool:
	return any(output.uses() or output.is_graph_output() for output in node.outputs[1:])


def _layer_norm(node: ir.Node, op: Builder) -> list[ir.Value]:
	rank = edit.rank(node)
	y, mean, deviation = _standardize(node, op, list(range(attribute(node, "axis", -1) % rank, rank)))
	y = op("Mul", y, operand(node, 1))
	y = y if argument(node, 2) is None else op("Add", y, operand(node, 2))
	return [y, mean, op("Div", op.number(1), deviation)]


def spell_out_batch_statistics(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Spells out a BatchNormalization in training mode, unless its running statistics are used."""
	is_plain = attribute(node, "training_mode", 0) and not _uses_statistics(node)
	return _channel_norm(node, op, 0) if is_plain else None


def _channel_norm(node: ir.Node, op: Builder, *outer_axes: int) -> ir.Value:
	rank = edit.rank(node)
	y = _standardize(node, op, [*outer_axes, *range(2, rank)])[0]
	scale, bias = (op("Reshape", operand(node, index), [1, -1] + [1] * (rank - 2)) for index in (1, 2))
	return op("Add", op("Mul", y, scale), bias)


def spell_out_lp_pool(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes an LpPool whose power TensorRT lacks by way of the mean."""
	if (power := attribute(node, "p", 2)) in (1, 2) or attribute(node, "ceil_mode") or "dilations" in node.attributes:
		return None
	window = {name: value for name, value in node.attributes.items() if name != "p"}
	mean = op("AveragePool", op("Pow", op("Abs", operand(node)), op.number(power)), count_include_pad=1, **window)
	return op("Pow", op("Mul", mean, op.number(np.prod(attribute(node, "kernel_shape")))), op.number(1 / power))


def _cast_like(node: ir.Node, op: Builder) -> ir.Value:
	dtype = operand(node, 1).dtype
	if dtype is None:
		raise edit.refusal(node, "has an input of unknown type")
	return op.cast(operand(node), dtype)


def _hard_swish(node: ir.Node, op: Builder) -> ir.Value:
	return op("Mul", operand(node), op("HardSigmoid", operand(node), alpha=1 / 6, beta=0.5))


def _mish(node: ir.Node, op: Builder) -> ir.Value:
	return op("Mul", operand(node), op("Tanh", op("Softplus", operand(node))))


def _is_inf(node: ir.Node, op: Builder) -> ir.Value:
	largest = np.finfo(np.float32).max
	above, below = (
		op(compare, operand(node), op.number(sign * (largest if attribute(node, name, 1) else np.inf)))
		for compare, sign, name in (("Greater", 1, "detect_positive"), ("Less", -1, "detect_negative"))
	)
	return op("Or", above, below)


def _trilu(node: ir.Node, op: Builder) -> ir.Value:
	x = operand(node)
	shape = op("Shape", operand(node))
	rows, columns = (
		op("Range", op.constant(0), op("Gather", shape, axis), 1) for axis in (edit.rank(node) - 2, edit.rank(node) - 1)
	)
	diagonal = op("Sub", op("Unsqueeze", columns, [0]), op("Unsqueeze", rows, [1]))
	offset = argument(node, 1) or op.constant(0)
	kept = op("Not", op("Less" if attribute(node, "upper", 1) else "Greater", diagonal, offset))
	return op("And", kept, x) if x.dtype == BOOL else op("Where", kept, x, op.constant(0, x.dtype))


def spell_out_clip(node: ir.Node, op: Builder) -> ir.Value:
	"""Writes Clip as a Max and a Min, for the bounds that it has."""
	x = operand(node)
	for index, extreme in ((1, "Max"), (2, "Min")):
		if argument(node, index) is not None:
			x = op(extreme, x, operand(node, index))
			x.type = operand(node).type
	return op("Identity", x)


def _open_clip(node: ir.Node, op: Builder) -> ir.Value | None:
	"""An omitted bound is the largest float, which would make inf finite. On integers, TensorRT 8 can fail on it."""
	is_open = argument(node, 1) is None or argument(node, 2) is None
	return spell_out_clip(node, op) if is_open and operand(node).dtype in (FLOAT, *edit.INTEGERS) else None


def _or_equal(node: ir.Node, op: Builder) -> ir.Value:
	return op("Or", op(node.op_type.removesuffix("OrEqual"), *node.inputs), op("Equal", *node.inputs))


def _xor(node: ir.Node, op: Builder) -> ir.Value:
	return op("And", op("Or", *node.inputs), op("Not", op("And", *node.inputs)))


def _is_nan(node: ir.Node, op: Builder) -> ir.Value:
	return op("Not", op("Equal", operand(node), operand(node)))


def _reciprocal(node: ir.Node, op: Builder) -> ir.Value:
	return op("Div", op.number(1), operand(node))


def _signum(op: Builder, x: ir.Value, dtype: ir.DataType | None) -> ir.Value:
	minus, zero, plus = (op.constant(number, dtype) for number in (-1, 0, 1))
	return op("Where", op("Greater", x, zero), plus, op("Where", op("Less", x, zero), minus, zero))


def _sign(node: ir.Node, op: Builder) -> ir.Value:
	return _signum(op, operand(node), node.outputs[0].dtype)


def _mod(node: ir.Node, op: Builder) -> ir.Value:
	a = operand(node)
	b = operand(node, 1)
	dtype = node.outputs[0].dtype
	if not attribute(node, "fmod", 0):
		return floor_modulo(op, a, b, dtype)
	signs = [_signum(op, x, dtype) for x in (a, b)]
	a = op("Mul", a, signs[0])
	b = op("Mul", b, signs[1])
	return op("Mul", op("Sub", a, op("Mul", op("Div", a, b), b)), signs[0])


def _gather_nd(node: ir.Node, op: Builder) -> ir.Value:
	"""One Gather, with the indexed axes made one."""
	x = operand(node)
	indices = operand(node, 1)
	depth = indices.shape[-1] if indices.shape is not None else None
	if not isinstance(depth, int) or attribute(node, "batch_dims", 0):
		raise edit.refusal(node, "has batch axes, or indexes an unknown number of axes")
	assert indices.shape is not None
	zero = flat = op.constant(0)
	for axis in range(depth):
		index = op("Gather", indices, axis, axis=len(indices.shape) - 1)
		size = op.size(x, axis)
		flat = op("Add", op("Mul", flat, size), op("Where", op("Less", index, zero), op("Add", index, size), index))
	rest = [op("Reshape", op.size(x, axis), [1]) for axis in range(depth, edit.rank(node))]
	return op("Gather", op("Reshape", x, op("Concat", [-1], *rest, axis=0)), flat, axis=0)


_RULES: dict[str, edit.Rule] = {
	"CastLike": _cast_like,
	"GatherND": _gather_nd,
	"GreaterOrEqual": _or_equal,
	"HardSwish": _hard_swish,
	"InstanceNormalization": _channel_norm,
	"IsInf": _is_inf,
	"IsNaN": _is_nan,
	"LayerNormalization": _layer_norm,
	"LessOrEqual": _or_equal,
	"Mish": _mish,
	"Mod": _mod,
	"Reciprocal": _reciprocal,
	"Sign": _sign,
	"Trilu": _trilu,
	"Xor": _xor,
}


def spell_out_hardmax(node: ir.Node, op: Builder) -> ir.Value:
	"""Writes Hardmax from ArgMax: 1 at the first largest element along the axis, and 0 elsewhere."""
	x = operand(node)
	rank = edit.rank(node)
	axis = attribute(node, "axis", -1) % rank
	return op.indicator(op("Equal", op("ArgMax", x, axis=axis), op.places(op.size(x, axis), rank - 1 - axis)))
