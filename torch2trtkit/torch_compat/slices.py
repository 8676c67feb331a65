"""Keeps the size of a slice a formula where torch makes it a new symbol, as if it came from the data."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false

_SLICE = torch.ops.aten.slice.Tensor
_torchs_slice = fake_impls.op_implementations_dict[_SLICE]


def slices_followed(is_certain: Callable[[torch.Tensor, Any], bool]) -> AbstractContextManager[Any]:
	"""Makes torch clamp a slice's bounds with min and max, unless they are sure to lie within the axis.

	`is_certain` takes a tensor of the trace and a condition on sizes, and tells whether that holds at all of them.
	"""
	return mock.patch.dict(fake_impls.op_implementations_dict, {_SLICE: partial(_slice, is_certain)})


def _index(holds: Callable[[Any], bool], size: Any, index: Any) -> Any:
	if holds(index >= 0):
		return index if holds(index <= size) else size if holds(index >= size) else torch.sym_min(index, size)
	if holds(index < 0):
		return index + size if holds(index >= -size) else torch.sym_max(index + size, 0)
	if free_unbacked_symbols(index):
		return None
	is_negative = torch.sym_min(torch.sym_max(-index, 0), 1)
	return torch.sym_min(torch.sym_max(index + is_negative * size, 0), size)


def _slice(
	is_certain: Any, mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
	def holds(condition: Any) -> bool:
		return guard_or_false(condition) or (condition is not False and is_certain(x, condition))

	if x.ndim and step > 0:
		sizes = list(x.shape)
		first = 0 if start is None else _index(holds, sizes[dim], start)
		last = sizes[dim] if end is None or guard_or_false(end >= 2**63 - 1) else _index(holds, sizes[dim], end)
		if first is not None and last is not None:
			strides = list(x.stride())
			offset = x.storage_offset() + first * strides[dim]
			length = last - first if holds(last >= first) else torch.sym_max(last - first, 0)
			sizes[dim] = (length + step - 1) // step
			strides[dim] *= step
			return x.as_strided(sizes, strides, offset)
	return _torchs_slice(mode, op, x, dim, start, end, step)
