"""Arithmetic on sizes, in the few integer operators that every TensorRT allows there: + - * / min max.

TensorRT works sizes out on the host, apart from the data. Before 8.5 that part knows no floats, and in 7.x no booleans.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, FLOAT, INTEGERS, Builder, attribute, constant, operand
from ..graph.exactness import COMPARISONS
from ..graph.flow import closure

_FX_NODE = "pkg.torch.onnx.fx_node"
_OFFSET = 2**30
_MOVING = {"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_ARITHMETIC = {"Add", "Div", "Max", "Min", "Mul", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Sub"}
_LOGIC = {"And", "Not", "Or", *COMPARISONS}
_ON_SIZES = _MOVING | _ARITHMETIC | _LOGIC | {"Abs", "Mod", "Neg", "Where"}
_LARGEST_SHAPE_TENSOR = 64
SIZE_INPUTS = {
	"ConstantOfShape": (0,),
	"Expand": (1,),
	"Pad": (1,),
	"Range": (0, 1, 2),
	"Reshape": (1,),
	"Resize": (2, 3),
	"Slice": (1, 2, 4),
	"Split": (1,),
	"Tile": (1,),
	"TopK": (1,),
}


def floor_size_divisions(model: ir.Model) -> None:
	"""Makes each division of sizes round down, as Python's // does.

	torch writes Python's // on sizes as Div, which rounds toward zero: -h // 4 would be off by one.
	"""

	def divide(node: ir.Node, op: Builder) -> ir.Value | None:
		floors = "operator.floordiv" in node.metadata_props.get(_FX_NODE, "") and node.outputs[0].dtype in INTEGERS
		if not floors or (_never_negative(operand(node)) and _never_negative(operand(node, 1))):
			return None
		return floor_divide(op, operand(node), operand(node, 1), node.outputs[0].dtype)

	edit.apply(model, {"Div": divide})


def floor_divide(op: Builder, a: ir.Value, b: ir.Value, dtype: ir.DataType | None) -> ir.Value:
	"""Adds the nodes for `a // b` on integers, and returns the result.

	It divides nothing negative, so it does not matter which way the runtime's Div rounds.
	"""
	zero = op.constant(0, dtype)
	one = op.constant(1, dtype)
	if not _never_negative(b):
		sign = op("Max", op("Min", b, one), op.constant(-1, dtype))
		a = op("Mul", a, sign)
		b = op("Mul", b, sign)
	elif _never_negative(a):
		return op("Div", a, b)
	below = op("Add", op("Max", op("Sub", zero, a), zero), op("Sub", b, one))
	return op("Sub", op("Div", op("Max", a, zero), b), op("Div", below, b))


def floor_modulo(op: Builder, a: ir.Value, b: ir.Value, dtype: ir.DataType | None) -> ir.Value:
	"""Adds the nodes for `a % b` on integers, whose result has the sign of `b`, and returns it."""
	return op("Sub", a, op("Mul", floor_divide(op, a, b, dtype), b))


def _never_negative(value: ir.Value, depth: int = 12) -> bool:
	if (array := constant(value)) is not None:
		return bool((array >= 0).all())
	node = value.producer()
	if node is None or not depth:
		return False
	inputs = node.inputs[:1] if node.op_type in _MOVING - {"Concat"} else node.inputs
	known = (_never_negative(one, depth - 1) for one in inputs if one is not None)
	if node.op_type == "Max":
		return any(known)
	return node.op_type == "Shape" or (node.op_type in (_MOVING | _ARITHMETIC) - {"Sub"} and all(known))


def _from_sizes(model: ir.Model) -> set[ir.Value]:
	"""The values that are computed from sizes and constants alone, without being spread into tensors."""
	found: set[ir.Value] = set()
	for node in model.graph.all_nodes():
		are_sizes = (value in found or constant(value) is not None for value in node.inputs if value)
		if node.op_type in ("Shape", "Size") or (node.op_type in _ON_SIZES and all(are_sizes)):
			found.update(node.outputs)
	return found


def spell_out_size_arithmetic(model: ir.Model) -> None:
	"""Writes Neg, Abs, Mod and Where on sizes in the basic operators."""
	sizes = _from_sizes(model)

	def rule(node: ir.Node, op: Builder) -> ir.Value | None:
		x = operand(node)
		dtype = node.outputs[0].dtype
		if node.outputs[0] not in sizes or dtype not in INTEGERS or attribute(node, "fmod", 0):
			return None
		if node.op_type == "Mod":
			return floor_modulo(op, x, operand(node, 1), dtype)
		if node.op_type == "Where":
			flag = _flag(op, x, dtype)
			return flag and _select(op, flag, operand(node, 1), operand(node, 2), dtype)
		negated = op("Sub", op.constant(0, dtype), x)
		return negated if node.op_type == "Neg" else op("Max", x, negated)

	edit.apply(model, dict.fromkeys(("Abs", "Mod", "Neg", "Where"), rule))


def spell_out_integer_extremes(model: ir.Model) -> None:
	"""Writes Min and Max of integers in other operators, as opset 11 has them for floats only."""
	sizes = _from_sizes(model)

	def rule(node: ir.Node, op: Builder) -> ir.Value | None:
		dtype = node.outputs[0].dtype
		is_size = node.outputs[0] in sizes
		if dtype not in INTEGERS:
			return None

		def extreme(a: ir.Value, b: ir.Value) -> ir.Value:
			first, second = (a, b) if node.op_type == "Max" else (b, a)
			if is_size:
				return _select(op, _at_least(op, first, second, dtype), a, b, dtype)
			return op("Where", op("Greater", first, second), a, b)

		return op("Identity", reduce(extreme, (operand(node, index) for index in range(len(node.inputs)))))

	edit.apply(model, {"Max": rule, "Min": rule})


def _at_least(op: Builder, a: ir.Value, b: ir.Value, dtype: ir.DataType | None) -> ir.Value:
	"""1 where a >= b and else 0, for values under 2**29 in magnitude. A constant beyond that counts as that."""

	def bounded(value: ir.Value) -> ir.Value:
		array = constant(value)
		return value if array is None else op.constant(np.clip(array, -_OFFSET // 2, _OFFSET // 2), dtype)

	offset = op.constant(_OFFSET, dtype)
	return op("Div", op("Add", op("Sub", bounded(a), bounded(b)), offset), offset)


def _select(op: Builder, flag: ir.Value, a: ir.Value, b: ir.Value, dtype: ir.DataType | None) -> ir.Value:
	return op("Add", op("Mul", flag, a), op("Mul", op("Sub", op.constant(1, dtype), flag), b))


def _flag(op: Builder, condition: ir.Value, dtype: ir.DataType | None) -> ir.Value | None:
	"""A condition on sizes as 1 or 0, or None if it is of an unknown kind."""
	if (array := constant(condition)) is not None:
		return op.constant(array, dtype)
	node = condition.producer()
	one = op.constant(1, dtype)
	if node is None or node.op_type not in _LOGIC:
		return None
	if node.op_type in ("And", "Not", "Or"):
		first, second = (_flag(op, operand(node, index), dtype) for index in (0, -1))
		if first is None or second is None:
			return None
		if node.op_type == "Not":
			return op("Sub", one, first)
		return op("Mul" if node.op_type == "And" else "Max", first, second)
	a = operand(node)
	b = operand(node, 1)
	if a.dtype != dtype:
		return None
	if node.op_type == "Equal":
		return op("Mul", _at_least(op, a, b, dtype), _at_least(op, b, a, dtype))
	flag = _at_least(op, *((a, b) if node.op_type in ("GreaterOrEqual", "Less") else (b, a)), dtype)
	return flag if node.op_type.endswith("OrEqual") else op("Sub", one, flag)


def _used_as_sizes(model: ir.Model) -> list[ir.Value | None]:
	nodes = model.graph.all_nodes()
	return [edit.argument(node, index) for node in nodes for index in SIZE_INPUTS.get(node.op_type, ())]


def _behind_sizes(model: ir.Model, *stops: str) -> set[ir.Value]:
	def sources(value: ir.Value) -> list[ir.Value]:
		node = value.producer()
		return list(filter(None, node.inputs)) if node and node.op_type not in ("Shape", "Size", *stops) else []

	return closure(filter(None, _used_as_sizes(model)), sources)


def keep_inputs_on_the_gpu(model: ir.Model) -> None:
	"""Keeps TensorRT from taking an input for a shape tensor, which would live on the host.

	It does that to a fixed input whose values reach a size, and to a large one only if no layer of weights lies
	between. Behind a scatter the input is just data.
	"""
	seen = _behind_sizes(model)
	direct = _behind_sizes(model, "Conv", "ConvTranspose", "Gemm", "MatMul")
	for value in model.graph.inputs:
		if value not in seen or value.dtype is None or value.shape is None or not value.shape.is_static():
			continue
		if 0 < math.prod(shape := value.shape.numpy()) <= (math.inf if value in direct else _LARGEST_SHAPE_TENSOR):
			uses = [use for use in value.uses() if use.node.op_type != "Shape"]
			op = Builder(model.graph[0])
			# A scatter takes neither of these types. Only casts read uint8 by now.
			wide = FLOAT if value.dtype in (BOOL, ir.DataType.UINT8) else value.dtype
			flat = op("Reshape", value if wide == value.dtype else op.cast(value, FLOAT), [-1])
			first = op.constant([0])
			same = op("ScatterElements", flat, first, op("Gather", flat, first))
			same = op("Reshape", same, list(shape)) if shape else op("Squeeze", same, first)
			same.dtype = wide
			same.shape = value.shape
			same = op.cast(same, value.dtype) if value.dtype == BOOL else same
			for node, index in uses:
				node.replace_input_with(index, same)


def beyond_integer_arithmetic(model: ir.Model) -> Iterator[ir.Node]:
	"""Yields the nodes that help to compute a size with anything but integers and the basic operators."""
	pending = _used_as_sizes(model)
	seen = set()
	while pending:
		value = pending.pop()
		node = value.producer() if value is not None else None
		if value is None or node is None or node in seen or node.op_type in ("Constant", "Shape", "Size"):
			continue
		seen.add(node)
		if node.op_type in _MOVING | _ARITHMETIC and value.dtype in (*INTEGERS, None):
			pending.extend(node.inputs)
		else:
			yield node


def waits_for_the_gpu(model: ir.Model) -> bool:
	"""Returns whether a run makes the host wait for a value from the GPU, which a CUDA graph cannot do."""
	reads_back = ("If", "Loop", "NonMaxSuppression", "NonZero")
	live = set(model.graph.inputs)
	for node in model.graph.all_nodes():
		if node.op_type in reads_back:
			return True
		if node.op_type not in ("Shape", "Size") and not live.isdisjoint(node.inputs):
			live.update(node.outputs)
	return not live.isdisjoint(_used_as_sizes(model))  # a size depends on the values of an input
