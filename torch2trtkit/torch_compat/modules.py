"""The insides of `nn.Module`: its tables, what `torch.compile` leaves on it, and access to its attributes."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any
from unittest import mock

from torch import nn

TENSOR_TABLES = ("_parameters", "_buffers")
"""The attributes in which a module keeps its tensors by name."""


def child_table(module: nn.Module) -> dict[str, nn.Module | None]:
	"""Returns the module's own dict of children. Unlike `named_children` it has each name of a shared child."""
	return module._modules


def forward_hooks(module: nn.Module) -> list[Any]:
	"""Returns the module's own hooks that run after its `forward`."""
	return list(module._forward_hooks.values())


def has_hooks(module: nn.Module) -> bool:
	"""Returns whether a hook of its own runs before or after the module's `forward`."""
	return bool(module._forward_hooks or module._forward_pre_hooks)


def compiled_original(module: nn.Module) -> nn.Module | None:
	"""Returns the module that `torch.compile` has wrapped, or None if `module` is no such wrapper."""
	return module._modules.get("_orig_mod")


def undo_compile(module: nn.Module) -> None:
	"""Makes a module on which `Module.compile` was called run its Python again."""
	vars(module).pop("_compiled_call_impl", None)


def attributes_watched(
	on_read: Callable[[nn.Module, str, FrameType], None], on_assign: Callable[[nn.Module, str], None]
) -> AbstractContextManager[Any]:
	"""Reports each read of any module's plain attribute, with the frame that reads it, and each assignment."""
	assign = nn.Module.__setattr__

	def get(module: nn.Module, name: str) -> Any:
		value = object.__getattribute__(module, name)
		on_read(module, name, sys._getframe(1))
		return value

	def put(module: nn.Module, name: str, value: Any) -> None:
		on_assign(module, name)
		assign(module, name, value)

	return mock.patch.multiple(nn.Module, __getattribute__=get, __setattr__=put)
