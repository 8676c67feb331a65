"""Lists, replaces and restores the values that a model keeps in its attributes, however they are nested."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import ismemberdescriptor
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..torch_compat.modules import TENSOR_TABLES

Path = tuple[Any, ...]
"""A module or another holder, then the keys that lead from it to a value."""

_DEPTH = 5
"""Containers are followed this far from a module. Beyond that lie trainers, data sets and the like."""
_LARGEST_ARRAY = 2**24
"""The bytes up to which a NumPy array is copied, to see and undo a change."""
_TORCHS_OWN = frozenset(vars(nn.Module())) - {*TENSOR_TABLES}


def _is_library_class(cls: type) -> bool:
	package = str(cls.__module__).partition(".")[0]
	return package in ("torch", "numpy", "builtins") or package in sys.stdlib_module_names


def _is_data(name: str, value: Any) -> bool:
	return not (name.startswith("__") or callable(value) or hasattr(value, "__get__"))


def items(value: Any) -> dict[Any, Any] | None:
	"""Returns the contents of a container, a module or a plain object by key. None for anything else."""
	if isinstance(value, dict):
		return dict(value)
	if isinstance(value, list | tuple | deque):
		return dict(enumerate(value))
	if isinstance(value, nn.Module):
		return {name: item for name, item in vars(value).items() if name not in _TORCHS_OWN}
	if isinstance(value, type):
		return {name: item for name, item in vars(value).items() if _is_data(name, item)}
	if isinstance(value, torch.Tensor) or (_is_library_class(type(value)) and type(value) is not SimpleNamespace):
		return None
	slots = [name for cls in type(value).__mro__ for name, member in vars(cls).items() if ismemberdescriptor(member)]
	filled = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
	return {**getattr(value, "__dict__", {}), **filled}


def holders(model: nn.Module) -> dict[Any, str]:
	"""Returns the model's modules and their classes, each with the name that messages give it."""
	named: dict[Any, str] = {module: path for path, module in model.named_modules()}
	for cls in dict.fromkeys(cls for module in list(named) for cls in type(module).__mro__):
		if not _is_library_class(cls):
			named[cls] = cls.__name__
	return named


def walk(roots: Any, depth: int = _DEPTH) -> dict[Path, Any]:
	"""Returns every value below `roots`, containers too.

	A mutable container that several hold is listed under the first.
	"""
	found: dict[Path, Any] = {}
	seen = {id(root) for root in roots}

	def visit(path: Path, holder: Any) -> None:
		for key, value in (items(holder) or {}).items():
			found[(*path, key)] = value
			if len(path) < depth and id(value) not in seen and not isinstance(value, type | str | int | float):
				if not isinstance(value, tuple):
					seen.add(id(value))
				visit((*path, key), value)

	for root in roots:
		visit((root,), root)
	return found


def name_of(path: Path, names: Mapping[Any, str]) -> str:
	"""Returns the name that `state_dict` would give a path."""
	keys = [names[path[0]], *(str(key) for key in path[1:] if key not in TENSOR_TABLES)]
	return ".".join(filter(None, keys))


def get(path: Path) -> Any:
	"""Returns the value at `path`, or None if there is none."""
	value = path[0]
	for key in path[1:]:
		value = (items(value) or {}).get(key)
	return value


def put(path: Path, value: Any) -> None:
	"""Stores `value` at `path`. A tuple on the way is replaced by a new one."""
	holder = get(path[:-1])
	key = path[-1]
	if isinstance(holder, tuple):
		changed = [value if index == key else item for index, item in enumerate(holder)]
		put(path[:-1], getattr(type(holder), "_make", type(holder))(changed))
	elif isinstance(holder, dict | list | deque):
		holder[key] = value
	elif isinstance(holder, type):
		setattr(holder, key, value)
	else:
		object.__setattr__(holder, key, value)


def replace_tensors(model: nn.Module, make: Callable[[torch.Tensor], torch.Tensor]) -> None:
	"""Replaces each tensor of the model by `make(tensor)`. A tensor that several hold is still shared."""
	made: dict[int, torch.Tensor] = {}
	for path, value in walk(holders(model)).items():
		if isinstance(value, torch.Tensor):
			if id(value) not in made:
				made[id(value)] = make(value)
			if made[id(value)] is not value:
				put(path, made[id(value)])


def protect(model: nn.Module, tensors: Iterable[torch.Tensor]) -> None:
	"""Gives the model copies in the place of these tensors of its own."""
	if ids := set(map(id, tensors)):
		replace_tensors(model, lambda tensor: duplicate(tensor) if id(tensor) in ids else tensor)


def duplicate(tensor: torch.Tensor, device: torch.device | str | None = None) -> torch.Tensor:
	"""Returns a copy with its own memory, which is a parameter if `tensor` is one."""
	copied = tensor.detach().to(device or tensor.device, copy=True)
	return nn.Parameter(copied, requires_grad=False) if isinstance(tensor, nn.Parameter) else copied


def is_small_array(value: Any) -> bool:
	"""Returns whether `value` is a NumPy array whose changes are looked for."""
	return isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_ARRAY and value.flags.writeable


@contextmanager
def restored(model: nn.Module) -> Iterator[None]:
	"""Restores every attribute of the model when the block ends. Writes into tensors are not undone."""
	roots = holders(model)
	modules = [root for root in roots if isinstance(root, nn.Module)]
	tables = [table for module in modules for table in (vars(module), *map(vars(module).get, _TORCHS_OWN))]
	others = [value for value in walk(roots).values() if not isinstance(value, type)]
	values = {id(value): value for value in (*tables, *roots, *others)}.values()
	saved = [(value, copy.copy(value)) for value in values if isinstance(value, set) or is_small_array(value)]
	saved += [(value, held) for value in values if not isinstance(value, tuple) and (held := items(value)) is not None]
	try:
		yield
	finally:
		for holder, held in saved:
			_restore(holder, held)


def _restore(holder: Any, held: Any) -> None:
	if isinstance(holder, np.ndarray):
		holder[...] = held
		return
	if isinstance(holder, set):
		holder.intersection_update(held)
		holder.update(held)
		return
	now = items(holder) or {}
	if len(now) == len(held) and all(a is b for pairs in zip(now.items(), held.items()) for a, b in zip(*pairs)):
		return
	if isinstance(holder, list | deque):
		if len(now) != len(held) or any(now[key] is not value for key, value in held.items()):
			holder.clear()
			holder.extend(held.values())
	elif isinstance(holder, dict):
		holder.clear()
		for key, value in held.items():
			holder[key] = value
	else:
		for key in now.keys() - held.keys():
			with suppress(AttributeError):
				(delattr if isinstance(holder, type) else object.__delattr__)(holder, key)
		for key, value in held.items():
			if key not in now or now[key] is not value:
				put((holder, key), value)
