"""Works out the arithmetic on sizes, element by element."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from . import sizes
from .sizes import Size, at_least
from .tensor import MOST_VALUES, Call, Tensor, of_values

_EXACT = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.BOOL)
"""The types that hold any size."""


def _less(a: Size, b: Size) -> Size:
	if at_least(a, b):
		return 0
	return 1 if sizes.bounds(b - a)[0] > 0 else sizes.unknown("<", (0, 1), [a - b])


def _equal(a: Size, b: Size) -> Size:
	if a == b:
		return 1
	return 0 if 1 in (_less(a, b), _less(b, a)) else sizes.unknown("==", (0, 1), [a, b])


def _divide(a: Size, b: Size) -> Size:
	"""Rounds toward zero."""
	if (exact := sizes.quotient(a, b)) is not None:
		return exact
	if at_least(b, 0) and at_least(a, 0):
		return sizes.floor_quotient(a, b)
	if at_least(b, 0) and at_least(0, a):
		return 0 - sizes.floor_quotient(0 - a, b)
	return sizes.unknown("div", of=[a, b])


def _where(condition: Size, a: Size, b: Size) -> Size:
	if isinstance(condition, int) or a == b:
		return a if condition else b
	limits = sizes.hull(map(sizes.bounds, (a, b)))
	return sizes.unknown("where", limits, [condition, a, b], whole=sizes.is_whole(a) and sizes.is_whole(b))


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
	"Abs": lambda a: sizes.larger(a, 0 - a),
	"Add": lambda a, b: a + b,
	"And": sizes.smaller,
	"Ceil": lambda a: a,
	"Div": _divide,
	"Equal": _equal,
	"Floor": lambda a: a,
	"Greater": lambda a, b: _less(b, a),
	"GreaterOrEqual": lambda a, b: 1 - _less(a, b),
	"Less": _less,
	"LessOrEqual": lambda a, b: 1 - _less(b, a),
	"Max": lambda *many: reduce(sizes.larger, many),
	"Min": lambda *many: reduce(sizes.smaller, many),
	"Mod": lambda a, b: a - sizes.floor_quotient(a, b) * b,
	"Mul": lambda a, b: a * b,
	"Neg": lambda a: 0 - a,
	"Not": lambda a: 1 - a,
	"Or": sizes.larger,
	"Sub": lambda a, b: a - b,
	"Where": _where,
}
_REDUCTIONS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}
_RESHAPING = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
FOLDED = {*_ELEMENTWISE, *_REDUCTIONS, *_RESHAPING, "Cast", "CastLike", "Concat", "Expand", "Gather", "Slice", "Split"}
FOLDED |= {"Transpose"}


def fold(call: Call, results: list[Tensor]) -> list[Tensor] | None:
	"""Returns the `results` of a node in FOLDED with their elements, where those follow from the inputs' elements."""
	arrays: list[Any] = [tensor.values for tensor in call.given]
	shapes: list[Any] = [result.shape for result in results]
	if any(array is None for array in arrays) or not all(isinstance(n, int) for shape in shapes for n in shape):
		return None
	if any(np.prod(shape) > MOST_VALUES for shape in shapes) or results[0].dtype not in _EXACT:
		return None
	op = call.node.op_type
	dtype = results[0].dtype
	first = arrays[0]
	settled = all(isinstance(n, int) for array in arrays[1:] for n in array.flat)
	if op in _ELEMENTWISE or op in ("Cast", "CastLike"):
		arrays = arrays if op in _ELEMENTWISE else arrays[:1]
		parts = [np.frompyfunc(lambda *numbers: _element(call, dtype, numbers), len(arrays), 1)(*arrays)]
	elif op in _RESHAPING:
		parts = [first]
	elif op == "Concat":
		parts = [np.concatenate(arrays, call.axis())]
	elif op == "Expand":
		parts = [np.broadcast_to(first, shapes[0])]
	elif op == "Transpose":
		parts = [first.transpose(call.attribute("perm"))]
	elif op == "Split":
		parts = np.split(first, np.cumsum([shape[call.axis()] for shape in shapes[:-1]], dtype=int), call.axis())
	elif op == "Gather" and settled:
		parts = [first.take(arrays[1].astype(int), call.axis())]
	elif op == "Slice" and settled and len(arrays) > 2:
		steps = arrays[-1] if call.get(4) else [1] * len(arrays[1])
		axes = call.axes(3, first.ndim) or range(len(steps))
		cuts = dict(zip(axes, map(slice, arrays[1], arrays[2], steps)))
		parts = [first[tuple(cuts.get(axis, slice(None)) for axis in range(first.ndim))]]
	elif op in _REDUCTIONS and first.size and np.prod(shapes[0]) == 1 and dtype.is_integer():
		parts = [reduce(_ELEMENTWISE[_REDUCTIONS[op]], first.flat)]
	else:
		return None
	return [of_values(np.array(part, object).reshape(shape), dtype) for part, shape in zip(parts, shapes)]


def _element(call: Call, dtype: ir.DataType, numbers: tuple[Size, ...]) -> Size:
	"""Floats are followed only while they hold integers, on which their arithmetic is exact."""
	op = call.node.op_type
	floats = dtype.is_floating_point()
	limits = (0, 1) if dtype == ir.DataType.BOOL else sizes.UNBOUNDED
	opaque = sizes.unknown((op, dtype, call.attribute("fmod")), limits, numbers, whole=not floats)
	if op != "Where" and not all(map(sizes.is_whole, numbers)):
		return opaque
	if op not in _ELEMENTWISE:
		return 1 - _equal(numbers[0], 0) if dtype == ir.DataType.BOOL else numbers[0]
	if op == "Div" and floats:
		exact = sizes.quotient(*numbers)
		return opaque if exact is None else exact
	if op == "Mod" and call.attribute("fmod") and not all(at_least(number, 0) for number in numbers):
		return opaque
	return _ELEMENTWISE[op](*numbers)
