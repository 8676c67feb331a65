"""Integer division and products, and the angle and distance of a point. torch's are inexact, wrong or missing."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import quotient, scalar
from .rules import RULES, Context, aten, rewrite


def as_tensors(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number, in the type of their result."""
    like = first if isinstance(first, Tensor) else second
    dtype = torch.result_type(*({torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(x), x) for x in (first, second)))
    a, b = (x.to(dtype) if isinstance(x, Tensor) else scalar(x, like, dtype) for x in (first, second))
    return a, b


def _are_integers(*operands: Any) -> bool:
    return not any(
        x.is_floating_point() or x.is_complex() if isinstance(x, Tensor) else isinstance(x, float | torch.SymFloat)
        for x in operands
    )


def _promoted(op: Any, context: Context, x: Any, y: Any, **options: Any) -> Tensor | None:
    """torch's exporter cannot promote integers by a float that comes first, as in 1.0 - mask, or is symbolic."""
    is_awkward = isinstance(x, float | torch.SymFloat) or isinstance(y, torch.SymFloat)
    has_integers = any(isinstance(part, Tensor) and _are_integers(part) for part in (x, y))
    return op(*as_tensors(x, y), **options) if is_awkward and has_integers else None


RULES |= {op: partial(_promoted, op) for op in (aten.add.Tensor, aten.div.Tensor, aten.mul.Tensor, aten.sub.Tensor)}


@rewrite(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default)
def divide(context: Context, x: Any, y: Any, *, rounding_mode: str | None = "floor") -> Tensor | None:
    """Divides nothing negative, so it does not matter which way the runtime's Div rounds."""
    if rounding_mode is None or not _are_integers(x, y):
        return _promoted(torch.div, context, x, y, rounding_mode=rounding_mode)
    a, b = as_tensors(x, y)
    if a.dtype == torch.uint8:
        return quotient(a, b)
    unlike, a, b = (a < 0) != (b < 0), a.abs(), b.abs()
    whole = quotient(a, b)
    below = torch.where(whole * b == a, -whole, -1 - whole) if rounding_mode == "floor" else -whole
    return torch.where(unlike, below, whole)


@rewrite(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(context: Context, x: Any, y: Any, rounding_mode: str = "floor") -> Tensor | None:
    whole = divide(context, x, y, rounding_mode=rounding_mode) if _are_integers(x, y) else None
    if whole is None:
        return None
    a, b = as_tensors(x, y)
    return a - whole * b


@rewrite(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(context: Context, x: Any, y: Any) -> Tensor | None:
    return remainder(context, x, y, "trunc")


@rewrite(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def integer_product(context: Context, x: Tensor, y: Tensor) -> Tensor | None:
    """TensorRT multiplies only matrices of floats."""
    if not _are_integers(x, y):
        return None
    if y.ndim == 1:
        return (x * y).sum(-1).to(x.dtype)
    terms = x[..., None] * (y if x.ndim == 1 else y[..., None, :, :])
    context.require_room(terms.numel(), "the terms of a product of integers")
    return terms.sum(-2).to(x.dtype)


@rewrite(aten.signbit.default, torch.ops.prims.signbit.default)
def sign_bit(context: Context, x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0  # the second test finds -0


@rewrite(aten.atan2.default)
def atan2(context: Context, y: Tensor, x: Tensor) -> Tensor:
    y, x = (part if part.is_floating_point() else part.float() for part in (y, x))
    y_negative, x_negative = (sign_bit(context, part) for part in (y, x))
    y, x = y.abs(), x.abs()
    low, high = y.minimum(x), y.maximum(x)
    angle = torch.where(low == high, torch.where(high > 0, 1, low), low / torch.where(high > 0, high, 1)).atan()
    angle = torch.where(y > x, math.pi / 2 - angle, angle)
    angle = torch.where(x_negative, math.pi - angle, angle)
    return torch.where(y_negative, -angle, angle)


@rewrite(aten.hypot.default)
def hypotenuse(context: Context, x: Tensor, y: Tensor) -> Tensor:
    high = x.abs().maximum(y.abs())
    scale = torch.where(high > 0, high, 1)  # so that no square overflows
    return high * ((x / scale).square() + (y / scale).square()).sqrt()


@rewrite(aten.angle.default)
def angle(context: Context, z: Tensor) -> Tensor | None:
    return atan2(context, *reversed(torch.view_as_real(z).unbind(-1))) if z.is_complex() else None
