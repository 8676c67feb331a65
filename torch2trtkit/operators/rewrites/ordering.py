"""Sorting and searching from comparisons and gathers: stable, exact for every type, and in linear memory."""

import math
from functools import partial

import torch
from torch import Tensor

from .basics import as_rows, extremes, padded, places, scalar, take
from .rules import Context

_RADIX = 16
"""A step of a search looks at this many places at once, which keeps the graph short."""
_LONGEST_RUN = 512
_RUN_ELEMENTS = 2**24


def _precedes(first: Tensor, second: Tensor, or_equal: bool, descending: bool) -> Tensor:
	"""In PyTorch's order, which has NaN above infinity."""
	low, high = (second, first) if descending else (first, second)
	if not (low.is_floating_point() or high.is_floating_point()):
		return low <= high if or_equal else low < high
	return (low <= high) | (high != high) if or_equal else ~(low >= high) & (low == low)


def count_below(
	context: Context, ordered: Tensor, values: Tensor, *, or_equal: bool = False, descending: bool = False
) -> Tensor:
	"""Counts how many in each row of `ordered` [R, L] come before each of that row's `values` [R, M]."""
	most = context.most(ordered.shape[1])
	(rows, count) = values.shape
	below = partial(_precedes, or_equal=or_equal, descending=descending)
	if most <= 2 * _RADIX:
		return below(ordered[:, None], values[..., None]).sum(2)
	found = torch.zeros_like(values, dtype=torch.int64)
	length = scalar(ordered.shape[1], values)
	step = 1
	if context.may_be(ordered.shape[1], 0):  # a probe needs something to read
		ordered = padded(ordered, most, 0)
	while step * _RADIX <= most:
		step *= _RADIX
	while step:
		tried = min(_RADIX - 1, most // step)
		counts = found[..., None] + (places(tried, values) + 1) * step
		probes = ordered.gather(1, (counts.minimum(length) - 1).reshape(rows, count * tried)).reshape(counts.shape)
		found = found + torch.where(below(probes, values[..., None]) & (counts <= length), step, 0).sum(2)
		step //= _RADIX
	return found


def argsort(context: Context, x: Tensor, *, descending: bool = False) -> Tensor:
	"""Returns the indices of a stable sort along the last axis.

	Short runs are ranked by counting, and then merged in pairs.
	"""
	keys = as_rows(x)
	if not keys.is_floating_point() and keys.dtype != torch.int64:
		keys = keys.to(torch.int32)
	lowest, highest = extremes(context, keys.dtype)
	last = lowest if descending else math.nan if keys.is_floating_point() else highest
	rows = keys.shape[0]
	most = max(context.most(keys.shape[1]), 1)
	longest = min(max(_RUN_ELEMENTS // max(context.most(keys.numel()), 1), _RADIX), _LONGEST_RUN)
	merges = ((most - 1) // longest).bit_length()
	run = -(-most // 2**merges)
	length = run << merges

	keys = padded(keys, length, last).reshape(rows * 2**merges, run)
	order = places(length, x).expand(rows, length).reshape(keys.shape)
	place = places(run, x)
	mine = keys[..., None]
	other = keys[:, None]
	tied_or_ahead = _precedes(other, mine, True, descending)
	ranks = (tied_or_ahead & ((place < place[:, None]) | ~_precedes(mine, other, True, descending))).sum(2)
	for level in reversed(range(merges + 1)):
		keys, order = (
			part.new_zeros(ranks.shape).scatter(1, ranks, part.reshape(ranks.shape)) for part in (keys, order)
		)
		if level:
			first, second = keys.reshape(rows * 2 ** (level - 1), 2, keys.shape[1]).unbind(1)
			search = partial(count_below, context, descending=descending)
			ahead = search(second, first), search(first, second, or_equal=True)
			ranks = torch.cat([count + places(keys.shape[1], x) for count in ahead], 1)
	return take(order, 1, places(x.shape[-1], x)).reshape(x.shape)
