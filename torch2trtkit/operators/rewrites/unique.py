"""Distinct values, and how often each occurs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...torch_compat.symbols import assume
from .basics import places
from .ordering import argsort
from .rules import Context, Refusal, Size, aten, formula, is_fixed, rewrite


def _runs(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
	"""In rows [N, F]: where each run of equal rows starts, each row's run, and the runs' lengths."""
	place = places(x.shape[0], x)
	starts = (place == 0) | ((x != x.index_select(0, (place - 1).clamp(min=0))).sum(1) > 0)
	first = starts.nonzero()[:, 0]
	# No concatenation, which TensorRT 8.5 gets wrong along an axis whose size depends on the data.
	following = places(first.shape[0], x) + 1
	existing = following.clamp(max=first.shape[0] - 1)
	ends = first.index_select(0, existing).maximum((following - existing) * x.shape[0])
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
	"""Writes `unique` by sorting, and returns the values, the inverse indices and the counts."""
	values, inverse, counts = _unique_rows(context, x.reshape(x.numel()), consecutive=consecutive)
	return values, inverse.reshape(x.shape), counts


@rewrite(aten.unique_dim.default)
def unique_along(context: Context, x: Tensor, dim: int, *flags: bool, consecutive: bool = False) -> Sequence[Tensor]:
	"""Writes `unique` of the slices along `dim`, and returns them, the inverse indices and the counts."""
	values, inverse, counts = _unique_rows(context, x.movedim(dim, 0), consecutive=consecutive)
	return values.movedim(0, dim), inverse, counts


@rewrite(aten.unique_consecutive.default)
def unique_consecutive(
	context: Context, x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Sequence[Tensor]:
	"""Writes `unique_consecutive` by comparing each element or slice with the one before it."""
	return unique(context, x, consecutive=True) if dim is None else unique_along(context, x, dim, consecutive=True)


@formula(aten.bincount.default)
def bin_count(x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
	"""Writes `bincount` as an `index_add` into zeros, whose length depends on the data."""
	count = (torch.cat([x, x.new_full((1,), minlength - 1)]).amax(0) + 1).item()
	assume(count >= 0)
	weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
	return weights.new_zeros([count]).index_add(0, x, weights)  # type: ignore[list-item]


@formula(aten.histc.default)
def histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
	"""Writes `histc` as an `index_add`. Equal ends stand for the data's own."""
	x = x.reshape(x.numel())
	low, high = (x.min(), x.max()) if min == max else (x.new_full((), min), x.new_full((), max))
	is_point = low == high
	low = torch.where(is_point, low - 1, low)
	high = torch.where(is_point, high + 1, high)
	counted = (x >= low) & (x <= high)
	place = torch.where(counted, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
	return x.new_zeros(bins).index_add(0, place, counted.to(x.dtype))
