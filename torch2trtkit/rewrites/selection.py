"""Top-k, sorting, order statistics, searching and unique values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .basics import along, as_rows, places, take
from .ordering import argsort, count_below
from .rules import Context, Refusal, Size, aten, is_fixed, rewrite

Pair = tuple[Tensor, Tensor]


def _has_top_k(context: Context, x: Tensor, k: Size) -> bool:
    """TensorRT orders ties as it likes, and integers are full of them."""
    fits = not context.exceeds(k, context.target.max_top_k) and (is_fixed(k) or context.target.dynamic_top_k)
    return not x.ndim or (fits and x.is_floating_point())


def _sorted(context: Context, x: Tensor, dim: int, descending: bool = False, k: Size | None = None) -> Pair:
    x = x.transpose(dim, -1)
    order = argsort(context, x, descending=descending)
    if k is not None:
        order = take(order, x.ndim - 1, places(k, x))
    return x.gather(-1, order).transpose(dim, -1), order.transpose(dim, -1)


@rewrite(aten.topk.default)
def top_k(context: Context, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not _has_top_k(context, x, k):
        return _sorted(context, x, dim, largest, k)
    return None if sorted else x.topk(k, dim, largest)  # the parser takes no other


@rewrite(aten.sort.default, aten.sort.stable)
def sort(context: Context, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    if stable or not _has_top_k(context, x, x.shape[dim] if x.ndim else 1):
        return _sorted(context, x, dim, descending)
    return None if stable is None else x.sort(dim, descending)


@rewrite(aten.kthvalue.default)
def kth_value(context: Context, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
    values, indices = (part.index_select(dim, places(1, x) + (k - 1)) for part in _sorted(context, x, dim))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rewrite(aten.median.dim)
def median_along(context: Context, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    return kth_value(context, x, (x.shape[dim] + 1) // 2, dim, keepdim)


@rewrite(aten.median.default)
def median(context: Context, x: Tensor) -> Tensor:
    return median_along(context, x.reshape(x.numel()), 0)[0]


@rewrite(aten.quantile.default, aten.quantile.scalar)
def quantile(
    context: Context, x: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    kept = [1 if dim is None or axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
    ordered, _ = _sorted(context, x.reshape(x.numel()) if dim is None else x.movedim(dim, 0), 0)
    rank = (q if isinstance(q, Tensor) else x.new_full((), q)) * (ordered.shape[0] - 1)
    if interpolation in ("lower", "higher", "nearest"):
        rank = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation](rank)
    low, high = (take(ordered, 0, end.long()) for end in (rank.floor(), rank.ceil()))
    result = low + (high - low) * (0.5 if interpolation == "midpoint" else along(rank - rank.floor(), ordered.ndim - 1))
    return result.reshape([*rank.shape, *kept]) if keepdim else result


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
    if not isinstance(values, Tensor):
        values = ordered.new_full((), values, dtype=torch.result_type(ordered, values))
    if sorter is not None:
        ordered = ordered.gather(-1, sorter)
    rows = values.reshape(1, values.numel()) if ordered.ndim == 1 else as_rows(values)
    found = count_below(context, as_rows(ordered), rows, or_equal=right or side == "right")
    return found.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@rewrite(aten.bucketize.Tensor)
def bucketize(context: Context, x: Tensor, boundaries: Tensor, **options: Any) -> Tensor:
    return search_sorted(context, boundaries, x, **options)


def _runs(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In rows [N, F]: where each run of equal rows starts, each row's run, and the runs' lengths."""
    place = places(x.shape[0], x)
    starts = (place == 0) | ((x != x.index_select(0, (place - 1).clamp(min=0))).sum(1) > 0)
    first = starts.nonzero()[:, 0]
    ends = torch.cat([first, place.new_full((1,), x.shape[0])]).index_select(0, places(first.shape[0], x) + 1)
    return first, starts.long().cumsum(0) - 1, ends - first


def _unique_rows(context: Context, x: Tensor, *, consecutive: bool) -> tuple[Tensor, Tensor, Tensor]:
    rows = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    order = places(x.shape[0], x)
    if not (consecutive or (is_fixed(rows.shape[1]) and rows.shape[1] <= 8)):
        raise Refusal("sorts once for each element of a row, and takes rows of a fixed length up to 8")
    for column in () if consecutive else reversed(rows.unbind(1)):
        order = order.index_select(0, argsort(context, column.index_select(0, order)))
    first, run, counts = _runs(rows.index_select(0, order))
    return x.index_select(0, order.index_select(0, first)), run.scatter(0, order, run), counts


@rewrite(aten._unique2.default)
def unique(context: Context, x: Tensor, *flags: bool, consecutive: bool = False) -> Sequence[Tensor]:
    values, inverse, counts = _unique_rows(context, x.reshape(x.numel()), consecutive=consecutive)
    return values, inverse.reshape(x.shape), counts


@rewrite(aten.unique_dim.default)
def unique_along(context: Context, x: Tensor, dim: int, *flags: bool, consecutive: bool = False) -> Sequence[Tensor]:
    values, inverse, counts = _unique_rows(context, x.movedim(dim, 0), consecutive=consecutive)
    return values.movedim(0, dim), inverse, counts


@rewrite(aten.unique_consecutive.default)
def unique_consecutive(
    context: Context, x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Sequence[Tensor]:
    return unique(context, x, consecutive=True) if dim is None else unique_along(context, x, dim, consecutive=True)


@rewrite(aten.repeat_interleave.Tensor)
def repeated_places(context: Context, counts: Tensor, *, output_size: Size | None = None) -> Tensor:
    """By a search, where torch's translation compares each place with each count."""
    total = counts.sum().item() if output_size is None else output_size
    torch._check(total >= 0)
    return count_below(context, counts.cumsum(0)[None], places(total, counts)[None], or_equal=True)[0].to(counts.dtype)
