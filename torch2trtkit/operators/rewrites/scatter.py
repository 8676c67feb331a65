"""Scatters that reduce. Where the target has none, the updates are sorted by their place and reduced in runs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .basics import along, as_rows, extremes, places
from .masks import put_masked
from .ordering import argsort, count_below
from .rules import Context, Size, aten, formula, rewrite, same
from .scans import scan

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
	"sum": torch.add,
	"prod": torch.mul,
	"amax": torch.maximum,
	"amin": torch.minimum,
}


def _is_native(context: Context, reduction: str) -> bool:
	return "ScatterElements" in context.target.scatter_reductions and context.opset >= (18 if "am" in reduction else 16)


def _natively(context: Context, x: Tensor, index: Tensor, updates: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
	lowest, highest = extremes(context, x.dtype)
	start = torch.full_like(x, {"sum": 0, "prod": 1, "amax": lowest, "amin": highest}[reduction])
	counts = x.new_zeros(index.shape[0], x.shape[1], dtype=torch.int32)
	counts = counts.scatter_reduce(1, index, torch.ones_like(index, dtype=torch.int32), "sum")
	return start.scatter_reduce(1, index.expand(updates.shape), updates, reduction), counts


def _by_sorting(context: Context, x: Tensor, index: Tensor, updates: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
	# One more update, past the end, so that the axis is never empty.
	index = torch.cat([index, index.new_full((index.shape[0], 1), x.shape[1])], 1)
	updates = torch.cat([updates, updates.new_zeros(updates.shape[0], 1)], 1)
	order = argsort(context, index)

	def pick(rows: Tensor, columns: Tensor) -> Tensor:
		return rows.index_select(1, columns[0]) if same(columns.shape[0], 1) else rows.gather(1, columns)

	def combine(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> Sequence[Tensor]:
		return later[0], torch.where(earlier[0] == later[0], _OPERATORS[reduction](earlier[1], later[1]), later[1])

	index, totals = scan(context, combine, [pick(index, order), pick(updates, order)], 1)
	targets = places(x.shape[1], x).expand(index.shape[0], x.shape[1])
	starts, ends = (count_below(context, index, targets, or_equal=or_equal) for or_equal in (False, True))
	return pick(totals, (ends - 1).clamp(min=0)), ends - starts


def _reduce(context: Context, x: Tensor, dim: int, index: Tensor, updates: Tensor, how: str, with_self: bool) -> Tensor:
	"""`updates` has the shape of `x`, but for `dim`. `index` has the same, or is one vector for all."""
	if x.dtype == torch.bool:
		return _reduce(context, x.int(), dim, index, updates.int(), how, with_self) > 0
	moved = x.transpose(dim, -1)
	reduction = "sum" if how == "mean" else how
	rows = as_rows(moved)
	index = as_rows(index if index.ndim == 1 else index.transpose(dim, -1)).long()
	method = _natively if _is_native(context, reduction) else _by_sorting
	totals, counts = method(context, rows, index, as_rows(updates.transpose(dim, -1)), reduction)
	if with_self:
		totals = _OPERATORS[reduction](rows, totals)
	if how == "mean":
		divisor = (counts + int(with_self)).clamp(min=1).to(x.dtype)
		totals = totals / divisor if x.is_floating_point() else totals // divisor
	return torch.where(counts > 0, totals, rows).reshape(moved.shape).transpose(dim, -1)


def _scatter(context: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, with_self: bool) -> Tensor:
	dim %= x.ndim
	for axis, size in enumerate(index.shape):
		source = source if same(source.shape[axis], size) else source.index_select(axis, places(size, x))
	others = [axis for axis in range(x.ndim) if axis != dim]
	if all(same(index.shape[axis], x.shape[axis]) for axis in others):
		if all(same(index.stride(axis), 0) for axis in others):  # an expanded vector needs only one sort
			index = index[tuple(slice(None) if axis == dim else 0 for axis in range(x.ndim))]
		return _reduce(context, x, dim, index, source, how, with_self)
	flat = places(x.numel(), x).reshape(x.shape).gather(dim, index)
	x_flat, flat, source = (part.reshape(part.numel()) for part in (x, flat, source))
	return _reduce(context, x_flat, 0, flat, source, how, with_self).reshape(x.shape)


@rewrite(aten.scatter_reduce.two)
def scatter_reduce(
	context: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
	"""Writes `scatter_reduce` in a form that the target's scatter gets right, or else by sorting.

	TensorRT's own misplaces writes unless the indices are int64, not negative, and as wide as `x` off the axis.
	"""
	as_wide = all(axis == dim % x.ndim or same(size, x.shape[axis]) for axis, size in enumerate(index.shape))
	fits = as_wide and all(map(same, index.shape, source.shape)) and x.dtype != torch.bool
	if reduce != "mean" and include_self and fits and _is_native(context, reduce):
		index = index.long()
		index = index - index.clamp(-1, 0) * x.shape[dim]  # with no comparison, as the data may set its length
		return context.unchanged(aten.scatter_reduce.two, x, dim, index, source, reduce)
	return _scatter(context, x, dim, index, source, reduce, include_self)


@formula(aten.scatter_add.default, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str = "add") -> Tensor:
	"""Writes `scatter_add`, and `scatter` with a reduction, as `scatter_reduce`."""
	source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
	return x.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@rewrite(aten.index_reduce.default)
def index_reduce(
	context: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
	"""Writes `index_reduce` as a scatter that reduces."""
	index = index.reshape(index.numel())
	if reduce != "mean" and include_self and _is_native(context, reduce):
		return x.scatter_reduce(
			dim, along(index.long(), x.ndim - dim % x.ndim - 1).expand(source.shape), source, reduce
		)
	return _reduce(context, x, dim, index, source, reduce, include_self)


@rewrite(aten.index_add.default)
def index_add(context: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
	"""Writes `index_add` as a scatter that sums."""
	return index_reduce(context, x, dim, index, source if alpha == 1 else (source * alpha).to(x.dtype), "sum")


@formula(aten.index_put.default)
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor | None:
	"""Writes `index_put` with a mask or with accumulation. Other calls are left to torch."""
	given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
	masks = [index for _, index in given if index.dtype in (torch.bool, torch.uint8)]
	if masks and len(given) == 1:
		return put_masked(x, given[0][0], masks[0].bool(), values.to(x.dtype), accumulate)
	if not (accumulate or masks):
		return None
	indexed = len(indices) + sum(mask.ndim - 1 for mask in masks)
	rest = x.shape[indexed:]
	count = math.prod(x.shape[:indexed])
	flat = aten.index(places(count, x).reshape(x.shape[:indexed]), indices)
	updates = values.to(x.dtype).expand(*flat.shape, *rest).reshape(flat.numel(), *rest)
	rows = x.reshape(count, *rest)
	flat = flat.reshape(flat.numel())
	return (rows.index_add(0, flat, updates) if accumulate else rows.index_put([flat], updates)).reshape(x.shape)


@formula(aten._unsafe_masked_index_put_accumulate.default)
def add_where(x: Tensor, mask: Tensor, indices: Sequence[Any], values: Tensor) -> Tensor | None:
	"""Writes an accumulating `index_put` of the values under a mask. The others' indices may be out of range."""
	indices = [index if index is None else index.clamp(-size, size - 1) for index, size in zip(indices, x.shape)]
	return index_put(x, indices, values.masked_fill(~mask, 0), True)


@formula(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
	"""Writes `put` as an `index_put` into the flat tensor."""
	flat, index, source = (part.reshape(part.numel()) for part in (x, index, source))
	return flat.index_put((index,), source, accumulate).reshape(x.shape)


@formula(aten.as_strided_scatter.default)
def put_strided(
	x: Tensor, source: Tensor, sizes: Sequence[Size], strides: Sequence[Size], offset: Size = None
) -> Tensor | None:
	"""Writes `as_strided_scatter` as `put`, where `x` is laid out as the graph's tensors are."""
	if not (x.is_contiguous() and same(x.storage_offset(), 0)):
		return None
	index = places(1, x)
	for size, stride in zip(sizes, strides):
		index = index[..., None] + places(size, x) * stride
	return put(x, index if offset is None else index + offset, source.to(x.dtype))
