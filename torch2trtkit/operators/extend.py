"""A user's own operators: written in torch's, and optionally run by a TensorRT plugin."""

import inspect
import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor

from ..errors import ExportError
from ..torch_compat.operators import arguments_by_name, single_overload
from .rewrites.rules import Context, Rule

_rules: dict[Any, Rule] = {}

torch.library.define("torch2trtkit::plugin", "(Tensor[] inputs, Tensor[] results, str call) -> Tensor[]")
torch.library.register_fake("torch2trtkit::plugin", lambda _, results, call: [r.new_empty(r.shape) for r in results])


def register_translation(
	operator: Any, function: Callable[..., Any], *, plugin: str | None = None, version: str = "1", namespace: str = ""
) -> None:
	"""Makes every later export write `operator` as `function` does.

	Args:
		operator: One of `torch.ops`, or what `torch.library.custom_op` returned. It needs a fake implementation.
		function: Takes the operator's arguments, and gives its results from other torch operators, none in place.
		plugin: The name of a TensorRT plugin that engines run instead. The operator's tensors are its inputs, and the
			other arguments its fields. The ONNX file keeps `function`, so that it can be verified and loaded.
		version: The plugin's.
		namespace: The plugin's.
	"""
	if (overload := single_overload(operator)) is None:
		raise ExportError(
			f"{operator!r} is not one operator.",
			remedy="Pass the result of torch.library.custom_op, or an overload such as torch.ops.aten.add.Tensor.",
		)
	if not callable(function) or inspect.isclass(function):
		raise ExportError(f"the translation of {overload} is {function!r}, not a function.")
	if isinstance(plugin, str) and onnx.defs.has(plugin):  # no error: a TensorRT that lacks it does take the plugin
		warnings.warn(
			f"{plugin} is also an ONNX operator. A TensorRT that has that operator may build it in place of the "
			"plugin, so give the plugin another name.",
			stacklevel=2,
		)
	identity = {"name": plugin, "plugin_version": str(version), "plugin_namespace": namespace}
	_rules[overload] = partial(_translate, overload, function, identity)


def rules() -> dict[Any, Rule]:
	"""Returns the rule of each operator that the user has registered a translation for."""
	return dict(_rules)


def _translate(operator: Any, function: Any, plugin: dict[str, Any], _: Context, /, *args: Any, **kwargs: Any) -> Any:
	result = function(*args, **kwargs)
	if result is None:
		raise TypeError(f"the translation of {operator} returns nothing")
	if plugin["name"] is None:
		return result
	given = arguments_by_name(operator, args, kwargs)
	inputs = [value for value in given.values() if isinstance(value, Tensor)]
	fields = {name: value for name, value in given.items() if not (value is None or isinstance(value, Tensor))}
	try:
		call = json.dumps(plugin | {"fields": fields})
	except TypeError:
		raise TypeError(f"a plugin's fields are fixed numbers, strings or lists of them, unlike {fields}") from None
	results = torch.ops.torch2trtkit.plugin(inputs, [result] if isinstance(result, Tensor) else list(result), call)
	return results[0] if isinstance(result, Tensor) else tuple(results)
