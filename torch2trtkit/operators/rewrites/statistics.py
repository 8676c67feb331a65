"""Order statistics, from a stable sort."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import along, as_rows, extremes, padded, places, quotient, scalar, take
from .ordering import count_below
from .rules import RULES, Context, Size, aten, rewrite
from .selection import Pair, first_values, sorted_along


@rewrite(aten.kthvalue.default)
def kth_value(context: Context, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
	"""Writes `kthvalue` as a pick from a stable sort."""
	values, indices = (part.index_select(dim, places(1, x) + (k - 1)) for part in sorted_along(context, x, dim))
	return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rewrite(aten.median.dim)
def median_along(context: Context, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
	"""Returns the lower median and its place, or the first NaN."""
	numbers = (x == x).sum(dim, keepdim=True)
	length = scalar(x.shape[dim], x)
	rank = torch.where(numbers < length, numbers, quotient(length - 1, 2))
	values, indices = _picked(sorted_along(context, x, dim), rank, dim, keepdim)
	if x.is_floating_point():  # unless the indices are used, this replaces the sort
		lower = first_values(context, torch.where(x == x, x, 0), dim, False, (x.shape[dim] + 1) // 2)
		if lower is not None:
			values = lower.amax(dim, keepdim) + torch.where(x == x, 0, x).sum(dim, keepdim)
	return values, indices


def _of_all(rule: Any, context: Context, x: Tensor) -> Tensor:
	"""The median of nothing is NaN, and for integers what that is cast to."""
	x = x.reshape(x.numel())
	if context.may_be(x.shape[0], 0):
		nothing = math.nan if x.is_floating_point() else extremes(context, x.dtype)[0] if x.itemsize > 2 else 0
		x = take(padded(x, context.most(x.shape[0]) + 1, nothing), 0, places(torch.sym_max(x.shape[0], 1), x))
	return rule(context, x, 0)[0]


def _quantile(
	skips_nan: bool,
	context: Context,
	x: Tensor,
	q: Any,
	dim: int | None = None,
	keepdim: bool = False,
	*,
	interpolation: str = "linear",
) -> Tensor:
	dim = dim if x.ndim else None
	kept = [1 if dim is None or axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
	ordered, _ = sorted_along(context, x.reshape(x.numel()) if dim is None else x.movedim(dim, 0), 0)
	q = q if isinstance(q, Tensor) else x.new_full((), q)
	numbers = (ordered == ordered).sum(0, keepdim=True)
	last = scalar(ordered.shape[0] - 1, x)
	rank = along(q.reshape(q.numel()), ordered.ndim - 1) * (numbers - 1).clamp(min=0).to(x.dtype)
	if not skips_nan:
		rank = torch.where(numbers > last, rank, last.to(x.dtype))
	if interpolation in ("lower", "higher", "nearest"):
		rounded = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation](rank)
		result = ordered.gather(0, rounded.long())
	else:
		low, high = (ordered.gather(0, end.long()) for end in (rank.floor(), rank.ceil()))
		share = torch.full_like(rank, 0.5) if interpolation == "midpoint" else rank - rank.floor()
		result = torch.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
	return result.reshape([*q.shape, *(kept if keepdim else ordered.shape[1:])])


def _picked(parts: Pair, rank: Tensor, dim: int, keepdim: bool) -> Pair:
	values, indices = (part.gather(dim, rank) for part in parts)
	return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rewrite(aten.nanmedian.dim)
def median_of_numbers(context: Context, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
	"""Writes `nanmedian`: the lower median of the elements that are not NaN, and its place."""
	count = (x == x).sum(dim, keepdim=True).clamp(min=1)
	return _picked(sorted_along(context, x, dim), quotient(count - 1, 2), dim, keepdim)


@rewrite(aten.mode.default)
def mode(context: Context, x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
	"""Returns the least of the most frequent values, at its last place."""
	ordered = sorted_along(context, x, dim)
	moved = ordered[0].transpose(dim, -1)
	so_far = places(moved.shape[-1], x) - count_below(context, as_rows(moved), as_rows(moved))
	return _picked(ordered, so_far.reshape(moved.shape).argmax(-1, keepdim=True).transpose(dim, -1), dim, keepdim)


RULES[aten.median.default] = partial(_of_all, median_along)
RULES[aten.nanmedian.default] = partial(_of_all, median_of_numbers)
for _skips_nan, _packet in ((False, aten.quantile), (True, aten.nanquantile)):
	RULES |= dict.fromkeys((_packet.default, _packet.scalar), partial(_quantile, _skips_nan))
