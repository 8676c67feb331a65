"""Running sums, products and extremes, in as many steps as the axis's length has bits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import along, places
from .rules import RULES, Context, aten, rewrite

Tensors = Sequence[Tensor]


def scan(context: Context, combine: Callable[[Tensors, Tensors], Tensors], parts: Tensors, dim: int) -> Tensors:
	"""Computes an inclusive scan of `parts` along `dim`, with a reach that doubles at each step.

	`combine` is associative, and takes the earlier elements of all parts first.
	"""
	if not parts[0].ndim:
		return parts
	dim %= parts[0].ndim
	place = places(parts[0].shape[dim], parts[0])
	for level in range(max(context.most(place.shape[0]) - 1, 0).bit_length()):
		earlier = [part.index_select(dim, (place - 2**level).clamp(min=0)) for part in parts]
		exists = along(place >= 2**level, parts[0].ndim - dim - 1)
		parts = [
			old if new is old else torch.where(exists, new, old) for new, old in zip(combine(earlier, parts), parts)
		]
	return parts


def _running(context: Context, operator: Callable[..., Tensor], x: Tensor, dim: int, dtype: Any = None) -> Tensor:
	x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
	return scan(context, lambda first, second: [operator(first[0], second[0])], [x], dim)[0]


@rewrite(aten.cumsum.default)
def running_sum(context: Context, x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor | None:
	"""Writes `cumsum` as a scan, where the target lacks it for this type.

	TensorRT 8's own is a loop that is documented for floats only.
	"""
	has_it = not context.lacks("CumSum") and (context.target.int64 or (dtype or x.dtype).is_floating_point)
	return None if has_it or not context.is_bounded(x.numel()) else _running(context, torch.add, x, dim, dtype)


@rewrite(aten.cumprod.default)
def running_product(context: Context, x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
	"""Writes `cumprod` as a scan."""
	return _running(context, torch.mul, x, dim, dtype)


@rewrite(aten.logcumsumexp.default)
def running_log_sum(context: Context, x: Tensor, dim: int) -> Tensor:
	"""Writes `logcumsumexp` as a scan."""
	return _running(context, torch.logaddexp, x, dim)


def _running_extreme(beats: Callable[..., Tensor], context: Context, x: Tensor, dim: int) -> Tensors:
	def combine(earlier: Tensors, later: Tensors) -> Tensors:
		wins = beats(later[0], earlier[0])
		wins = wins | (later[0] != later[0]) if x.is_floating_point() else wins
		return [torch.where(wins, second, first) for first, second in zip(earlier, later)]

	index = along(places(x.shape[dim], x), x.ndim - dim % x.ndim - 1).expand(x.shape)
	return tuple(scan(context, combine, [x, index], dim))


RULES[aten.cummax.default] = partial(_running_extreme, torch.ge)
RULES[aten.cummin.default] = partial(_running_extreme, torch.le)
