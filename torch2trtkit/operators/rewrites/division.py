"""Division that rounds, and its remainders, with PyTorch's results for negatives and at whole quotients."""

from typing import Any

import torch
from torch import Tensor

from .arithmetic import are_integers, as_tensors, promoted
from .basics import quotient
from .rules import Context, aten, formula, rewrite


def _divide_integers(x: Any, y: Any, rounding_mode: str) -> Tensor:
	"""Divides nothing negative, so it does not matter which way the runtime's Div rounds."""
	a, b = as_tensors(x, y)
	if a.dtype == torch.uint8:
		return quotient(a, b)
	negative = a < 0
	flipped = torch.where(negative, -1 - a, a)  # the type's lowest value has no opposite
	if rounding_mode == "floor" and isinstance(y, int) and y > 0:
		whole = quotient(flipped, b)
		return torch.where(negative, -1 - whole, whole)
	size = b.abs()
	whole = quotient(flipped, size)
	exact = flipped - whole * size == torch.where(negative, size - 1, 0)
	whole = torch.where(negative & exact, whole + 1, whole)
	below = torch.where(exact, -whole, -1 - whole) if rounding_mode == "floor" else -whole
	return torch.where(negative != (b < 0), below, whole)


def _wraps(rest: Tensor, divisor: Tensor) -> Tensor:
	"""Where a remainder with the dividend's sign is not the one with the divisor's."""
	return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _floor_floats(a: Tensor, b: Tensor) -> Tensor:
	"""From the exact remainder, as Python does it: 1.0 // 0.1 is 9, though 1.0 / 0.1 is 10."""
	rest = a.fmod(b)
	near = (a - rest) / b
	near = torch.where(_wraps(rest, b), near - 1, near)
	whole = near.floor()
	return torch.where(b == 0, a / b, torch.where(near - whole > 0.5, whole + 1, whole))


@rewrite(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default)
def divide(context: Context, x: Any, y: Any, *, rounding_mode: str | None = "floor") -> Tensor | None:
	"""Writes `x // y`, and `torch.div` with a rounding mode, so that they round as PyTorch does."""
	if rounding_mode is not None and are_integers(x, y):
		return _divide_integers(x, y, rounding_mode)
	if rounding_mode == "floor":
		return _floor_floats(*as_tensors(x, y))
	return promoted(torch.div, context, x, y, rounding_mode=rounding_mode)


@formula(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(x: Any, y: Any) -> Tensor:
	"""Writes the remainder with the divisor's sign."""
	a, b = as_tensors(x, y)
	if are_integers(x, y):
		return a - _divide_integers(x, y, "floor") * b
	rest = a.fmod(b)
	return torch.where(_wraps(rest, b), rest + b, rest)


@rewrite(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(context: Context, x: Any, y: Any) -> Tensor:
	"""Writes the remainder with the dividend's sign. That of floats becomes Mod, which `passes.modulo` writes out."""
	a, b = as_tensors(x, y)
	if are_integers(x, y):
		return a - _divide_integers(x, y, "trunc") * b
	return context.unchanged(aten.fmod.Tensor, a, b)
