"""Writes that broadcast or fill a slice, and reading and writing through masks. No write has a size from the data."""

import torch
from torch import Tensor

from ...torch_compat.symbols import free_unbacked_symbols
from .basics import along, places, quotient, scalar, take
from .rules import Context, Size, aten, formula, is_fixed, rewrite, same


def _spread(values: Tensor, axis: int, mask: Tensor) -> Tensor:
	"""The slices of `values` along `axis`, in order, at the places where `mask` is true."""
	spare = values.new_zeros(*values.shape[:axis], 1, *values.shape[axis + 1 :])  # there may be none
	counts = mask.reshape(mask.numel()).long().cumsum(0).reshape(mask.shape)
	counts = counts.minimum(scalar(values.shape[axis], counts))  # a single slice goes to every place
	return take(torch.cat([spare, values], axis), axis, counts)


def put_masked(x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
	"""Returns `x` after x[:, ..., mask] = values, where the mask starts at `axis`."""
	values = values.reshape([*[1] * (x.ndim - mask.ndim + 1 - values.ndim), *values.shape])
	if same(values.shape[axis], 1):
		values = values.reshape(*values.shape[:axis], *[1] * mask.ndim, *values.shape[axis + 1 :])
	else:
		values = _spread(values, axis, mask)
	return torch.where(along(mask, x.ndim - axis - mask.ndim), x + values if accumulate else values, x)


@formula(aten.copy.default)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor | None:
	"""Broadcasts the source of a `copy`, which torch's translation leaves in its own shape."""
	fits = source.ndim == x.ndim and all(map(same, source.shape, x.shape))
	return None if fits else source.to(x.dtype).expand(x.shape)


@formula(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
	"""Writes `masked_scatter` as a gather by the mask's running count."""
	x, mask = torch.broadcast_tensors(x, mask)
	return torch.where(mask, _spread(source.reshape(source.numel()), 0, mask), x)


@formula(aten.nonzero.default)
def nonzero(x: Tensor) -> Tensor | None:
	"""Gives `nonzero` of a scalar no columns. ONNX gives it one."""
	return None if x.ndim else x[None].nonzero()[:, :0]


@formula(aten.masked_select.default)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
	"""Writes `masked_select` as a gather at the mask's nonzero places."""
	x, mask = (part.reshape(part.numel()) for part in torch.broadcast_tensors(x, mask))
	return x.index_select(0, mask.nonzero()[:, 0])


@rewrite(aten.slice_scatter.default)
def put_slice(
	context: Context, x: Tensor, source: Tensor, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Tensor | None:
	"""Writes `slice_scatter` as a gather from both tensors, where the target has no scatter to rely on."""
	is_at_risk = context.target.merges_dynamic_axes and sum(not is_fixed(size) for size in x.shape) > 1
	if not (is_at_risk or context.lacks("ScatterND")) or free_unbacked_symbols((*x.shape, *source.shape)):
		return None
	size = x.shape[dim]
	count = source.shape[dim]
	if same(size, count):
		return source.to(x.dtype)
	first = scalar(0 if start is None else start, x)
	first = (first - first.clamp(-1, 0) * size).clamp(min=0)
	place = places(size, x)
	number = quotient((place - first).clamp(min=0), step)
	is_written = (number * step + first == place) & (number < count)
	return torch.cat([x, source.to(x.dtype)], dim).index_select(dim, torch.where(is_written, number + size, place))


@rewrite(aten.select_scatter.default)
def put_row(context: Context, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor | None:
	"""Writes `select_scatter` as `put_slice` does."""
	return put_slice(context, x, source.unsqueeze(dim), dim, index)
