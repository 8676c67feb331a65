"""Integers, booleans and mixed types, where PyTorch takes them and the operator's translation does not."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.pytree import tree_map_only
from . import nans  # noqa: F401  (its rules for clamps are built on)
from .arithmetic import are_integers, as_tensors
from .basics import quotient
from .rules import RULES, Context, aten, formula


def _renamed(op: Any, context: Context, *args: Any, **options: Any) -> Any:
	"""torch's exporter promotes the operands only under an operator's main name."""
	return op(*args, **options)


_MAIN_NAMES = {"divide": "div", "true_divide": "div", "multiply": "mul", "subtract": "sub", "not_equal": "ne"}
_MAIN_NAMES |= {"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le"}
for _alias, _name in _MAIN_NAMES.items():
	for _overload in ("Tensor", "Scalar"):
		RULES[getattr(getattr(aten, _alias), _overload)] = partial(_renamed, getattr(torch, _name))
RULES |= dict.fromkeys((aten.concat.default, aten.concatenate.default), partial(_renamed, torch.cat))


@formula(aten.stack.default)
def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor | None:
	"""Writes `stack` of tensors of several types as `cat`, which promotes them."""
	return torch.cat([x.unsqueeze(dim) for x in parts], dim) if len({x.dtype for x in parts}) > 1 else None


@formula(aten.pow.Tensor_Tensor)
def power(base: Tensor, exponent: Tensor) -> Tensor | None:
	"""Promotes a base of integers for an exponent of floats. ONNX gives the result the base's type."""
	return torch.pow(*as_tensors(base, exponent)) if are_integers(base) and exponent.is_floating_point() else None


def _on_flags(op: Any, otherwise: Any, context: Context, *args: Any, **options: Any) -> Any:
	"""Computes on booleans as int32."""
	if any(isinstance(x, Tensor) and x.dtype != torch.bool for x in args):
		return otherwise and otherwise(context, *args, **options)
	result = op(*tree_map_only(Tensor, Tensor.int, args), **options)
	return result if result.is_floating_point() else result.bool()


def _add_product(product: Any, context: Context, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
	return x * int(beta) + product(a, b).to(x.dtype) * int(alpha) if are_integers(x, a, b) else None


RULES |= {op.default: partial(_add_product, torch.matmul) for op in (aten.addmm, aten.addmv, aten.baddbmm)}
RULES[aten.addbmm.default] = partial(_add_product, lambda a, b: (a @ b).sum(0))
RULES[aten.addr.default] = partial(_add_product, lambda a, b: a[:, None] * b)
for _op in (
	*(aten.addr.default, aten.heaviside.default, aten.isclose.default, aten.ldexp.Tensor),
	*(aten.clamp_max.Tensor, aten.clamp_min.Tensor),
):
	RULES[_op] = partial(_on_flags, _op, RULES.get(_op))


@formula(aten.linear.default)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
	"""Writes a linear layer of integers as a matrix product."""
	return x @ weight.t() + (0 if bias is None else bias) if are_integers(x) else None


@formula(aten.bilinear.default)
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
	"""Writes a bilinear layer of integers as a linear one on the products of its inputs."""
	return linear((x[..., None] * y[..., None, :]).flatten(-2), weight.flatten(1), bias)


@formula(aten.gcd.default, torch.ops.prims.gcd.default)
def greatest_common_divisor(x: Tensor, y: Tensor) -> Tensor:
	"""Writes Euclid's algorithm with the remainder that is nearest to 0, which takes at most a step for each bit."""
	x, y = (part.abs() for part in as_tensors(x, y))
	for _ in range(torch.iinfo(x.dtype).bits):
		rest = x - quotient(x, y.clamp(min=1)) * y
		x, y = torch.where(y == 0, x, y), rest.minimum(y - rest).clamp(min=0)
	return x
