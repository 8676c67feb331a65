"""Reductions over an axis that may be empty, where ONNX leaves the result open or torch's translation is wrong."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import scalar
from .rules import RULES, Context, Size, aten, rewrite

Axes = int | Sequence[int] | None
_MEAN = 1
"""A loss's `reduction`."""


def _axes(x: Tensor, dim: Axes) -> list[int]:
	return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, dim: Axes) -> Size:
	"""How many elements go into each of the result's."""
	return math.prod(x.shape[axis] for axis in _axes(x, dim)) if x.ndim else 1


def _truth(every: bool, context: Context, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor | None:
	"""`all` or `any`, by counting. torch takes the extreme, and that of nothing is not 0."""
	dtype = torch.uint8 if x.dtype == torch.uint8 else torch.bool
	if isinstance(dim, Sequence) and not dim:  # here no axes mean none, and not all
		return x.bool().to(dtype)
	if not context.may_be(_count(x, dim), 0):
		return None
	flags = x.bool().int()
	found = (1 - flags if every else flags).sum(_axes(x, dim), keepdim)
	return (found == 0 if every else found > 0).to(dtype)


for _every, _packet in ((True, aten.all), (False, aten.any)):
	RULES |= dict.fromkeys((_packet.default, _packet.dim, _packet.dims), partial(_truth, _every))


def _nan_if_empty(x: Tensor, count: Size) -> Tensor:
	"""`x`, or NaN if `count` is 0. With no comparison, which TensorRT 8.5 cannot make of a size from the data."""
	present = scalar(count, x).clamp(max=1).to(x.dtype)
	return x * (present / present)


@rewrite(aten.mean.default, aten.mean.dim)
def mean(context: Context, x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor | None:
	"""Makes the mean over axes that may be empty NaN when they are, as in PyTorch."""
	if not context.may_be(count := _count(x, dim), 0):
		return None
	return _nan_if_empty(context.unchanged(aten.mean.dim, x.to(dtype or x.dtype), _axes(x, dim), keepdim), count)


@rewrite(aten.var.correction, torch.ops.prims.var.default)
def variance(
	context: Context, x: Tensor, dim: Axes = None, correction: Any = None, *, keepdim: bool = False
) -> Tensor | None:
	"""Writes a variance over axes that may have too few elements for its correction.

	With no more elements than the correction, PyTorch divides by 0, and torch's translation by a negative.
	"""
	count = _count(x, dim)
	correction = 1 if correction is None else correction
	if x.is_complex() or context.bounds.between(count)[0] >= max(correction, 1):
		return None
	centred = x - x.mean(_axes(x, dim), keepdim=True)
	total = scalar(count, x).to(x.dtype)
	return (centred * centred).mean(_axes(x, dim), keepdim) * (total / (total - correction).relu())


@rewrite(aten.mse_loss.default)
def squared_error(context: Context, x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor | None:
	"""Writes `mse_loss` of a tensor that may be empty through `mean`. torch's translation takes a mean of its own."""
	return (x - target).square().mean() if reduction == _MEAN and context.may_be(x.numel(), 0) else None
