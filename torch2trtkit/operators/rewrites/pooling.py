"""Adaptive pooling of any size, dilated pooling, the indices of maxima, and unpooling. One axis at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import along, extremes, inside, per_axis, places, quotient, sum_of_taps, take
from .rules import RULES, Context, Size, aten, formula, is_fixed, rewrite

Windows = tuple[Tensor, Tensor]
"""For each element of the result, the places that it may cover, and which of those it does."""


def _adaptive(x: Tensor, size: Size, bins: Size) -> Windows:
	edges = places(bins, x)[:, None] * size
	index = quotient(edges, bins) + places((size + bins - 1) // bins + 1, x)
	return inside(index, size)[0], index < quotient(edges + (size + bins - 1), bins)


def adaptive_windows(x: Tensor, output_size: Sequence[Size]) -> list[Windows]:
	"""Returns the windows of adaptive pooling, for each of the last axes."""
	return [_adaptive(x, size, bins) for size, bins in zip(x.shape[-len(output_size) :], output_size)]


@formula(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_average(x: Tensor, output_size: Sequence[Size]) -> Tensor:
	"""Writes adaptive average pooling as plain pooling if fixed sizes divide evenly, and else as gathers and sums."""
	sizes = x.shape[-len(output_size) :]
	if is_fixed(*sizes, *output_size) and not any(size % bins for size, bins in zip(sizes, output_size)):
		pool = aten.avg_pool2d if len(sizes) == 2 else aten.avg_pool3d
		kernel = [int(size // bins) for size, bins in zip(sizes, output_size)]
		return pool(x, kernel, kernel)
	return means(x, adaptive_windows(x, output_size))


def means(x: Tensor, windows: Sequence[Windows]) -> Tensor:
	"""Averages `x` over windows on its last axes."""
	for axis, (index, used) in enumerate(windows, x.ndim - len(windows)):
		x = sum_of_taps(x, axis, index, used, 1 / used.to(x.dtype).sum(1, keepdim=True))
	return x


def maxima(x: Tensor, windows: Sequence[Windows], lowest: Any) -> tuple[Tensor, Tensor]:
	"""Returns the maxima of windows on the last axes, and their flat indices.

	Of equal maxima, PyTorch names the first, and of NaNs the last.
	"""
	plane = x.shape[-len(windows) :]
	count = math.prod(plane)
	indices = places(count, x).reshape(plane).expand(x.shape)
	for after, (index, used) in enumerate(reversed(windows)):
		axis = x.ndim - after - 1
		used = along(used, after)
		taps = torch.where(used, take(x, axis, index), lowest)
		x = taps.amax(axis + 1)
		named = take(indices, axis, index)
		best = used & (taps == x.unsqueeze(axis + 1))
		indices = torch.where(best, named, indices.new_full((), count)).amin(axis + 1)
		if x.is_floating_point():
			last_nan = torch.where(taps == taps, -1, named).amax(axis + 1)
			indices = torch.where(last_nan < 0, indices, last_nan)
	return x, indices


@rewrite(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_maximum(context: Context, x: Tensor, output_size: Sequence[Size]) -> tuple[Tensor, Tensor]:
	"""Writes adaptive max pooling, with its indices, as gathers and reductions."""
	return maxima(x, adaptive_windows(x, output_size), _lowest(context, x))


def _max_pool(
	rank: int,
	with_indices: bool,
	context: Context,
	x: Tensor,
	kernel: Sequence[Size],
	stride: Sequence[Size] = (),
	padding: Sequence[int] = (0,),
	dilation: Sequence[int] = (1,),
	ceil_mode: bool = False,
) -> Any:
	is_plain = not with_indices and max(dilation) == 1 and is_fixed(*kernel, *stride)
	if is_plain and x.is_floating_point() and not context.keeps_nan(x):
		return None
	result = maxima(x, windows(x, rank, kernel, stride, padding, dilation, ceil_mode=ceil_mode), _lowest(context, x))
	return result if with_indices else result[0]


def _lowest(context: Context, x: Tensor) -> Any:
	return extremes(context, x.dtype)[0]


def _reads(x: Tensor, rank: int, *settings: Sequence[Size], ceil_mode: bool) -> Iterator[tuple[Tensor, Size, Size]]:
	"""For each axis the places of each window, the size and the padding. `settings` are as for `max_pool2d`."""
	kernel, stride, *rest = settings
	settings = tuple(per_axis(setting, rank) for setting in (kernel, stride or kernel, *rest))
	for size, width, step, pad, gap in zip(x.shape[-rank:], *settings):
		count = (size + 2 * pad - gap * (width - 1) - 1 + (step - 1 if ceil_mode else 0)) // step + 1
		if ceil_mode:  # no window starts in the padding
			count = torch.sym_min(count, (size + pad - 1) // step + 1)
		yield places(count, x)[:, None] * step - pad + places(width, x) * gap, size, pad


def windows(x: Tensor, rank: int, *settings: Sequence[Size], ceil_mode: bool) -> list[Windows]:
	"""Returns the windows of pooling over the last `rank` axes. `settings` are kernel, stride, padding and dilation."""
	return [inside(index, size) for index, size, _ in _reads(x, rank, *settings, ceil_mode=ceil_mode)]


def average(
	x: Tensor,
	rank: int,
	kernel: Sequence[Size],
	stride: Sequence[Size] = (),
	padding: Sequence[Size] = (0,),
	ceil_mode: bool = False,
	with_padding: bool = True,
	divisor: int | None = None,
) -> Tensor:
	"""Computes average pooling over the last `rank` axes by gathers and sums, so that its settings may be symbolic."""
	reads = list(_reads(x, rank, kernel, stride, padding, [1], ceil_mode=ceil_mode))
	count = x.new_ones(())
	for axis, (index, size, pad) in enumerate(reads, x.ndim - rank):
		nearest, used = inside(index, size)
		counted = (index < size + pad if with_padding else used).to(x.dtype).sum(1, keepdim=True)
		count = count[..., None] * counted[:, 0]
		x = sum_of_taps(x, axis, nearest, used, 1 / counted if x.is_floating_point() and not divisor else None)
	if not x.is_floating_point():
		return x.div(divisor or count, rounding_mode="trunc")
	return x / divisor if divisor else x


def _average_of_integers(rank: int, context: Context, x: Tensor, *settings: Any) -> Tensor | None:
	return None if x.is_floating_point() else average(x, rank, *settings)


for _rank in (1, 2, 3):
	RULES[getattr(aten, f"avg_pool{_rank}d").default] = partial(_average_of_integers, _rank)
	RULES[getattr(aten, f"max_pool{_rank}d").default] = partial(_max_pool, _rank, False)
	RULES[getattr(aten, f"max_pool{_rank}d_with_indices").default] = partial(_max_pool, _rank, True)


@formula(aten.max_unpool2d.default, aten.max_unpool3d.default)
def unpool(x: Tensor, indices: Tensor, output_size: Sequence[Size], *unused: Any) -> Tensor:
	"""Writes max unpooling as a scatter into zeros."""
	planes = x.shape[: -len(output_size)]
	indices, values = (part.reshape(*planes, math.prod(x.shape[len(planes) :])) for part in (indices, x))
	return x.new_zeros(*planes, math.prod(output_size)).scatter(-1, indices, values).reshape(*planes, *output_size)
