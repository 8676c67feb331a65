"""Visits everything that pickle would write of a checkpoint, with the key that leads to it."""

import copyreg
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

ROOT = "checkpoint"
SCALARS = (type(None), bool, int, float, complex, str, bytes, bytearray)
NAMED = (type, types.FunctionType, types.BuiltinFunctionType, torch.dtype, torch.device, torch.layout, torch.qscheme)
"""What pickle stores by name."""
STORAGES = (torch.UntypedStorage, torch.TypedStorage)
_DATA = (torch.Tensor, np.ndarray, np.generic, np.dtype, *STORAGES)


def children(value: Any) -> list[tuple[str, Any]]:
	"""Returns each part of `value`, and what it adds to the key."""
	if type(value) in SCALARS or isinstance(value, (*NAMED, *_DATA)):
		return []
	attributes = [(f".{name}", part) for name, part in getattr(value, "__dict__", {}).items()]
	if isinstance(value, dict):
		return [(f"[{key!r}]", part) for key, item in value.items() for part in (key, item)] + attributes
	if isinstance(value, (list, tuple)):
		return [(f"[{index}]", part) for index, part in enumerate(value)] + attributes
	if isinstance(value, (set, frozenset)):
		return [("", part) for part in sorted(value, key=repr)]
	reducer = copyreg.dispatch_table.get(type(value))
	recipe = reducer(value) if reducer else value.__reduce_ex__(2)
	if isinstance(recipe, str):
		return []
	_, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
	named = [(f".{name}", part) for name, part in state.items()] if type(state) is dict else [("", state)]
	return [("", arguments), *named, ("", list(items or ())), ("", list(pairs or ()))]


def walk(checkpoint: Any) -> Iterator[tuple[str, Any]]:
	"""Yields each object of a checkpoint once, with its key. A dict may be changed when it is yielded."""
	seen: dict[int, Any] = {}
	pending = [(ROOT, checkpoint)]
	while pending:
		key, value = pending.pop()
		if id(value) not in seen:
			seen[id(value)] = value  # held, so that no other object gets its id
			yield key, value
			pending += [(key + step, part) for step, part in reversed(children(value))]
