"""Hooks into `torch.onnx.export`, which has no public way to change its decompositions or to go on after an error."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.onnx._internal.exporter import _core, _decomp, _errors, _registration

Decompositions = dict[Any, Callable[..., Any]]
OnFailure = Callable[[torch.fx.Node, Exception, dict[str, Any], ir.Graph], Any]
"""Takes a node, its error, the ONNX values so far by their nodes' names, and the graph. Returns the node's values."""

_read_registry = cache(_registration.ONNXRegistry.from_torchlib)
_read_decompositions = lru_cache(maxsize=4)(_decomp.create_onnx_friendly_decomposition_table)


def registry_cached() -> AbstractContextManager[Any]:
	"""Makes the exporter reuse its table of translations. Reading it takes longer than exporting a small model."""

	def registry(opset_version: int) -> Any:
		own = copy.copy(_read_registry(opset_version))
		own.functions = {target: list(functions) for target, functions in own.functions.items()}
		return own

	return mock.patch.object(_registration.ONNXRegistry, "from_torchlib", staticmethod(registry))


def decompositions_extended(extend: Callable[[Decompositions], Decompositions]) -> AbstractContextManager[Any]:
	"""Makes the exporter decompose by the table that `extend` makes of its own, which is cached and must not change."""

	def table(translated: Any) -> Decompositions:
		return extend(_read_decompositions(frozenset(translated)))

	return mock.patch.object(_decomp, "create_onnx_friendly_decomposition_table", table)


def failures_handled(on_failure: OnFailure) -> AbstractContextManager[Any]:
	"""Makes the exporter go on past a node that it cannot translate, with the values that `on_failure` gives for it."""
	lower = _core._handle_call_function_node_with_lowering

	def lower_or_skip(model: ir.Model, node: torch.fx.Node, values: dict[str, Any], **options: Any) -> None:
		try:
			lower(model, node, values, **options)
		except Exception as error:
			values[node.name] = on_failure(node, error, values, options["graph_like"])

	return mock.patch.object(_core, "_handle_call_function_node_with_lowering", lower_or_skip)


def is_missing_translation(error: Exception) -> bool:
	"""Returns whether the exporter found no translation for a node, rather than one that failed."""
	return isinstance(error, _errors.DispatchError)


def copy_shape_and_type(value: ir.Value, traced: Any) -> None:
	"""Gives an ONNX value the shape and type of a traced one. A complex tensor becomes pairs of floats."""
	_core._set_shape_type(value, traced, complex_to_float=True)
