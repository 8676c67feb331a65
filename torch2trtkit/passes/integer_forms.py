"""Pow, Relu and Neg on integers, in the operators that TensorRT has for integers. The results are exact."""

from functools import reduce

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INT64, INTEGERS, WRAPS, Builder, constant, operand


def relu(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes Relu of integers as a maximum."""
	x = operand(node)
	return op("Max", x, op.constant(0, x.dtype)) if x.dtype in INTEGERS else None


def negate(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes Neg of int64 as a subtraction."""
	return op("Sub", 0, operand(node)) if operand(node).dtype == INT64 else None


def cast_exponent(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Gives an integer exponent the type of its float base."""
	base = operand(node)
	exponent = operand(node, 1)
	if base.dtype is None or base.dtype in INTEGERS or exponent.dtype not in INTEGERS:
		return None
	return op("Pow", base, op.cast(exponent, base.dtype))


def multiply_out(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes a power of integers as a product of repeated squares, as float32 would round it from 2**24 on."""
	base = operand(node)
	exponent = operand(node, 1)
	if base.dtype is None or base.dtype not in INTEGERS:
		return None
	known = constant(exponent)
	if exponent.dtype not in INTEGERS and (known is None or (known % 1).any()):
		raise edit.refusal(node, "raises integers to a power that may be a fraction")
	if known is None or known.ndim or known < 1:
		return _by_any_exponent(op, base, op.cast(exponent, base.dtype), base.dtype)
	power = base
	for bit in f"{int(known):b}"[1:]:
		power = op("Mul", power, power)
		power = op("Mul", power, base) if bit == "1" else power
	return op("Identity", power)


def _by_any_exponent(op: Builder, base: ir.Value, exponent: ir.Value, dtype: ir.DataType) -> ir.Value:
	"""In arithmetic alone, which TensorRT also has for sizes."""
	zero, one, two = (op.constant(number, dtype) for number in range(3))

	def magnitude(x: ir.Value) -> ir.Value:
		return op("Max", x, op("Sub", zero, x))

	def either(flag: ir.Value, chosen: ir.Value) -> ir.Value:
		"""`chosen` where the flag is 1, and 1 where it is 0."""
		return op("Add", op("Mul", flag, chosen), op("Sub", one, flag))

	# A negative exponent leaves only the powers of 1 and -1, and turns the others into 0.
	is_negative = op("Min", op("Max", op("Sub", zero, exponent), zero), one)
	factors = [either(is_negative, op("Max", op("Sub", two, magnitude(base)), zero))]
	rest = magnitude(exponent)
	for _ in range(dtype.bitwidth.bit_length() - 1):
		half = op("Div", rest, two)
		factors.append(either(op("Sub", rest, op("Mul", half, two)), base))
		base = op("Mul", base, base)
		base.producer().metadata_props[WRAPS] = "1"  # type: ignore[union-attr]
		rest = half
	factors.append(either(op("Min", rest, one), base))  # by now all but 0, 1 and -1 have overflowed
	return reduce(lambda product, factor: op("Mul", product, factor), factors)
