"""Reads torch's symbolic sizes, and the shape environment that holds their ranges and guards."""

from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import _check as assume
from torch._refs import tensor as tensor_of_sizes
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import (
	GuardOnDataDependentSymNode,
	free_unbacked_symbols,
	statically_known_true,
)
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = ["GuardOnDataDependentSymNode", "assume", "free_unbacked_symbols", "statically_known_true", "tensor_of_sizes"]


def expression_of(size: Any) -> Any:
	"""Returns a size as a sympy expression, in which guards may have replaced symbols by numbers or by each other."""
	return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def original_expression(size: Any) -> Any:
	"""Returns a size as a sympy expression in the symbols that it was made with, whatever guards have said since."""
	return sympy.Integer(size) if isinstance(size, int) else size.node._expr


def traced_value(size: torch.SymInt) -> Any:
	"""Returns a size's value in this trace, without a guard. It is None if the size depends on the data."""
	return size.node.hint


def trace_id(size: torch.SymInt) -> int:
	"""Returns a number that the sizes of one trace share. Another trace uses the same symbols for other sizes."""
	return id(size.node.shape_env)


def python_code(expression: sympy.Basic) -> str:
	"""Writes an expression as Python, which may call functions of `math` and `torch`."""
	return PythonPrinter().doprint(expression)


def fake_inputs(program: ExportedProgram) -> list[torch.Tensor]:
	"""Returns the fake tensors that a program was traced on, without its weights."""
	return [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]


class ShapeEnvironment:
	"""What torch knows about the symbols of the trace that the fake tensor `fake` belongs to."""

	def __init__(self, fake: Any) -> None:
		self._own = fake.fake_mode.shape_env

	@property
	def evaluator(self) -> Callable[..., Any]:
		"""The function by which torch turns an expression into a Python value, adding a guard for that.

		It takes the expression, its traced value, and options. One that is set here is called with no frame between.
		"""
		return self._own.evaluate_expr

	@evaluator.setter
	def evaluator(self, function: Callable[..., Any]) -> None:
		self._own.evaluate_expr = function

	def guard_count(self) -> int:
		"""Returns the number of guards so far."""
		return len(self._own.guards)

	def guards(self, start: int = 0) -> list[sympy.Basic]:
		"""Returns the conditions that the trace has relied on, in order, from number `start` on."""
		return [guard.expr for guard in self._own.guards[start:]]

	def runtime_asserts(self) -> list[sympy.Basic]:
		"""Returns the conditions that the trace has assumed, and leaves the program to check when it runs."""
		return [check.expr for checks in self._own.deferred_runtime_asserts.values() for check in checks]

	def suppresses_guards(self) -> bool:
		"""Returns whether torch records no guards for the moment."""
		return self._own._suppress_guards_tls()

	def has_replaced(self, expression: sympy.Basic) -> bool:
		"""Returns whether a guard has put something else in place of one of an expression's symbols."""
		return not expression.free_symbols.isdisjoint(self._own.replacements)

	def replaced(self, expression: sympy.Basic) -> Any:
		"""Returns an expression with the replacements that guards have made."""
		return self._own.replace(expression)

	def bounds(self, expression: Any, known: Mapping[Any, tuple[int, int]]) -> tuple[Any, Any]:
		"""Returns an expression's lower and upper bound. Symbols that are not `known` have torch's ranges."""
		ranges = {
			symbol: ValueRanges(*known[symbol]) if symbol in known else self._own.var_to_range[symbol]
			for symbol in expression.free_symbols
		}
		found = bound_sympy(expression, ranges)
		return found.lower, found.upper
