"""Fold, deformable convolution, and convolution of integers or with kernels or groups that follow the batch."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401  (registers its operators)
from torch import Tensor

from .arithmetic import are_integers
from .basics import along, inside, overlap_add, per_axis, places, take
from .rules import RULES, Context, Size, aten, formula, is_fixed, rewrite

Numbers = Sequence[int]


def _fold(x: Tensor, sizes: Sequence[Size], *settings: Numbers) -> Tensor:
	"""[N, C, *kernel, *windows] to [N, C, *sizes]. `settings` are the strides, paddings and dilations."""
	rank = len(sizes)
	x = x.permute(0, 1, *(2 + axis + offset for axis in range(rank) for offset in (0, rank)))
	for axis, numbers in enumerate(zip(sizes, *settings)):
		x = overlap_add(x, 2 + axis, *numbers)
	return x


@formula(aten.col2im.default)
def fold(x: Tensor, sizes: Sequence[Size], kernel: Numbers, gaps: Numbers, pads: Numbers, steps: Numbers) -> Tensor:
	"""Writes `F.fold` as gathers and sums, one axis at a time."""
	counts = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in zip(sizes, kernel, gaps, pads, steps)]
	channels = x.shape[-2] // math.prod(kernel)
	folded = _fold(x.reshape(math.prod(x.shape[:-2]), channels, *kernel, *counts), sizes, steps, pads, gaps)
	return folded.reshape(*x.shape[:-2], channels, *sizes)


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
	return y if bias is None else y + along(bias, y.ndim - 2)


def _convolve(
	context: Context,
	x: Tensor,
	weight: Tensor,
	bias: Tensor | None = None,
	stride: Numbers = (1,),
	padding: Numbers | str = (0,),
	dilation: Numbers = (1,),
	groups: Size = 1,
) -> Tensor | None:
	"""A matrix product with the patches, since a convolution layer has one shape of weights, and takes floats."""
	if is_fixed(groups, *weight.shape) and not are_integers(x):
		return None
	if x.ndim < weight.ndim:
		return _convolve(context, x[None], weight, bias, stride, padding, dilation, groups)[0]  # type: ignore[index]
	batch = x.shape[0]
	kernel = weight.shape[2:]
	counts = []
	rank = len(kernel)
	context.require_room(x.numel() * math.prod(kernel), "its patches")
	pads = [0] * rank if isinstance(padding, str) else per_axis(padding, rank)
	for axis, (width, step, pad, gap) in enumerate(zip(kernel, per_axis(stride, rank), pads, per_axis(dilation, rank))):
		size = x.shape[2 + 2 * axis]
		reach = gap * (width - 1)
		pad, total = (reach // 2, reach) if padding == "same" else (pad, 2 * pad)
		counts.append((size + total - reach - 1) // step + 1)
		index, used = inside(places(width, x)[:, None] * gap - pad + places(counts[-1], x) * step, size)
		x = torch.where(along(used, rank - axis - 1), take(x, 2 + 2 * axis, index), 0)
	depth = math.prod(weight.shape[1:])
	patches = x.permute(0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)).reshape(
		batch, groups, depth, math.prod(counts)
	)
	y = weight.reshape(groups, weight.shape[0] // groups, depth) @ patches
	return _with_bias(y.reshape(batch, weight.shape[0], *counts), bias)


def _convolve_transposed(
	context: Context,
	x: Tensor,
	weight: Tensor,
	bias: Tensor | None = None,
	stride: Numbers = (1,),
	padding: Numbers = (0,),
	output_padding: Numbers = (0,),
	groups: Size = 1,
	dilation: Numbers = (1,),
) -> Tensor | None:
	if x.ndim < weight.ndim:
		y = _convolve_transposed(context, x[None], weight, bias, stride, padding, output_padding, groups, dilation)
		return None if y is None else y[0]
	batch = x.shape[0]
	plane = x.shape[2:]
	kernel = weight.shape[2:]
	depth = weight.shape[0] // groups
	steps, pads, gaps, extras = (per_axis(one, len(kernel)) for one in (stride, padding, dilation, output_padding))
	sizes = [
		(n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in zip(plane, kernel, steps, pads, gaps, extras)
	]
	has_it = (context.target.strided_dilated_deconvolution or 1 in (max(gaps), max(steps))) and not are_integers(x)
	if has_it and is_fixed(groups, *weight.shape) and (max(gaps) == 1 or all(map(operator.lt, extras, steps))):
		if is_fixed(*extras):
			return None
		# `output_size` has set the padding. The most that it can be is cut back.
		x = aten.convolution(x, weight, bias, steps, pads, gaps, True, [step - 1 for step in steps], groups)
		for axis, size in enumerate(sizes, 2):
			x = x.index_select(axis, places(size, x))
		return x
	shape = (batch, groups * weight.shape[1], *kernel, *plane)
	context.require_room(math.prod(shape), "its patches")
	kernels = weight.reshape(groups, depth, math.prod(weight.shape[1:])).transpose(1, 2)
	patches = kernels @ x.reshape(batch, groups, depth, math.prod(plane))
	return _with_bias(_fold(patches.reshape(shape), sizes, steps, pads, gaps).to(x.dtype), bias)


for _rank in (1, 2, 3):
	_transposed = getattr(aten, f"conv_transpose{_rank}d")
	RULES[_transposed.default if _rank == 1 else _transposed.input] = _convolve_transposed
	RULES[getattr(aten, f"conv{_rank}d").default] = _convolve
	RULES[getattr(aten, f"conv{_rank}d").padding] = _convolve


@rewrite(torch.ops.torchvision.deform_conv2d.default)
def deformable(
	context: Context, x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor | None:
	"""Writes a deformable convolution as grid sampling and a 1x1 convolution, where the target or opset lacks it."""
	if not context.lacks("DeformConv") and context.opset >= 19:
		return None
	steps = settings[:2]
	pads = settings[2:4]
	gaps = settings[4:6]
	(groups, parts, masked) = settings[6:]
	batch, channels = x.shape[:2]
	plane = offsets.shape[2:]
	kernel = weight.shape[2:]
	offsets = offsets.reshape(batch * parts, *kernel, 2, *plane)
	grid = []
	floats = partial(places, like=x, dtype=x.dtype)
	for axis in (1, 0):
		base = along(floats(kernel[axis]) * gaps[axis], 3 - axis) + along(floats(plane[axis]) * steps[axis], 1 - axis)
		grid.append((2 * (offsets[:, :, :, axis] + base - pads[axis]) + 1) / x.shape[2 + axis] - 1)
	taps = math.prod(kernel)
	cells = math.prod(plane)
	sampled = F.grid_sample(
		x.reshape(batch * parts, channels // parts, *x.shape[2:]),
		torch.stack(grid, -1).reshape(batch * parts, taps, cells, 2),
		align_corners=False,
	)
	if masked:
		sampled = sampled * mask.reshape(batch * parts, 1, taps, cells)
	columns = sampled.reshape(batch, channels * taps, *plane)
	return F.conv2d(columns, weight.reshape(weight.shape[0], weight.shape[1] * taps, 1, 1), bias, groups=groups)
