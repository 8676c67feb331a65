"""Mixed types, integer products, and the angle and distance of a point. torch's are inexact or missing."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import as_floats, scalar
from .rules import RULES, Context, aten, formula, rewrite


def as_tensors(first: Any, second: Any) -> tuple[Tensor, Tensor]:
	"""Returns two operands, of which one may be a number, in the type of their result."""
	like = first if isinstance(first, Tensor) else second
	dtype = torch.result_type(*({torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(x), x) for x in (first, second)))
	a, b = (x.to(dtype) if isinstance(x, Tensor) else scalar(x, like, dtype) for x in (first, second))
	return a, b


def are_integers(*operands: Any) -> bool:
	"""Returns whether none of these tensors and numbers is a float or complex."""
	return not any(
		x.is_floating_point() or x.is_complex() if isinstance(x, Tensor) else isinstance(x, float | torch.SymFloat)
		for x in operands
	)


def promoted(op: Any, context: Context, x: Any, y: Any, **options: Any) -> Tensor | None:
	"""Applies `op` to operands of one type, or returns None if torch's exporter can see to that.

	It cannot promote integers by a float that comes first, as in 1.0 - mask, or is symbolic.
	"""
	is_awkward = isinstance(x, float | torch.SymFloat) or isinstance(y, torch.SymFloat)
	has_integers = any(isinstance(part, Tensor) and are_integers(part) for part in (x, y))
	return op(*as_tensors(x, y), **options) if is_awkward and has_integers else None


RULES |= {op: partial(promoted, op) for op in (aten.add.Tensor, aten.div.Tensor, aten.mul.Tensor, aten.sub.Tensor)}


@rewrite(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def integer_product(context: Context, x: Tensor, y: Tensor) -> Tensor | None:
	"""Writes a matrix product of integers as a sum of terms. TensorRT multiplies only matrices of floats."""
	if not are_integers(x, y):
		return None
	if y.ndim == 1:
		return (x * y).sum(-1).to(x.dtype)
	terms = x[..., None] * (y if x.ndim == 1 else y[..., None, :, :])
	context.require_room(terms.numel(), "the terms of a product of integers")
	return terms.sum(-2).to(x.dtype)


@formula(aten.signbit.default, torch.ops.prims.signbit.default)
def sign_bit(x: Tensor) -> Tensor:
	"""Writes `signbit` as comparisons."""
	return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0  # the second test finds -0


@formula(aten.atan2.default)
def atan2(y: Tensor, x: Tensor) -> Tensor:
	"""Writes `atan2` from the arctangent of a ratio of at most 1, with the signs of zeros respected."""
	y, x = map(as_floats, (y, x))
	y_negative, x_negative = (sign_bit(part) for part in (y, x))
	y = y.abs()
	x = x.abs()
	low = y.minimum(x)
	high = y.maximum(x)
	angle = torch.where(low == high, torch.where(high > 0, 1, low), low / torch.where(high > 0, high, 1)).atan()
	angle = torch.where(y > x, math.pi / 2 - angle, angle)
	angle = torch.where(x_negative, math.pi - angle, angle)
	return torch.where(y_negative, -angle, angle)


@formula(aten.hypot.default)
def hypotenuse(x: Tensor, y: Tensor) -> Tensor:
	"""Writes `hypot` with its operands scaled, so that no square overflows."""
	high = x.abs().maximum(y.abs())
	scale = torch.where(high > 0, high, 1)
	length = high * ((x / scale).square() + (y / scale).square()).sqrt()
	return torch.where(x.isinf() | y.isinf(), math.inf, length)


@formula(aten.angle.default)
def angle(z: Tensor) -> Tensor | None:
	"""Writes the angle of a complex tensor as `atan2` of its parts, and that of integers as floats."""
	if are_integers(z):
		return z.float().angle()
	return atan2(*reversed(torch.view_as_real(z).unbind(-1))) if z.is_complex() else None
