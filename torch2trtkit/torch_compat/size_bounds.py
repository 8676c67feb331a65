"""Keeps torch from working out the bounds of one size again and again."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any
from unittest import mock

from torch.utils._sympy import interp, value_ranges


def bounds_remembered() -> AbstractContextManager[Any]:
	"""Makes torch bound each part of an expression once, for the same ranges of its symbols.

	With TensorFlow's "same" padding a size holds the one before it three times, so each stride triples torch's walk.
	"""
	known: dict[tuple[Any, ...], Any] = {}

	@cache
	def symbols(expression: Any) -> tuple[Any, ...]:
		inner = (symbol for part in expression.args for symbol in symbols(part))
		return (expression,) if expression.is_Symbol else tuple(dict.fromkeys(inner))

	def bound(analysis: Any, ranges: dict[Any, Any], expression: Any, **options: Any) -> Any:
		if not expression.args:
			return interp.sympy_interp(analysis, ranges, expression, **options)
		if (key := (analysis, expression, *map(ranges.get, symbols(expression)))) not in known:
			parts = [bound(analysis, ranges, part, **options) for part in expression.args]
			known[key] = interp._run_sympy_handler(analysis, parts, expression)
		return known[key]

	return mock.patch.object(value_ranges, "sympy_interp", bound)
