"""Top-k, sorting, searching and the places of extremes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.symbols import assume
from .basics import as_rows, extremes, padded, places, scalar, take
from .ordering import argsort, count_below
from .rules import RULES, Context, Size, aten, is_fixed, rewrite

Pair = tuple[Tensor, Tensor]


def _has_top_k(context: Context, x: Tensor, k: Size) -> bool:
	"""TensorRT orders ties as it likes, and integers are full of them. It has no place for NaN either."""
	fits = not context.exceeds(k, context.target.max_top_k) and (is_fixed(k) or context.target.dynamic_top_k)
	suits = x.is_floating_point() and not context.keeps_nan(x)
	return x.ndim > 0 and fits and (suits or not context.is_bounded(x.numel()))


def sorted_along(context: Context, x: Tensor, dim: int, descending: bool = False, k: Size | None = None) -> Pair:
	"""Returns the values and indices of a stable sort along `dim`, or only the first `k`."""
	if not x.ndim:
		return x, x.new_zeros((), dtype=torch.int64)
	x = x.transpose(dim, -1)
	order = argsort(context, x, descending=descending)
	if k is not None:
		order = take(order, x.ndim - 1, places(k, x))
	return x.gather(-1, order).transpose(dim, -1), order.transpose(dim, -1)


def first_values(context: Context, x: Tensor, dim: int, descending: bool, k: Size) -> Tensor | None:
	"""Returns the first `k` sorted values by a fixed TopK, if that can be. `x` holds no NaN."""
	if not (x.ndim and x.is_floating_point() and 0 < context.most(k) <= context.target.max_top_k):
		return None
	whole = padded(x.transpose(dim, -1), context.most(x.shape[dim]), extremes(context, x.dtype)[not descending])
	return take(whole.topk(context.most(k), -1, descending)[0], x.ndim - 1, places(k, x)).transpose(dim, -1)


@rewrite(aten.topk.default)
def top_k(context: Context, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
	"""Writes `topk` as a stable sort where the target's TopK does not suit, and else asks for sorted results."""
	if not _has_top_k(context, x, k):
		return sorted_along(context, x, dim, largest, k)
	return None if sorted else x.topk(k, dim, largest)  # the parser takes no other


@rewrite(aten.sort.default, aten.sort.stable)
def sort(context: Context, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
	"""Writes `sort` from comparisons if it must be stable, or if the target's TopK does not suit."""
	size = x.shape[dim] if x.ndim else 1
	if stable or not _has_top_k(context, x, size):
		values, indices = sorted_along(context, x, dim, descending)
		quick = None if stable or context.keeps_nan(x) else first_values(context, x, dim, descending, size)
		return values if quick is None else quick, indices
	return None if stable is None else x.sort(dim, descending)


@rewrite(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search_sorted(
	context: Context,
	ordered: Tensor,
	values: Any,
	*,
	out_int32: bool = False,
	right: bool = False,
	side: str | None = None,
	sorter: Tensor | None = None,
) -> Tensor:
	"""Writes `searchsorted` as comparisons and gathers."""
	if not isinstance(values, Tensor):
		values = ordered.new_full((), values, dtype=torch.result_type(ordered, values))
	if sorter is not None:
		ordered = ordered.gather(-1, sorter)
	rows = values.reshape(1, values.numel()) if ordered.ndim == 1 else as_rows(values)
	found = count_below(context, as_rows(ordered), rows, or_equal=right or side == "right")
	return found.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@rewrite(aten.bucketize.Tensor)
def bucketize(context: Context, x: Tensor, boundaries: Tensor, **options: Any) -> Tensor:
	"""Writes `bucketize` as a search in the boundaries."""
	return search_sorted(context, boundaries, x, **options)


@rewrite(aten.isin.Tensor_Tensor)
def is_among(context: Context, x: Tensor, others: Tensor, *, invert: bool = False, **options: Any) -> Tensor | None:
	"""Writes `isin` as a search, where `others` may be empty. torch's own would read its first element."""
	if not (context.may_be(others.numel(), 0) and context.is_bounded(others.numel())):
		return None
	dtype = torch.result_type(x, others)
	x, others = (part.to(torch.int32 if dtype == torch.bool else dtype) for part in (x, others))
	ordered = sorted_along(context, others.reshape(others.numel()), 0)[0]
	found = (search_sorted(context, ordered, x, right=True) > search_sorted(context, ordered, x)) & (x == x)
	return ~found if invert else found


@rewrite(aten.repeat_interleave.Tensor)
def repeated_places(context: Context, counts: Tensor, *, output_size: Size | None = None) -> Tensor | None:
	"""Writes `repeat_interleave`'s indices as a search. torch's translation compares each place with each count."""
	if not context.is_bounded(counts.shape[0]):
		return None
	total = counts.sum().item() if output_size is None else output_size
	assume(total >= 0)
	return count_below(context, counts.cumsum(0)[None], places(total, counts)[None], or_equal=True)[0].to(counts.dtype)


def _first_extreme(largest: bool, context: Context, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
	"""TensorRT has no ArgMax of a vector, and none of integers before version 10, nor any that says which tie wins."""
	rows = x.reshape(x.numel()) if dim is None else x.movedim(dim, -1)
	if not x.ndim or x.dtype == torch.bool or (x.is_floating_point() and rows.ndim > 1 and not context.keeps_nan(x)):
		return None
	best = (rows.amax if largest else rows.amin)(-1, keepdim=True)
	is_best = (rows == best) | (rows != rows) if context.keeps_nan(x) else rows == best
	index = torch.where(is_best, places(rows.shape[-1], x), scalar(rows.shape[-1] - 1, x)).amin(-1)
	kept = [1 if dim is None or axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
	return tuple(part.reshape(kept if keepdim else rows.shape[:-1]) for part in (best, index))


def _first_place(largest: bool, *args: Any, **kwargs: Any) -> Tensor | None:
	pair = _first_extreme(largest, *args, **kwargs)
	return pair and pair[1]


for _largest, _name in ((True, "max"), (False, "min")):
	RULES[getattr(aten, _name).dim] = partial(_first_extreme, _largest)
	RULES[getattr(aten, f"arg{_name}").default] = partial(_first_place, _largest)
