"""Assignment to a slice, which torch writes as scatters and transposes."""

import torch
from torch import Tensor

from ...torch_compat.symbols import free_unbacked_symbols
from .basics import places, quotient, scalar
from .rules import Context, Size, aten, is_fixed, rewrite, same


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
