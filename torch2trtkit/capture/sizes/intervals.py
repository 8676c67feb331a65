"""Decides the parts of a condition that are the same all over a box of sizes, without visiting its points."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy

from .formulas import OPERATIONS, Formula, all_of, any_of, apply, evaluate, negation, number

Box = Mapping[str, Any]
"""The sizes of each axis: a range or an array, in rising or falling order."""
_Interval = tuple[float, float]
_UNKNOWN = (-math.inf, math.inf)
_COMPARISONS = ("==", ">", ">=", "<", "<=")
_MONOTONIC = ("+", "max", "min", "floor", "ceil", "trunc", "round", "float", "float32")


def by_intervals(condition: Formula, box: Box) -> Formula:
	"""Replaces each comparison that the least and greatest values of its sides decide."""

	@cache
	def interval(part: Formula) -> _Interval:
		if part.op == "number":
			return part.value, part.value
		if part.op == "size":
			return _extremes([int(box[part.value][0]), int(box[part.value][-1])])
		return _interval(part.op, [interval(arg) for arg in part.args])

	def verdict(comparison: Formula) -> bool | None:
		left, right = map(interval, comparison.args)
		if comparison.op != "==":
			outcomes = {OPERATIONS[comparison.op](a, b) for a in left for b in right}
			return bool(outcomes.pop()) if len(outcomes) == 1 else None
		if left[1] < right[0] or right[1] < left[0]:
			return False
		return True if len({*left, *right}) == 1 else None

	return _decided(condition, verdict)


def _decided(condition: Formula, verdict: Callable[[Formula], bool | None]) -> Formula:
	if condition.op in ("and", "or"):
		return (all_of if condition.op == "and" else any_of)(_decided(arg, verdict) for arg in condition.args)
	if condition.op == "not":
		return negation(_decided(condition.args[0], verdict))
	outcome = verdict(condition) if condition.op in _COMPARISONS else None
	return condition if outcome is None else number(outcome)


def _interval(op: str, args: list[_Interval]) -> _Interval:
	"""Rounding is monotonic, so this holds for floats too."""
	if not all(abs(end) < 2**60 for arg in args for end in arg):
		return _UNKNOWN
	if op == "*":
		return reduce(lambda a, b: _extremes([x * y for x in a for y in b]), args)
	if op == "%" and args[1][0] > 0:
		(low, high), (least, most) = args
		if least == most and low // most == high // most:
			return low % most, high % most
		return 0, most
	is_division = op in ("/", "//") and args[1][0] * args[1][1] > 0
	if op in _MONOTONIC or is_division or (op == "sqrt" and args[0][0] >= 0):
		return _extremes([np.asarray(OPERATIONS[op](*corner)).item() for corner in itertools.product(*args)])
	if op == "**" and args[0][0] >= 0 and args[1] in ((2, 2), (3, 3), (4, 4)):
		return args[0][0] ** args[1][0], args[0][1] ** args[1][0]
	return _UNKNOWN


def _extremes(values: list[float]) -> _Interval:
	return min(values), max(values)


def by_algebra(condition: Formula, box: Box) -> Formula:
	"""Replaces each comparison of integers whose sides are polynomials that differ by a constant.

	Their variables come from the parts that depend on one axis. Parts whose values over the box are related share
	them, so that `h // 4 * (w // 4) * 16 == h * w` is seen to hold for multiples of 4.
	"""
	symbols: dict[Any, sympy.Symbol] = {}
	bases: dict[frozenset[str], list[tuple[np.ndarray, sympy.Symbol]]] = {}
	corner = {axis: int(sizes[0]) for axis, sizes in box.items()}

	def symbol(key: Any) -> sympy.Symbol:
		return symbols.setdefault(key, sympy.Dummy())

	@cache
	def polynomial(part: Formula) -> Any:
		if np.asarray(evaluate(part, corner)).dtype.kind != "i":
			return symbol(part)
		if part.op in ("+", "*") and len(part.sizes) > 1:
			return sympy.expand((sympy.Add if part.op == "+" else sympy.Mul)(*map(polynomial, part.args)))
		if part.op == "**" and part.args[1].op == "number" and len(part.sizes) > 1:
			return polynomial(apply("*", *[part.args[0]] * part.args[1].value))
		if len(part.sizes) <= 1:
			table = np.atleast_1d(evaluate(part, {axis: np.asarray(box[axis]) for axis in part.sizes}))
			return _combination(table, bases.setdefault(part.sizes, []))
		parts = tuple(map(polynomial, part.args))
		if part.op in ("//", "%") and parts[1] != 0:
			quotient, remainder = sympy.div(*parts)
			if remainder == 0 and all(factor.is_Integer for factor in quotient.as_coefficients_dict().values()):
				return quotient if part.op == "//" else sympy.Integer(0)
		return symbol((part.op, parts))

	def verdict(comparison: Formula) -> bool | None:
		difference = sympy.expand(polynomial(comparison.args[0]) - polynomial(comparison.args[1]))
		return bool(OPERATIONS[comparison.op](int(difference), 0)) if difference.is_Integer else None

	return _decided(condition, verdict)


def _combination(table: np.ndarray, basis: list[tuple[np.ndarray, sympy.Symbol]]) -> Any:
	"""Writes integers as a constant plus multiples of the tables in `basis`, which gains one if need be."""
	result = sympy.Integer(int(table[0]))
	rest = table - table[0]
	scale = sympy.Integer(1)  # of `rest`, in the table
	for known, name in basis:
		pivot = np.where(known == 0, 2**62, np.abs(known)).argmin()
		factor = sympy.Rational(int(rest[pivot]), int(known[pivot]))
		if int(np.abs(rest).max()) * int(np.abs(known).max()) < 2**60:
			result += scale * factor * name
			rest = rest * factor.q - known * factor.p
			scale /= factor.q
	if step := int(np.gcd.reduce(rest)):
		basis.append((rest // step, sympy.Dummy()))
		result += scale * step * basis[-1][1]
	return result
