"""Building blocks that keep sizes symbolic, and use only operators that every target has."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...modules.detection import operators  # noqa: F401  (registers `quotient`)
from .rules import Context, Size

_FINE = 2**12  # its square fits a float32 mantissa


def places(count: Size, like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
	"""Returns the indices 0 to `count` - 1, on the device of `like`."""
	return torch.arange(count, device=like.device).to(dtype)


def scalar(number: Any, like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
	"""Returns a number, which may be symbolic, as a tensor with no axes on the device of `like`."""
	return torch.scalar_tensor(number, dtype=dtype, device=like.device)


def as_floats(x: Tensor) -> Tensor:
	"""Returns integers and booleans as float32, and floats as they are."""
	return x if x.is_floating_point() else x.float()


def quotient(dividend: Tensor, divisor: Tensor | Size) -> Tensor:
	"""Divides integers that are not negative, and rounds down."""
	divisor = divisor if isinstance(divisor, Tensor) else scalar(divisor, dividend, dividend.dtype)
	return torch.ops.torch2trtkit.quotient(dividend, divisor)


def exact_ratio(dividend: Tensor, divisor: Tensor | int) -> Tensor:
	"""Divides floats that hold positive whole numbers, and rounds as a CPU does.

	A GPU's division may be off in the last bit, which moves a pixel's edge. Here only a small rest has that error.
	"""
	rough = dividend / divisor
	if rough.dtype != torch.float32:
		return rough
	coarse = (rough * _FINE).floor() / _FINE
	return torch.where(dividend < _FINE, coarse + (dividend - coarse * divisor) / divisor, rough)


def residue(dividend: Tensor, divisor: Tensor | Size) -> Tensor:
	"""Returns the remainder of integers that are not negative."""
	return dividend - quotient(dividend, divisor) * divisor


def inside(index: Tensor, size: Size) -> tuple[Tensor, Tensor]:
	"""Returns the nearest index that is valid on an axis of that size, and whether this one was."""
	nearest = index.maximum(scalar(0, index, index.dtype)).minimum(scalar(size - 1, index, index.dtype))
	return nearest, nearest == index


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
	"""Gathers along `axis`, which is not negative and is replaced by the axes of `index`."""
	shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
	return x.index_select(axis, index.reshape(index.numel())).reshape(shape)


def along(x: Tensor, after: int) -> Tensor:
	"""Appends `after` axes of size 1 to `x`, to broadcast over those."""
	return x.reshape(*x.shape, *[1] * after) if after else x


def sum_of_taps(x: Tensor, axis: int, index: Tensor, used: Tensor, weights: Tensor | None = None) -> Tensor:
	"""Sums, for each row of `index`, the elements along `axis` that it names and `used` marks, times `weights`."""
	after = x.ndim - axis - 1
	taps = torch.where(along(used, after), take(x, axis, index), 0)
	return (taps if weights is None else taps * along(weights, after)).sum(axis + 1)


def overlap_add(x: Tensor, axis: int, size: Size, stride: int, padding: int = 0, dilation: int = 1) -> Tensor:
	"""Adds up overlapping windows at their places along one axis.

	`axis` holds the elements of a window and the next axis the windows. Both become one axis of `size`.
	"""
	width, count = x.shape[axis : axis + 2]
	place = places(size, x)[:, None] + padding
	if dilation == 1:  # only every `stride`th element of a window can land on one place
		element = residue(place, stride) + places((width + stride - 1) // stride, x) * stride
	else:
		element = places(width, x)
	start = place - element * dilation
	window, _ = inside(quotient(start.maximum(scalar(0, x)), stride), count)
	element, exists = inside(element, width)
	flat = x.reshape(*x.shape[:axis], width * count, *x.shape[axis + 2 :])
	return sum_of_taps(flat, axis, element * count + window, exists & (window * stride == start))


def as_rows(x: Tensor) -> Tensor:
	"""Reshapes `x` to a matrix that keeps its last axis."""
	return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def padded(x: Tensor, length: int, filler: float) -> Tensor:
	"""Pads the last axis with `filler` up to `length`, which it does not exceed."""
	if isinstance(x.shape[-1], int) and x.shape[-1] == length:
		return x
	return torch.cat([x, x.new_full((*x.shape[:-1], length), filler)], -1)[..., :length]


def extremes(context: Context, dtype: torch.dtype) -> tuple[Any, Any]:
	"""Returns the lowest and the highest value that a type has on the target."""
	if dtype.is_floating_point:
		return -math.inf, math.inf
	limits = torch.iinfo(torch.int32 if dtype == torch.int64 and not context.target.int64 else dtype)
	return limits.min, limits.max


def per_axis(setting: Sequence[Any], count: int) -> list[Any]:
	"""Returns a setting with a value for each of `count` axes. A single value holds for all."""
	return list(setting) * (count if len(setting) == 1 else 1)
