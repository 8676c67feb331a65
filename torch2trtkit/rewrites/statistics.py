"""Order statistics, from a stable sort."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .basics import along, as_rows, places, quotient, take
from .ordering import count_below
from .rules import Context, Size, aten, rewrite
from .selection import Pair, sorted_along


@rewrite(aten.kthvalue.default)
def kth_value(context: Context, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
    values, indices = (part.index_select(dim, places(1, x) + (k - 1)) for part in sorted_along(context, x, dim))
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
    ordered, _ = sorted_along(context, x.reshape(x.numel()) if dim is None else x.movedim(dim, 0), 0)
    rank = (q if isinstance(q, Tensor) else x.new_full((), q)) * (ordered.shape[0] - 1)
    if interpolation in ("lower", "higher", "nearest"):
        rank = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation](rank)
    low, high = (take(ordered, 0, end.long()) for end in (rank.floor(), rank.ceil()))
    result = low + (high - low) * (0.5 if interpolation == "midpoint" else along(rank - rank.floor(), ordered.ndim - 1))
    return result.reshape([*rank.shape, *kept]) if keepdim else result


def _picked(parts: Pair, rank: Tensor, dim: int, keepdim: bool) -> Pair:
    values, indices = (part.gather(dim, rank) for part in parts)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rewrite(aten.nanmedian.dim)
def median_of_numbers(context: Context, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    count = (x == x).sum(dim, keepdim=True).clamp(min=1)
    return _picked(sorted_along(context, x, dim), quotient(count - 1, 2), dim, keepdim)


@rewrite(aten.mode.default)
def mode(context: Context, x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """The least of the most frequent values, at its last place."""
    ordered = sorted_along(context, x, dim)
    moved = ordered[0].transpose(dim, -1)
    so_far = places(moved.shape[-1], x) - count_below(context, as_rows(moved), as_rows(moved))
    return _picked(ordered, so_far.reshape(moved.shape).argmax(-1, keepdim=True).transpose(dim, -1), dim, keepdim)
