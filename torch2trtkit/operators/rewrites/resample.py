"""Nearest and antialiased resizing, affine grids and grid sampling."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .basics import along, exact_ratio, inside, places, scalar, sum_of_taps, take
from .rules import RULES, Context, Size, aten, formula, is_fixed, rewrite, same

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@lru_cache(maxsize=2**14)
def _picks_agree(old: int, new: int, factor: float | None) -> bool:
	"""Where a position falls on a pixel's edge, the choice depends on how it was rounded."""
	place = np.arange(new, dtype=np.float32)
	torchs = place * (np.float32(1 / factor) if factor else np.float32(old) / np.float32(new))
	onnxs = place / (np.float32(factor) if factor else np.float32(new) / np.float32(old))
	exact = np.arange(new) / factor if factor else np.arange(new) * old // new
	return all(np.array_equal(np.floor(torchs), np.floor(other)) for other in (onnxs, exact))


def _is_safe(context: Context, old: Size, new: Size, factor: float | None, centred: bool) -> bool:
	if centred:  # where a centre falls on an edge, ONNX takes the pixel before it, and PyTorch the one after
		return not factor % 1 if factor else same(new, 2 * old)
	if factor and math.log2(factor).is_integer():
		return True
	if (pairs := context.bounds.each((old, new))) is None:
		return not factor and (same(new, old) or same(new, 2 * old))
	return all(_picks_agree(*pair, factor) for pair in pairs if min(pair) > 0)


@rewrite(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def nearest(
	context: Context, x: Tensor, sizes: Sequence[Size] | None, factors: Any, *, centred: bool = False
) -> Tensor | None:
	"""Writes nearest resizing as gathers, for integers and where `Resize` could take another pixel than PyTorch."""
	sizes = sizes or [torch.sym_int(old * f) if f % 1 else old * int(f) for old, f in zip(x.shape[2:], factors)]
	axes = list(zip(x.shape[2:], sizes, factors or itertools.repeat(None)))
	if x.is_floating_point() and all(_is_safe(context, *axis, centred) for axis in axes):
		return None
	for axis, (old, new, factor) in enumerate(axes, 2):
		if factor or is_fixed(old, new):
			ratio = scalar(1 / factor if factor else int(old) / int(new), x, torch.float32)
		else:
			ratio = exact_ratio(scalar(old, x).float(), scalar(new, x).float())
		place = places(new, x, torch.float32)
		x = x.index_select(axis, inside(((place + 0.5 if centred else place) * ratio).long(), old)[0])
	return x


for _rank in (1, 2, 3):
	RULES[getattr(aten, f"_upsample_nearest_exact{_rank}d").vec] = partial(nearest, centred=True)


def _cubic(distance: Tensor, a: float) -> Tensor:
	near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
	far = (((distance - 5) * distance + 8) * distance - 4) * a
	return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _antialiased(
	radius: int, context: Context, x: Tensor, sizes: Sequence[Size], align_corners: bool, *factors: float | None
) -> Tensor:
	"""The filter is stretched by the ratio of the sizes, where that shrinks the image."""
	dtype = x.dtype
	x = x.float()
	for axis, new, factor in reversed(list(zip((2, 3), sizes, (*factors, None, None)))):
		old = x.shape[axis]
		if factor and not align_corners:
			ratio = scalar(1 / factor, x, x.dtype)
			whole = math.ceil(1 / factor)
		else:
			above, below = (old - 1, torch.sym_max(new - 1, 1)) if align_corners else (old, new)
			ratio = scalar(above, x).float() / scalar(below, x).float()
			whole = above // below + 1
			ratio = torch.where(scalar(new, x) > int(align_corners), ratio, 0)
		stretch = ratio.clamp(min=1)
		centre = ratio * (places(new, x, x.dtype)[:, None] + 0.5)
		index = (centre - radius * stretch + 0.5).floor() + places(2 * radius * whole + 1, x, x.dtype)
		distance = ((index - centre + 0.5) / stretch).abs()
		index, used = inside(index.long(), old)
		weights = torch.where(used, (1 - distance).relu() if radius == 1 else _cubic(distance, -0.5), 0)
		x = sum_of_taps(x, axis, index, weights != 0, weights / weights.sum(1, keepdim=True))
	return (x if dtype.is_floating_point else x.round().clamp(0, 255)).to(dtype)


RULES[aten._upsample_bilinear2d_aa.default] = partial(_antialiased, 1)
RULES[aten._upsample_bicubic2d_aa.default] = partial(_antialiased, 2)


def scaled(x: Tensor, factors: Sequence[Any], mode: str) -> Tensor:
	"""Resizes linearly or cubically by factors that follow a size, which torch would bake in.

	Corners are not aligned.
	"""
	for axis, factor in enumerate(factors, 2):
		old = x.shape[axis]
		cubic = mode == "bicubic"
		steps = places(torch.sym_int(old * factor), x, torch.float32)[:, None]
		position = (steps + 0.5) / scalar(factor, x, torch.float32) - 0.5
		reads = position.floor() + places(4 if cubic else 2, x, torch.float32) - int(cubic)
		distance = (position - reads).abs()
		weights = _cubic(distance, -0.75) if cubic else 1 - distance
		taps = take(x, axis, inside(reads.long(), old)[0])
		x = (taps * along(weights.to(x.dtype), x.ndim - axis - 1)).sum(axis + 1)
	return x


@formula(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool) -> Tensor:
	"""Takes the place of `F.affine_grid`, which bakes in the size.

	It uses sums, as a matrix product would round the positions to TF32.
	"""
	rank = len(size) - 2
	sides = []
	for after, count in enumerate(reversed(size[2:])):
		span = torch.sym_max(count - 1, 1) if align_corners else count
		sides.append(along((2 * places(count, theta, theta.dtype) - (count - 1)) / span, after).expand(*size[2:]))
	points = torch.stack([*sides, torch.ones_like(sides[0])], -1).reshape(1, math.prod(size[2:]), 1, rank + 1)
	return (points * theta[:, None]).sum(3).reshape(theta.shape[0], *size[2:], rank)


def _bounded(position: Tensor, size: Size, padding: int, align_corners: bool) -> Tensor:
	last = scalar(size - 1, position).to(position.dtype)
	if padding == _REFLECTION:
		start, span = (0, last.clamp(min=1)) if align_corners else (-0.5, last + 1)
		turns = (position - start) / (2 * span)
		position = start + span - ((turns - turns.floor()) * 2 * span - span).abs()
	return position if padding == _ZEROS else position.relu().minimum(last)


def _taps(x: Tensor, size: Size, mode: int, padding: int, align_corners: bool) -> list[tuple[Tensor, Tensor]]:
	"""The places along one axis that the normalized positions `x` read, each with its weight."""
	position = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2
	if mode == _CUBIC:
		reads = [position.floor() + offset for offset in (-1, 0, 1, 2)]
		taps = [
			(_bounded(at, size, padding, align_corners).round(), _cubic((position - at).abs(), -0.75)) for at in reads
		]
	elif mode == _NEAREST:
		taps = [(_bounded(position, size, padding, align_corners).round(), torch.ones_like(x))]
	else:
		position = _bounded(position, size, padding, align_corners)
		below = position.floor()
		taps = [(below, 1 - (position - below)), (below + 1, position - below)]
	found = [(*inside(at, size), weight) for at, weight in taps]
	return [(at.long(), torch.where(used, weight, 0)) for at, used, weight in found]


@rewrite(aten.grid_sampler.default, aten.grid_sampler_2d.default)
def grid_sample(context: Context, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor | None:
	"""Writes `grid_sample` as weighted gathers, where the target has no `GridSample` for this rank, mode and opset."""
	target = context.target
	batch, channels = x.shape[:2]
	plane = x.shape[2:]
	has_it = not context.lacks("GridSample") and context.opset >= 16 and (len(plane) == 2 or target.grid_sample_5d)
	if has_it and (context.opset <= target.max_grid_sample_opset or mode == _NEAREST):
		return None
	count = math.prod(grid.shape[1:-1])
	cells = math.prod(plane)
	positions = reversed(grid.reshape(batch, count, len(plane)).unbind(2))
	table = x.reshape(batch, channels, cells).transpose(1, 2).reshape(batch * cells, channels)
	terms = []
	for corner in itertools.product(*(_taps(at, size, mode, padding, corners) for at, size in zip(positions, plane))):
		row = places(batch, x)[:, None]
		for (index, _), size in zip(corner, plane):
			row = row * size + index
		weight = math.prod((weight for _, weight in corner[1:]), start=corner[0][1])
		terms.append(torch.nn.functional.embedding(row, table) * weight[..., None])
	return sum(terms[1:], terms[0]).transpose(1, 2).reshape(batch, channels, *grid.shape[1:-1])


RULES[aten.grid_sampler_3d.default] = lambda context, *args: aten.grid_sampler(*args)
