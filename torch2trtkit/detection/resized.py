"""Works out in the graph the size that torchvision resizes an image to.

torchvision rounds `side * (limit / other)` down in double precision. Where the exact result is a whole number, the
product can fall short of it, and the image loses a pixel: at 3% of sizes with the stock limits. TensorRT computes sizes
in 32-bit integers, so that rounding is retraced in those.
"""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, attribute

LARGEST_SIDE = 8192
"""Before and after resizing. Up to here no product below overflows."""
_MANTISSA = 52


def compute_resized(model: ir.Model, short: int, long: int, sides: range) -> None:
	"""Removes the second half of the graph's inputs, whose shapes stood for the resized sizes of the first."""
	for images in model.graph.inputs[: len(model.graph.inputs) // 2][::-1]:
		_replace_shape(Builder(model.graph[0]), images, model.graph.inputs.pop(), short, long, sides)


def _replace_shape(op: Builder, images: ir.Value, stand_in: ir.Value, short: int, long: int, sides: range) -> None:
	size = op("Slice", op("Shape", images), [2], [4])
	height, width = (_Integers(op, op("Gather", size, [axis])) for axis in (0, 1))
	result = resized(_Integers(op, size), height, width, short, long, sides).value
	for node in stand_in.consumers():
		assert node.op_type == "Shape"
		op = Builder(node)
		start = op.constant([attribute(node, "start", 0)])
		end = op.constant([attribute(node, "end", 2)])
		edit.replace(node, [op("Slice", result, start, end)])


def resized(side: Any, height: Any, width: Any, short: int, long: int, sides: range) -> Any:
	"""Returns the length that torchvision resizes `side` to, for graph values or NumPy's integers.

	Heights and widths lie within `sides`.

	Each `clip` that changes no value is there because TensorRT plans its memory from the bounds that it can prove.
	"""
	first = _scaled(side, short, height.clip(None, width), long, sides)
	return first.clip(None, _scaled(side, long, height.clip(width, None), long, sides)).clip(1, long)


def _scaled(side: Any, limit: int, other: Any, largest: int, sides: range) -> Any:
	"""int(side * (limit / other)) where that is at most `largest`, and at least `largest` elsewhere."""
	exact = (side * limit // other).clip(0, largest + 1)

	# The quotient's exponent is `highest - log2(fall)`, and its mantissa leaves `rest / other` out.
	highest, lowest = (math.frexp(limit / bound)[1] - 1 for bound in (sides[0], sides[-1]))
	highest = max(highest, 0)
	fall = other.clip(1, 1)
	for step, exponent in enumerate(range(highest, lowest, -1)):
		fall = fall + _above(other, math.floor(limit / 2**exponent)) * 2**step
	rest = fall * limit
	bits = _MANTISSA - highest
	while bits:
		step = min(bits, 17)
		rest = _modulo(rest, other) * 2**step
		bits = bits - step
	rest = _modulo(rest, other)

	# The product rounds back up unless it lacks more than half the gap below `exact`, which `power` sets.
	power = exact.clip(1, 1)
	for step in range(largest.bit_length()):
		power = power + _above(exact, 2**step) * 2**step
	up = (fall.clip(2**highest, 2**highest) // fall).clip(1, None)
	down = (fall // 2**highest).clip(1, None)
	lacks = _above((rest * up).clip(0, 2 * LARGEST_SIDE) * exact * 4, (down * limit).clip(0, 2 * LARGEST_SIDE) * power)
	is_whole = _above(exact * other + 1, side * limit)
	return exact - is_whole * _above(other, rest * 2) * lacks


def _above(a: Any, b: Any) -> Any:
	return (a - b).clip(0, 1)


def _modulo(a: Any, b: Any) -> Any:
	return (a - a // b * b).clip(0, LARGEST_SIDE)


class _Integers:
	"""A value of the graph, with the part of NumPy's arithmetic that TensorRT allows for sizes."""

	def __init__(self, op: Builder, value: ir.Value) -> None:
		self._op = op
		self.value = value

	def _with(self, op_type: str, other: _Integers | int | None) -> _Integers:
		if other is None:
			return self
		value = other.value if isinstance(other, _Integers) else self._op.constant([other])
		return _Integers(self._op, self._op(op_type, self.value, value))

	def __add__(self, other: _Integers | int) -> _Integers:
		return self._with("Add", other)

	def __sub__(self, other: _Integers | int) -> _Integers:
		return self._with("Sub", other)

	def __mul__(self, other: _Integers | int) -> _Integers:
		return self._with("Mul", other)

	def __floordiv__(self, other: _Integers | int) -> _Integers:
		return self._with("Div", other)

	def clip(self, low: _Integers | int | None, high: _Integers | int | None) -> _Integers:
		if isinstance(low, int) and low == high:
			return _Integers(self._op, self._op.constant([low]))
		return self._with("Max", low)._with("Min", high)
