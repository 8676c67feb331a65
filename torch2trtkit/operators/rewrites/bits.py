"""Bit operations on integers, which no TensorRT has, from arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .arithmetic import as_tensors
from .basics import places, quotient, residue, scalar
from .rules import RULES, Context, aten, formula

Logic = Callable[[Tensor, Tensor], Tensor]


def _powers(context: Context, like: Tensor) -> Tensor:
	"""The value of each bit, but for the sign's."""
	limits = torch.iinfo(like.dtype)
	count = min(limits.bits - (limits.min < 0), 63 if context.target.int64 else 31)
	return (scalar(2, like) ** places(count, like)).to(like.dtype)


def _bitwise(logic: Logic, context: Context, x: Any, y: Any) -> Tensor:
	"""A negative number has the opposite bits of -1 - x, which is not negative."""
	a, b = as_tensors(x, y)
	if a.dtype == torch.bool:
		return logic(a, b)
	is_low_mask = isinstance(y, int) and 0 < y < min(2**30, torch.iinfo(a.dtype).max) and not y & (y + 1)
	if logic is torch.logical_and and is_low_mask:
		return a % (y + 1)
	powers = _powers(context, a)
	signed = a.dtype != torch.uint8

	def flipped(number: Tensor, negative: Tensor) -> Tensor:
		return torch.where(negative, -1 - number, number) if signed else number

	def bits(number: Tensor) -> Tensor:
		digits = residue(quotient(flipped(number, number < 0)[..., None], powers), 2)
		return (digits > 0) != (number < 0)[..., None]

	negative = logic(a < 0, b < 0)
	return flipped(torch.where(logic(bits(a), bits(b)) != negative[..., None], powers, 0).sum(-1).to(a.dtype), negative)


def _of_integers(rule: Callable[..., Tensor], context: Context, x: Any, y: Any) -> Tensor | None:
	are_flags = all(isinstance(operand, Tensor) and operand.dtype == torch.bool for operand in (x, y))
	return None if are_flags else rule(context, x, y)


@formula(aten.bitwise_not.default)
def invert(x: Tensor) -> Tensor | None:
	"""Writes `bitwise_not` of integers as a subtraction."""
	return None if x.dtype == torch.bool else (255 if x.dtype == torch.uint8 else -1) - x


def _shift(left: bool, context: Context, x: Any, y: Any) -> Tensor:
	a, count = as_tensors(x, y)
	powers = _powers(context, a)
	# In two halves, as the sign's bit has no positive value.
	for half in (quotient(count, 2), count - quotient(count, 2)):
		factor = powers[half.long().clamp(max=len(powers) - 1).reshape(half.numel())].reshape(half.shape)
		a = a * factor if left else a // factor
	return a


for _names, _rule in {
	("bitwise_and", "__and__"): partial(_bitwise, torch.logical_and),
	("bitwise_or", "__or__"): partial(_bitwise, torch.logical_or),
	("bitwise_xor", "__xor__"): partial(_bitwise, torch.logical_xor),
	("bitwise_left_shift", "__lshift__"): partial(_shift, True),
	("bitwise_right_shift", "__rshift__"): partial(_shift, False),
}.items():
	for _packet in (getattr(aten, name) for name in _names):
		for _overload in {"Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor"}.intersection(_packet.overloads()):
			RULES[getattr(_packet, _overload)] = partial(_of_integers, _rule)
