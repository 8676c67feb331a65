"""Keeps the size of a slice a formula where torch 2.11 makes it a new symbol, as if it came from the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import guard_or_false

_SLICE = torch.ops.aten.slice.Tensor
_torchs_index = fake_impls._compute_slice_index
_torchs_slice = fake_impls.op_implementations_dict[_SLICE]


@contextmanager
def slices_followed() -> Iterator[None]:
	"""Makes torch clamp a slice's bounds with min and max where it cannot tell whether they lie within the axis."""
	with (
		mock.patch.object(fake_impls, "_compute_slice_index", _index),
		mock.patch.dict(fake_impls.op_implementations_dict, {_SLICE: _slice}),
	):
		yield


def _index(size: Any, index: Any) -> Any:
	if (known := _torchs_index(size, index)) is not None:
		return known
	if guard_or_false(index >= 0):
		return torch.sym_min(index, size)
	return torch.sym_max(index + size, 0) if guard_or_false(index < 0) else None


def _slice(mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
	if x.ndim and start is not None and step > 0:
		sizes = list(x.shape)
		first = _index(sizes[dim], start)
		last = sizes[dim] if end is None or guard_or_false(end >= 2**63 - 1) else _index(sizes[dim], end)
		if first is not None and last is not None and not any(map(guard_or_false, (last >= first, first >= last))):
			strides = list(x.stride())
			offset = x.storage_offset() + first * strides[dim]
			sizes[dim] = (torch.sym_max(last - first, 0) + step - 1) // step
			strides[dim] *= step
			return x.as_strided(sizes, strides, offset)
	return _torchs_slice(mode, op, x, dim, start, end, step)
