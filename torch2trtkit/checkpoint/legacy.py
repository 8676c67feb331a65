"""Converts, without loss, what torch 1.4 cannot load, and refuses the rest."""

import copy
from collections import Counter, OrderedDict, defaultdict
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.torch_version import TorchVersion

from ..errors import ExportError
from .walk import STORAGES, walk

_OLD_DTYPES = {
	getattr(torch, name)
	for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
}
_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}
_EVERYWHERE = (Counter, OrderedDict, defaultdict, torch.Size, torch.dtype, torch.device)
_SHOWN = 20


class _Unloadable(Exception):
	"""Says what the value is."""


def for_old_torch(checkpoint: Any) -> tuple[Any, list[str]]:
	"""Returns a copy of a checkpoint that an old torch can read, and notes on what was changed.

	The copy shares the tensors that need no change.
	"""
	replacements: dict[int, Any] = {}
	tied: dict[Any, torch.Tensor] = {}
	changes: dict[str, list[str]] = defaultdict(list)
	refusals = []
	classes = set()
	visited = list(walk(checkpoint))  # held, so that the ids stay valid
	for key, value in visited:
		try:
			new = _converted(value, tied)
		except _Unloadable as error:
			refusals.append(f"{key} is {error}")
			continue
		if new is not value:
			changes[f"{_kind(value)} became {_kind(new)}"].append(key)
		elif not isinstance(value, torch.Tensor):
			if type(value).__module__ != "builtins" and type(value) not in _EVERYWHERE:
				classes.add(f"{type(value).__module__}.{type(value).__qualname__}")
			continue
		replacements[id(value)] = new
	if refusals:
		more = f"and {len(refusals) - _SHOWN} more" if refusals[_SHOWN:] else None
		raise ExportError(
			"the checkpoint holds values that torch 1.4 cannot load, and that cannot be converted without loss.",
			*refusals[:_SHOWN],
			more,
			remedy="Remove or convert these, and save the checkpoint again.",
		)
	notes = [
		f"{change}: {keys[0]}" + (f" and {len(keys) - 1} more" if keys[1:] else "") for change, keys in changes.items()
	]
	if classes:
		notes.append(f"the machine that loads it must have these classes: {', '.join(sorted(classes))}")
	return copy.deepcopy(checkpoint, replacements) if changes else checkpoint, notes


def _converted(value: Any, tied: dict[Any, torch.Tensor]) -> Any:
	if isinstance(value, torch.Tensor):
		return _tensor(value, tied)
	if isinstance(value, TorchVersion):
		return str(value)
	if isinstance(value, np.generic) and value.dtype.kind in "biufcSU" and not isinstance(value.item(), np.generic):
		return value.item()
	if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
		return _tensor(torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C")), {})
	if type(value).__module__.partition(".")[0] == "numpy" and not isinstance(value, np.dtype):
		raise _Unloadable(f"a {_kind(value)}")
	if isinstance(value, torch.dtype) and value not in _OLD_DTYPES:
		raise _Unloadable(f"the dtype {value}")
	if isinstance(value, torch.device) and value.type not in ("cpu", "cuda"):
		raise _Unloadable(f"the device {value}")
	if isinstance(value, (*STORAGES, torch.layout, torch.memory_format, torch.Generator)):
		raise _Unloadable(f"a torch.{type(value).__name__}")
	return value


def _tensor(tensor: torch.Tensor, tied: dict[Any, torch.Tensor]) -> torch.Tensor:
	if type(tensor) not in (torch.Tensor, nn.Parameter):
		raise _Unloadable(f"a tensor of the subclass {type(tensor).__name__}")
	if vars(tensor):
		raise _Unloadable(f"a tensor with attributes of its own ({', '.join(vars(tensor))})")
	if tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
		raise _Unloadable(f"a {'meta' if tensor.is_meta else 'nested' if tensor.is_nested else 'sparse'} tensor")
	if tensor.dtype in _OLD_DTYPES and not tensor.is_neg():
		return tensor
	dtype = torch.float32 if "float8" in str(tensor.dtype) else _WIDER.get(tensor.dtype, tensor.dtype)
	if dtype not in _OLD_DTYPES:
		raise _Unloadable(f"a {_kind(tensor)}")
	place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
	if place not in tied:
		tied[place] = tensor.detach().resolve_neg().to(dtype)
	if tensor.dtype == torch.uint64 and (tied[place] < 0).any():
		raise _Unloadable("a uint64 tensor with values that int64 cannot hold")
	if isinstance(tensor, nn.Parameter):
		return nn.Parameter(tied[place], tensor.requires_grad)
	return tied[place].detach().requires_grad_(tensor.requires_grad)


def _kind(value: Any) -> str:
	if isinstance(value, torch.Tensor):
		return f"{'negated view of a ' * value.is_neg()}{str(value.dtype).removeprefix('torch.')} tensor"
	if isinstance(value, np.ndarray):
		return f"NumPy {value.dtype.name} array"
	return f"{'NumPy ' * type(value).__module__.startswith('numpy')}{type(value).__name__}"
