"""An nn.Module that stands for a TorchScript module, whose own attributes lie in C++."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from ...errors import ExportError
from ...provenance import source
from ...torch_compat.modules import TENSOR_TABLES, child_table
from ...torch_compat.script_graphs import Block
from ...torch_compat.scripts import Script
from .frames import lines_of_script
from .interpreter import Interpreter
from .numbers import as_tensors
from .training import refuse_training

Made = dict[int, Any]
"""The mirrors and their parameters, by the identity of their originals. What those share, these share too."""
_INNER = object()
"""The first argument of a call that the interpreter makes, in which sizes need not become tensors."""


class Mirror(nn.Module):
	"""Has the children, attributes and methods of a TorchScript module.

	A call lends the mirror's attributes to the module, has TorchScript run it, and gives the module its own back.
	"""

	def __init__(self, script: Script, made: Made, path: str) -> None:
		super().__init__()
		made[script.key] = self
		children, parameters, buffers, others = script.contents()
		for name, tensor in parameters.items():  # a loaded module has plain tensors
			parameters[name] = made.setdefault(id(tensor), nn.Parameter(tensor.detach(), requires_grad=False))
		for table, found in zip(TENSOR_TABLES, (parameters, buffers)):
			vars(self)[table].update(found)
		vars(self).update(others)
		names = (*parameters, *buffers, *others)
		# Inside functions, these stay hidden from whatever looks through a model's attributes.
		self._original = lambda: (script, names)
		self._notes = lambda: None
		for name, child in children.items():
			child_table(self)[name] = made.get(child.key) or Mirror(child, made, f"{path}.{name}" if path else name)
		for name in script.methods:
			_refuse_training(script.body(name), name, path)
			if not name.startswith("__"):
				vars(self)[name] = method = partial(self._call, name)
				method.__signature__ = script.signature(name)  # type: ignore[attr-defined]

	def run_stepwise(self, notes: list[str]) -> None:
		"""Makes the methods run in the `Interpreter`, which adds to `notes`."""
		self._notes = lambda: notes  # type: ignore[assignment]

	def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
		script = self._original()[0]
		notes: Any = self._notes()
		if args and args[0] is _INNER:
			return Interpreter(name, _call_method, notes).call(script.body(name), [self, *args[1:]])
		if script.has_hooks and name == "forward":
			raise ExportError(
				f"the TorchScript module {script.name} has hooks, which torch2trtkit cannot follow.",
				source.running_line(),
				remedy="Export the nn.Module that it was made from.",
			)
		bound = script.signature(name).bind(*args, **kwargs)
		bound.apply_defaults()
		if notes is None:
			return self._run_original(name, [*bound.arguments.values()])
		return as_tensors(self._call(name, _INNER, *bound.arguments.values()))

	def _run_original(self, method: str, args: Sequence[Any]) -> Any:
		mirrors = [(module, *module._original()) for module in self.modules() if isinstance(module, Mirror)]
		with ExitStack() as stack:
			for module, script, names in mirrors:
				stack.enter_context(script.holding({name: getattr(module, name) for name in names}))
			result = self._original()[0].run(method, *args)
			for module, script, names in mirrors:
				for name in names:
					if (value := script.get(name)) is not getattr(module, name):
						setattr(module, name, value)
		return result


def mirror(module: torch.jit.ScriptModule, made: Made, path: str) -> Mirror:
	"""Returns the mirror of a module at `path` in the model."""
	script = Script(module)
	return made.get(script.key) or Mirror(script, made, path)


def _call_method(module: Mirror, name: str, args: Sequence[Any]) -> Any:
	"""A trace learns a module's path from its `__call__`."""
	return module(_INNER, *args) if name == "forward" else module._call(name, _INNER, *args)


def _refuse_training(body: Block, method: str, path: str) -> None:
	constants = {
		step.outputs[0]: step.attributes["value"] for step in body.instructions if step.kind == "prim::Constant"
	}
	for step in body.instructions:
		if step.schema is not None:
			given = {arg.name: constants.get(number, step) for arg, number in zip(step.schema.arguments, step.inputs)}
			refuse_training(step.kind.partition("::")[2], given, lines_of_script(step.source, method), path)
