"""Merges two sides of a branch that differ only in sizes and in crops or padding. The result needs no `If`."""

from functools import cache

import numpy as np
import onnx_ir as ir

from ...graph.edit import FLOAT, Builder, argument, constant, operand
from ...passes.sizes import SIZE_INPUTS

_FAR = 2**29
"""Stands for the open end of a slice, and leaves room for arithmetic in int32."""


def merge(op: Builder, condition: ir.Value, first: list[ir.Value], second: list[ir.Value]) -> list[ir.Value] | None:
	"""Returns values that equal `first` where `condition` holds and `second` elsewhere, or None if it cannot."""
	flag = op("Where", condition, 1, 0)
	known: dict[ir.Value, ir.Value] = {}

	def copy(node: ir.Node, inputs: list[ir.Value | None]) -> ir.Node:
		op.metadata = dict(node.metadata_props)
		return op.node(node.op_type, inputs, dict(node.attributes), len(node.outputs))

	def size(value: ir.Value) -> ir.Value:
		"""A side's own size, read from the merged tensors."""
		if (array := constant(value)) is not None and array.dtype == np.int64 and np.all(abs(array / 2**62) >= 1):
			return op.constant(np.sign(array) * _FAR)
		if value not in known and (node := value.producer()):
			known.update(zip(node.outputs, copy(node, [part and size(part) for part in node.inputs]).outputs))
			known[value].type = value.type
		return known.get(value, value)

	def either(a: ir.Value, b: ir.Value) -> ir.Value:
		return op("Add", b, op("Mul", flag, op("Sub", a, b)))  # in this form TensorRT sees which sizes are fixed

	@cache
	def paired(a: ir.Node, b: ir.Node) -> ir.Node | None:
		if _form(a) != _form(b):
			return None
		inputs = []
		for index, (x, y) in enumerate(zip(a.inputs, b.inputs)):
			both = x and y and merged(x, y)
			if x and y and not both and index in SIZE_INPUTS.get(a.op_type, ())[:2] and x.dtype != FLOAT:
				both = either(size(x), size(y))
			if (x or y) and not both:
				return None
			inputs.append(both)
		return copy(a, inputs)

	def optional(node: ir.Node | None, other: ir.Value, order: int) -> ir.Value | None:
		"""A crop or a padding of one side, made to change nothing on the other."""
		if node is None or node.op_type not in ("Pad", "Slice"):
			return None
		steps = argument(node, 4)
		if (steps and not np.all(constant(steps) == 1)) or not (x := merged(*(operand(node), other)[::order])):
			return None
		idle = (0,) if node.op_type == "Pad" else (0, _FAR)
		own = [value and size(value) for value in node.inputs[1:]]
		chosen = [either(*(value, op.constant(nothing))[::order]) for value, nothing in zip(filter(None, own), idle)]
		return copy(node, [x, *chosen, *own[len(idle) :]]).outputs[0]

	@cache
	def merged(a: ir.Value, b: ir.Value) -> ir.Value | None:
		x, y = (value.producer() for value in (a, b))
		axes = list(zip(a.shape or (), b.shape or ()))
		if a is b and not x:
			return a
		fixed_differ = any({type(m), type(n)} == {int} and m != n for m, n in axes)
		if fixed_differ or a.dtype != b.dtype or (axes and len(a.shape or ()) != len(b.shape or ())):
			return None
		node = x and y and a.index() == b.index() and paired(x, y)
		if result := node.outputs[a.index() or 0] if node else optional(x, b, 1) or optional(y, a, -1):
			result.type = a.type
			result.shape = ir.Shape([m if m == n and isinstance(m, int) else None for m, n in axes]) if axes else None
			known.setdefault(a, result)
			known.setdefault(b, result)
		return result

	try:
		results = list(filter(None, map(merged, first, second)))
	except RecursionError:  # a very deep graph
		return None
	return results if len(results) == len(first) else None


def _form(node: ir.Node) -> tuple[object, ...]:
	values = {name: attribute.value for name, attribute in node.attributes.items()}
	tensors = {name: (v.dtype, v.shape, v.tobytes()) for name, v in values.items() if isinstance(v, ir.TensorProtocol)}
	return node.op_type, len(node.inputs), len(node.outputs), values | tensors
