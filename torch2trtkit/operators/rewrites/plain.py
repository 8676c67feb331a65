"""Simple operators that torch translates wrongly, for only some types, or into ONNX sequences."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.symbols import free_unbacked_symbols
from .arithmetic import as_tensors
from .basics import inside, places
from .rules import RULES, Context, Refusal, Size, aten, formula, rewrite, same


def _at_least(rank: int, context: Context, parts: Sequence[Tensor]) -> list[Tensor]:
	return [(torch.atleast_1d, torch.atleast_2d, torch.atleast_3d)[rank - 1](part) for part in parts]


for _rank in (1, 2, 3):
	RULES[getattr(aten, f"atleast_{_rank}d").Sequence] = partial(_at_least, _rank)
RULES[aten.hstack.default] = lambda c, parts: torch.cat(_at_least(1, c, parts), int(parts[0].ndim > 1))
RULES[aten.vstack.default] = lambda c, parts: torch.cat(_at_least(2, c, parts), 0)
RULES[aten.dstack.default] = lambda c, parts: torch.cat(_at_least(3, c, parts), 2)


@rewrite(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(context: Context, x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor | None:
	"""Drops the listed axes that are 1. A tensor in an engine has one rank, so the data may not decide that."""
	if isinstance(dim, int) and x.ndim and same(x.shape[dim], 1):
		return None
	listed = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
	for axis in sorted({axis % x.ndim for axis in listed} if x.ndim else (), reverse=True):
		size = x.shape[axis]
		if same(size, 1):
			x = x.squeeze(axis)
		elif context.may_be(size, 1) and free_unbacked_symbols(size):
			raise Refusal(
				f"drops axis {axis} only when the data leaves one element on it, and an engine has one rank; "
				"name the axis that is always 1, as in nonzero().squeeze(1)"
			)
		elif context.may_be(size, 1) and size == 1:  # the comparison records a guard
			x = x.select(axis, 0)
	return x


def _whole(context: Context, x: Tensor) -> Tensor | None:
	return None if x.is_floating_point() else x


def _never_special(answer: bool, context: Context, x: Tensor) -> Tensor | None:
	return None if x.is_floating_point() or x.is_complex() else torch.full_like(x, answer, dtype=torch.bool)


def _extreme_number(extreme: Any, context: Context, x: Tensor, y: Tensor) -> Tensor:
	x, y = as_tensors(x, y)
	return torch.where(x == x, torch.where(y == y, extreme(x, y), x), y)


RULES |= dict.fromkeys((aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default), _whole)
RULES[aten.isnan.default] = partial(_never_special, False)
RULES[aten.isfinite.default] = partial(_never_special, True)
RULES[aten.fmax.default] = partial(_extreme_number, torch.maximum)
RULES[aten.fmin.default] = partial(_extreme_number, torch.minimum)


def _softmax(op: Any, context: Context, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor | None:
	"""Integers are cast to `dtype` first."""
	return None if x.is_floating_point() else op(x.to(dtype), dim)


RULES |= {op: partial(_softmax, op) for op in (aten.softmax.int, aten.log_softmax.int)}


@formula(aten.native_layer_norm.default)
def layer_norm(x: Tensor, shape: Sequence[Size], weight: Any, bias: Any, eps: float) -> Any:
	"""Computes the statistics of a layer norm beside it, as TensorRT's has only one output."""
	variance, mean = torch.var_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
	return aten.layer_norm(x, shape, weight, bias, eps), mean, (variance + eps).rsqrt()


@formula(aten.pixel_shuffle.default)
def pixel_shuffle(x: Tensor, factor: int) -> Tensor | None:
	"""Writes `pixel_shuffle` of a tensor that is not of floats as reshapes and a transpose."""
	if x.is_floating_point():
		return None
	*lead, channels, height, width = x.shape
	blocks = x.reshape(math.prod(lead) * (channels // factor**2), factor, factor, height, width)
	return blocks.permute(0, 3, 1, 4, 2).reshape(*lead, channels // factor**2, height * factor, width * factor)


@formula(aten.pad.default)
def pad(x: Tensor, pads: Sequence[Size], mode: str = "constant", value: Any = None) -> Tensor | None:
	"""Writes replicate padding with a negative amount as gathers.

	ONNX cuts before it pads, and so may lose the edge.
	"""
	if mode != "replicate" or not any(isinstance(amount, int) and amount < 0 for amount in pads):
		return None
	for after, (before, behind) in enumerate(zip(pads[::2], pads[1::2])):
		size = x.shape[-1 - after]
		x = x.index_select(-1 - after, inside(places(size + before + behind, x) - before, size)[0])
	return x


@formula(aten.flip.default)
def flip(x: Tensor, dims: Sequence[int]) -> Tensor | None:
	"""Drops the flip of a tensor that is always empty. TensorRT cannot start a slice at its last element."""
	return x if any(same(size, 0) for size in x.shape) else None
