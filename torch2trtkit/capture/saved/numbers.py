"""Keeps the sizes of a traced model as numbers. torch.jit.trace computes them in tensors with no axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.pytree import tree_map_only


@dataclass
class Number:
	"""Stands for a tensor with no axes, until an operator needs the tensor."""

	value: Any
	dtype: torch.dtype
	is_plain: bool = False
	"""Whether it promotes types as a Python number does."""
	made: Tensor | None = None
	"""The tensor, once an operator has written into it."""

	@classmethod
	def of(cls, value: Any) -> Number:
		"""Returns what stands for the tensor that TorchScript makes of a Python number."""
		if isinstance(value, bool | torch.SymBool):
			return cls(value, torch.bool)
		return cls(value, torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64)

	def tensor(self) -> Tensor:
		"""Returns the tensor. In a trace it follows the sizes that the number does."""
		if self.made is not None:
			return self.made
		make: Any = torch.tensor if isinstance(self.value, int | float) else torch.scalar_tensor
		return make(self.value, dtype=self.dtype)


def as_tensors(value: Any) -> Any:
	"""Returns `value` with a tensor in the place of each `Number`."""
	return tree_map_only(Number, Number.tensor, value)


def _divide(dividend: Any, divisor: Any, rounding: str | None = None) -> Any:
	floors = rounding == "floor" or (rounding == "trunc" and dividend >= 0 and divisor > 0)
	return dividend // divisor if floors else None


_ARITHMETIC: dict[str, Callable[..., Any]] = {
	"aten::add": lambda a, b, alpha: a + b * alpha,
	"aten::div": _divide,
	"aten::floor_divide": operator.floordiv,
	"aten::mul": operator.mul,
	"aten::neg": operator.neg,
	"aten::remainder": operator.mod,
	"aten::rsub": lambda a, b, alpha: b - a * alpha,
	"aten::sub": lambda a, b, alpha: a - b * alpha,
}
_READS = ("aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "aten::item")


def compute(kind: str, args: Sequence[Any]) -> Any:
	"""Returns the result of an instruction on integers that stand for tensors, or None if it is no such thing."""
	first = args[0] if args else None
	if not isinstance(first, Number) or not all(_is_integer(arg) or isinstance(arg, str) for arg in args):
		return None
	if kind in _READS:
		return first.value
	function = _ARITHMETIC.get(kind.removesuffix("_"))
	value = function and function(*(arg.value if isinstance(arg, Number) else arg for arg in args))
	if value is None:
		return None
	result = first if kind.endswith("_") else Number.of(value)
	result.value = value
	return result


def _is_integer(value: Any) -> bool:
	if isinstance(value, Number):
		return value.made is None and value.dtype == torch.int64
	return isinstance(value, int | torch.SymInt)
