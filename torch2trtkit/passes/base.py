"""Makes onnx-ir passes of the functions that rewrite a graph."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec

import onnx_ir as ir
from onnx_ir.passes import InPlacePass, PassBase, PassResult, Sequential

_Arguments = ParamSpec("_Arguments")


class Rewrite(InPlacePass):
	"""Calls `function(model, *args)`, which changes the model in place or raises.

	The model counts as modified if its nodes, their inputs or attributes, or its initializers changed. A new name,
	type or shape alone does not count.
	"""

	def __init__(
		self,
		function: Callable[Concatenate[ir.Model, _Arguments], object],
		*args: _Arguments.args,
		**kwargs: _Arguments.kwargs,
	) -> None:
		self.name = function.__name__
		self._run = lambda model: function(model, *args, **kwargs)

	def __repr__(self) -> str:
		return f"Rewrite({self.name})"

	def call(self, model: ir.Model) -> PassResult:
		"""Runs the function, and finds out whether it modified the model."""
		before = _structure(model)
		self._run(model)
		return PassResult(model, _structure(model) != before)


class IfModified(InPlacePass):
	"""Runs the pass `first`, and the pass `then` only if `first` modified the model."""

	def __init__(self, first: PassBase, then: PassBase) -> None:
		self._first = first
		self._then = then

	def call(self, model: ir.Model) -> PassResult:
		"""Runs the first pass, and the second if it is due."""
		if modified := self._first(model).modified:
			self._then(model)
		return PassResult(model, modified)


class When(InPlacePass):
	"""Runs `passes` only if `condition` holds of the model as the earlier passes left it."""

	def __init__(self, condition: Callable[[ir.Model], bool], *passes: PassBase) -> None:
		self._condition = condition
		self._passes = Sequential(*passes)

	def call(self, model: ir.Model) -> PassResult:
		"""Tests the condition, and runs the passes if it holds."""
		return self._passes(model) if self._condition(model) else PassResult(model, False)


def _structure(model: ir.Model) -> list[object]:
	"""Lists the parts of the model. Tensors compare by identity, so no weights are read."""
	nodes = [(node, node.op_type, tuple(node.inputs), *node.attributes.values()) for node in model.graph.all_nodes()]
	weights = [(value, value.const_value) for value in model.graph.initializers.values()]
	return [nodes, weights, list(model.graph.outputs), dict(model.opset_imports)]
