"""Arithmetic and logic on input sizes, as plain trees that NumPy evaluates at many sizes at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import sympy


class Undecided(Exception):
	"""A condition could be neither proven nor refuted."""


@dataclass(frozen=True)
class Formula:
	"""An operation on other formulas, a "number", or a "size" whose `value` says which."""

	op: str
	args: tuple[Formula, ...] = ()
	value: Any = None

	@cached_property
	def sizes(self) -> frozenset[Any]:
		"""Returns the sizes that it depends on."""
		return frozenset([self.value]) if self.op == "size" else frozenset().union(*(arg.sizes for arg in self.args))

	@cached_property
	def _hash(self) -> int:
		return hash((self.op, self.args, self.value))

	def __hash__(self) -> int:
		return self._hash


def number(value: float) -> Formula:
	"""Returns a constant. Truth values count as numbers."""
	return Formula("number", value=value)


def size(name: Hashable) -> Formula:
	"""Returns the variable for a size."""
	return Formula("size", value=name)


def apply(op: str, *args: Formula | float) -> Formula:
	"""Returns the formula that applies `op`, a key of `OPERATIONS`, to the operands."""
	return Formula(op, tuple(arg if isinstance(arg, Formula) else number(arg) for arg in args))


TRUE = number(True)
FALSE = number(False)


def negation(condition: Formula) -> Formula:
	"""Returns the opposite condition."""
	if condition.op == "number":
		return number(not condition.value)
	if condition.op in ("and", "or"):
		return (any_of if condition.op == "and" else all_of)(map(negation, condition.args))
	return condition.args[0] if condition.op == "not" else apply("not", condition)


def all_of(conditions: Iterable[Formula]) -> Formula:
	"""Returns the conjunction, flat and without constants."""
	return _joined("and", conditions, TRUE, FALSE)


def any_of(conditions: Iterable[Formula]) -> Formula:
	"""Returns the disjunction, flat and without constants."""
	return _joined("or", conditions, FALSE, TRUE)


def conjuncts(condition: Formula) -> tuple[Formula, ...]:
	"""Returns the parts that must all hold."""
	return condition.args if condition.op == "and" else (condition,)


def _joined(op: str, conditions: Iterable[Formula], neutral: Formula, deciding: Formula) -> Formula:
	flat = (part for condition in conditions for part in (condition.args if condition.op == op else [condition]))
	parts = [part for part in dict.fromkeys(flat) if part != neutral]
	if deciding in parts:
		return deciding
	return apply(op, *parts) if len(parts) > 1 else next(iter(parts), neutral)


def renamed(formula: Formula, names: Mapping[Any, Any]) -> Formula:
	"""Returns the formula with other names, or with formulas, for its sizes."""
	if formula.op == "size":
		return new if isinstance(new := names[formula.value], Formula) else size(new)
	return apply(formula.op, *(renamed(arg, names) for arg in formula.args)) if formula.sizes else formula


_FROM_SYMPY = {
	"Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "IntTrueDiv": "/",
	"FloatTrueDiv": "/", "Pow": "**", "PowByNatural": "**", "FloatPow": "**", "Max": "max", "Min": "min", "Abs": "abs",
	"FloorToInt": "floor", "CeilToInt": "ceil", "ceiling": "ceil", "TruncToInt": "trunc", "TruncToFloat": "trunc",
	"RoundToInt": "round", "ToFloat": "float", "Equality": "==", "GreaterThan": ">=", "StrictGreaterThan": ">",
	"LessThan": "<=", "StrictLessThan": "<", "Not": "not", "And": "and", "Or": "or", "Where": "where",
}  # fmt: skip


def from_sympy(expression: Any, names: Mapping[sympy.Symbol, Any]) -> Formula:
	"""Converts one of torch's expressions. `names` gives a symbol another name, or a formula."""
	expression = sympy.sympify(expression)
	if expression.is_Symbol:
		known = names.get(expression, expression.name)
		return known if isinstance(known, Formula) else size(known)
	if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
		return number(bool(expression))
	if expression.is_Number:
		return number(int(expression) if expression.is_Integer else float(expression))
	kind = type(expression).__name__
	if kind == "Piecewise":
		*cases, (last, _) = ([from_sympy(part, names) for part in pair] for pair in expression.args)
		return reduce(lambda rest, case: apply("where", case[1], case[0], rest), reversed(cases), last)
	args = [from_sympy(arg, names) for arg in expression.args]
	if kind == "Unequality":
		return negation(apply("==", *args))
	return args[0] if kind == "Identity" else apply(_FROM_SYMPY.get(kind, kind.partition("Fn_")[2] or kind), *args)


def _product(first: Any, second: Any) -> Any:
	_require_int64(float(np.max(np.abs(first))) * float(np.max(np.abs(second))), first, second)
	return first * second


def _power(base: Any, exponent: Any) -> Any:
	result = np.float_power(base, exponent)
	if np.result_type(base, exponent).kind == "f" or np.min(exponent) < 0:
		return result
	_require_int64(np.max(np.abs(result)), base, exponent)
	return np.power(base, exponent)


def _require_int64(largest: float, *operands: Any) -> None:
	if largest >= 2**60 and np.result_type(*operands).kind != "f":
		raise Undecided


def _whole(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
	return lambda value: np.asarray(rounding(value)).astype(np.int64)


def _folded(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
	return lambda *values: reduce(operation, values)


OPERATIONS: dict[str, Callable[..., Any]] = {
	"+": _folded(operator.add),
	"*": _folded(_product),
	"//": np.floor_divide,
	"%": np.mod,
	"/": np.true_divide,
	"**": _power,
	"max": _folded(np.maximum),
	"min": _folded(np.minimum),
	"abs": np.abs,
	"sqrt": np.sqrt,
	"floor": _whole(np.floor),
	"ceil": _whole(np.ceil),
	"trunc": _whole(np.trunc),
	"round": _whole(np.rint),
	"float": lambda value: np.asarray(value, np.float64),
	"float32": lambda value: np.asarray(value, np.float32).astype(np.float64),
	"==": operator.eq,
	">": operator.gt,
	">=": operator.ge,
	"<": operator.lt,
	"<=": operator.le,
	"not": np.logical_not,
	"and": _folded(np.logical_and),
	"or": _folded(np.logical_or),
	"where": np.where,
	"bitwise_and": np.bitwise_and,
	"bitwise_or": np.bitwise_or,
	"bitwise_xor": np.bitwise_xor,
	# NumPy's own may differ from Python's in the last bit.
	**{name: np.vectorize(getattr(math, name)) for name in ("cos", "exp", "log", "log2", "sin", "tan", "tanh")},
}


def evaluate(formula: Formula, sizes: Mapping[Any, Any]) -> Any:
	"""Returns the formula's value, as Python would compute it.

	`sizes` are numbers, or arrays that broadcast together.
	"""
	known: dict[Formula, Any] = {}

	def value(part: Formula) -> Any:
		if part.op == "number":
			return part.value
		if part not in known:
			known[part] = sizes[part.value] if part.op == "size" else OPERATIONS[part.op](*map(value, part.args))
		return known[part]

	try:
		with np.errstate(all="ignore"):
			return value(formula)
	except (KeyError, ArithmeticError, TypeError, ValueError) as error:  # an unknown operation, or outside its domain
		raise Undecided from error
