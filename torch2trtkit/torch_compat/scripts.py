"""The insides of a TorchScript module: its attributes and its methods."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from .script_graphs import Block, read_block


class Script:
	"""One module of a TorchScript model."""

	def __init__(self, module: Any) -> None:
		self._module = module._c if isinstance(module, torch.jit.ScriptModule) else module
		self._bodies: dict[str, Block] = {}
		self.key = hash(self._module)
		"""The same for each path that leads to this module."""
		self.name: str = self._module._type().name()
		self.methods: list[str] = self._module._method_names()

	@property
	def has_hooks(self) -> bool:
		"""Whether hooks were compiled with it. Its parent's graph calls them, but its own does not."""
		return bool(self._module._get_forward_hooks() or self._module._get_forward_pre_hooks())

	def contents(self) -> tuple[dict[str, Script], dict[str, Any], dict[str, Any], dict[str, Any]]:
		"""Returns its children, parameters, buffers and other attributes, each by name."""
		listed: Any = torch._C._jit_debug_module_iterators(self._module)  # type: ignore[attr-defined]
		children = {name: Script(child) for name, child in listed["named_children"]}
		parameters = dict(listed["named_parameters"])
		buffers = dict(listed["named_buffers"])
		known = {*children, *parameters, *buffers}
		return children, parameters, buffers, {k: v for k, v in listed["named_attributes"] if k not in known}

	def body(self, method: str) -> Block:
		"""Returns the instructions of a method."""
		if method not in self._bodies:
			self._bodies[method] = read_block(self._module._get_method(method).graph)
		return self._bodies[method]

	def signature(self, method: str) -> inspect.Signature:
		"""Returns the parameters of a method, without `self`."""
		kind = inspect.Parameter
		parameters = [
			kind(
				argument.name.replace(".", "_"),
				kind.KEYWORD_ONLY if argument.kwarg_only else kind.POSITIONAL_OR_KEYWORD,
				default=argument.default_value if argument.has_default_value() else kind.empty,
			)
			for argument in self._module._get_method(method).schema.arguments[1:]
		]
		return inspect.Signature(parameters)

	def run(self, method: str, *args: Any) -> Any:
		"""Has TorchScript run a method as it is written, with no fusions."""
		with torch.jit.optimized_execution(False):
			return self._module._get_method(method)(*args)

	@contextmanager
	def holding(self, values: Mapping[str, Any]) -> Iterator[None]:
		"""Gives attributes other values for the length of the block."""
		own = {name: self.get(name) for name in values}
		try:
			for name, value in values.items():
				self._module.setattr(name, value)
			yield
		finally:
			for name, value in own.items():
				self._module.setattr(name, value)

	def get(self, name: str) -> Any:
		"""Returns the value of an attribute."""
		return self._module.getattr(name)
