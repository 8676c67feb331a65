"""Compares two checkpoints bit for bit."""

from typing import Any

import numpy as np
import torch

from .walk import NAMED, ROOT, SCALARS, STORAGES, children


def first_difference(expected: Any, actual: Any) -> str | None:
	"""Says where two checkpoints first differ, or returns None if they are the same bit for bit."""
	seen: dict[tuple[int, int], Any] = {}
	pending = [(ROOT, expected, actual)]
	while pending:
		key, first, second = pending.pop()
		if (id(first), id(second)) in seen:
			continue
		seen[id(first), id(second)] = first, second
		ours = children(first)
		theirs = children(second)
		if type(first) is not type(second) or len(ours) != len(theirs) or not _same(first, second):
			return f"{key} differs"
		if dict(ours).keys() != dict(theirs).keys() and not isinstance(first, dict):  # whose keys are children
			return f"{key} has other attributes"
		if not isinstance(first, (dict, list, tuple)):
			ours, theirs = (sorted(parts, key=lambda part: part[0]) for parts in (ours, theirs))
		pending += [(key + step, one, other) for (step, one), (_, other) in zip(reversed(ours), reversed(theirs))]
	return None


def _same(first: Any, second: Any) -> bool:
	"""Whether two objects of one class are equal, leaving their children aside."""
	if isinstance(first, torch.Tensor):
		return _traits(first) == _traits(second) and all(map(torch.equal, _bytes(first), _bytes(second)))
	if isinstance(first, (np.ndarray, np.generic)):
		if (first.dtype.newbyteorder("="), first.shape) != (second.dtype.newbyteorder("="), second.shape):
			return False
		if first.dtype.kind == "O":
			return first_difference(first.tolist(), second.tolist()) is None
		return bool(first.astype(second.dtype).tobytes() == second.tobytes())
	if isinstance(first, STORAGES):
		return repr(first.tolist()) == repr(second.tolist())
	if isinstance(first, (float, complex)):
		return repr(first) == repr(second)  # NaN is NaN, and -0.0 is not 0.0
	return bool(first == second) if isinstance(first, (*SCALARS, *NAMED, np.dtype)) else True


def _traits(tensor: torch.Tensor) -> tuple[Any, ...]:
	shape = [part.shape for part in tensor.unbind()] if tensor.is_nested else tensor.shape
	return tensor.dtype, shape, tensor.layout, tensor.device, tensor.requires_grad


def _bytes(tensor: torch.Tensor) -> list[torch.Tensor]:
	tensor = tensor.detach()
	if tensor.is_meta:
		return []
	if tensor.is_nested:
		parts = list(tensor.unbind())
	elif tensor.is_quantized:
		parts = [tensor.int_repr(), tensor.dequantize()]
	elif tensor.layout != torch.strided:
		sparse = tensor.to_sparse_coo().coalesce()
		parts = [sparse.indices(), sparse.values()]
	else:
		parts = [tensor.resolve_conj().resolve_neg()]
	flat = (part.contiguous() for part in parts)
	return [part.as_strided([part.numel()], [1]).view(torch.uint8) for part in flat]
