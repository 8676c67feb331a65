"""Finds the global and enclosing variables in which a model can keep something between calls."""

import dis
import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import Tensor, nn

from ...provenance import source
from .. import attributes
from ..attributes import Path

_Scope = dict[str, Any] | CellType
_CONTAINERS = (list, dict, set, deque)


class Variables:
	"""The variables that a model's functions assign, and the containers that they read, as attributes."""

	def __init__(self, model: nn.Module) -> None:
		pending = [value for holder in attributes.holders(model) for value in vars(holder).values()]
		seen: set[FunctionType] = set()
		self._scopes: dict[str, _Scope] = {}
		while pending:
			function = pending.pop()
			if not inspect.isfunction(function) or function in seen:
				continue
			seen.add(function)
			pending.append(inspect.unwrap(function))
			for name, scope, is_assigned in _variables_of(function):
				pending.append(value := _value(name, scope))
				if is_assigned or type(value) in _CONTAINERS:
					self._scopes[name] = scope

	def values(self) -> dict[Path, Any]:
		"""Returns each variable's value, and those in its container but for tensors, which `Dataflow` follows."""
		found: dict[Path, Any] = {}
		for name, scope in self._scopes.items():
			found[Variables, name] = value = _value(name, scope)
			if type(value) in _CONTAINERS:
				items = (attributes.items(value) or {}).items()
				found |= {(Variables, name, key): item for key, item in items if not isinstance(item, Tensor)}
		return found


def _value(name: str, scope: _Scope) -> Any:
	with suppress(KeyError, ValueError):
		return scope[name] if isinstance(scope, dict) else scope.cell_contents
	return None


def _variables_of(function: FunctionType) -> Iterator[tuple[str, _Scope, bool]]:
	if source.is_model_code(function.__code__.co_filename):
		cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
		for opname, name in _accesses(function.__code__):
			if opname.endswith("GLOBAL") or name in cells:
				yield name, function.__globals__ if opname.endswith("GLOBAL") else cells[name], "STORE" in opname


@lru_cache(maxsize=4096)
def _accesses(code: CodeType) -> set[tuple[str, str]]:
	"""The instructions on outer variables, but for those that fetch a list only to add to it, as for a log."""
	return {
		(step.opname, step.argval)
		for step, after in pairwise(dis.get_instructions(code))
		if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "STORE_GLOBAL", "STORE_DEREF")
		and not (step.opname.startswith("LOAD") and after.argval in ("append", "extend"))
	}
