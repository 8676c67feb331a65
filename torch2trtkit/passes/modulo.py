"""The remainder of a division of floats, as exact as C's `fmod`.

TensorRT's parser writes Mod as a - trunc(a / b) * b. Where the quotient is rounded to a whole number that is off by
all of b: 1.0 % 0.1 comes out as 0. This is long division instead, in digits so short that no product is rounded. Fused
multiply-adds and an approximate division therefore do not change the result.
"""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import FLOAT, Builder, constant, operand

_PRECISION = 24
"""The significant bits of a float32."""
_EXPONENTS = 128
"""The bits of the largest quotient that it can hold."""
_HALF = _PRECISION // 2


def float_modulo(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Spells out a Mod of floats, whose result has the sign of the dividend. Leaves a Mod of integers."""
	if FLOAT not in (node.outputs[0].dtype, operand(node).dtype, operand(node, 1).dtype):
		return None
	op.metadata[edit.KEEP_FP32] = "the remainder of a division"
	zero = op.number(0)
	dividend, divisor = (op("Abs", operand(node, index)) for index in (0, 1))
	bits = _significant_bits(constant(operand(node, 1)))
	parts = [divisor] if bits <= _HALF else _halves(op, divisor)
	digit = _PRECISION - 1 - min(bits, _HALF)

	rest = dividend
	for shift in reversed(range(0, _EXPONENTS, digit)) if bits > 1 else [0]:
		shifted = op("Mul", rest, op.number(2.0**-shift))
		times = op("Mul", op("Floor", op("Div", shifted, divisor)), op.number(2.0**shift))
		for part in parts:
			rest = op("Sub", rest, op("Mul", times, part))
	# The last digit may be off by one, either way.
	rest = op("Where", op("Less", rest, zero), op("Add", rest, divisor), rest)
	rest = op("Where", op("Less", rest, divisor), rest, op("Sub", rest, divisor))
	signed = op("Where", op("Less", operand(node), zero), op("Neg", rest), rest)
	return op("Where", op("Less", dividend, divisor), operand(node), signed)


def _significant_bits(numbers: np.ndarray | None) -> int:
	"""The most bits that any of these needs, or all of float32's if they are not known."""
	if numbers is None or not np.isfinite(numbers).all():
		return _PRECISION
	fractions = np.frexp(numbers.astype(np.float64))[0]
	return next((bits for bits in range(1, _PRECISION) if not (fractions * 2**bits % 1).any()), _PRECISION)


def _halves(op: Builder, x: ir.Value) -> list[ir.Value]:
	"""Two numbers of 12 bits whose sum is `x`, which is positive. Abs keeps a compiler from cancelling the sum."""
	rounded = op("Abs", op("Add", x, op("Mul", x, op.number(2.0**-_HALF))))
	high = op("Mul", op("Sub", rounded, x), op.number(2.0**_HALF))
	return [high, op("Sub", x, high)]
