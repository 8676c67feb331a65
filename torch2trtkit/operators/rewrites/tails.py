"""Functions whose translations overflow or cancel far from the usual values, where samples seldom go."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arithmetic import as_tensors
from .basics import as_floats
from .rules import RULES, Context, aten, formula

_SMALL = 1 / 8
"""Below this, seven terms of a series are exact in float32. Above it, adding 1 costs three bits at most."""


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
	"""The constant term comes first."""
	result = x * coefficients[-1]
	for coefficient in reversed(coefficients[1:-1]):
		result = (result + coefficient) * x
	return result + coefficients[0]


def _near_zero(x: Tensor, term: Callable[[int], float], elsewhere: Tensor) -> Tensor:
	small = x.clamp(-_SMALL, _SMALL)
	return torch.where(x == small, small * _polynomial(small, [term(n) for n in range(1, 8)]), elsewhere)


@formula(aten.log1p.default)
def log1p(x: Tensor) -> Tensor:
	"""Writes log(1 + x) with a series near 0, where the sum would lose x."""
	return _near_zero(x := as_floats(x), lambda n: -((-1) ** n) / n, (x + 1).log())


@formula(aten.expm1.default, aten.special_expm1.default)
def expm1(x: Tensor) -> Tensor:
	"""Writes exp(x) - 1 with a series near 0, where the difference would cancel."""
	return _near_zero(x := as_floats(x), lambda n: 1 / math.factorial(n), x.exp() - 1)


def _log_add(log_of_base: float, context: Context, x: Tensor, y: Tensor) -> Tensor:
	x, y = as_tensors(x, y)
	apart = torch.where(x == y, 0, (x - y).abs())  # two infinities are equal too
	return x.maximum(y) + (apart * -log_of_base).exp().log1p() / log_of_base


RULES[aten.logaddexp.default] = partial(_log_add, 1.0)
RULES[aten.logaddexp2.default] = partial(_log_add, math.log(2))


@formula(aten.log_sigmoid.default)
def log_sigmoid(x: Tensor) -> Tensor:
	"""Writes the logarithm of the sigmoid so that it stays finite far below 0."""
	return x.clamp(max=0) - (-x.abs()).exp().log1p()


def _erfcx_fit() -> list[float]:
	"""Of erfcx(x) / t in u = 2t - 1, where t = 2 / (2 + x) takes every x from 0 on."""

	def exact(u: Any) -> Any:
		t = (u + 1) / 2
		return torch.special.erfcx(torch.from_numpy(2 / t - 2)).numpy() / t

	return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(exact, 10)).tolist()


_ERFCX = _erfcx_fit()


def _scaled_tail(x: Tensor) -> Tensor:
	"""erfcx of |x|."""
	t = 2 / (2 + x.abs())
	return t * _polynomial(2 * t - 1, _ERFCX)


@formula(aten.erfc.default, aten.special_erfc.default)
def erfc(x: Tensor) -> Tensor:
	"""Writes `erfc` from a polynomial fit of `erfcx`, as 1 - erf(x) cancels for large x."""
	x = as_floats(x)
	tail = _scaled_tail(x) * (-x * x).exp()
	return torch.where(x < 0, 2 - tail, tail)


@formula(aten.special_erfcx.default)
def erfcx(x: Tensor) -> Tensor:
	"""Writes exp(x * x) * erfc(x) from a polynomial fit."""
	tail = _scaled_tail(x := as_floats(x))
	return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


@formula(aten.special_log_ndtr.default)
def log_ndtr(x: Tensor) -> Tensor:
	"""Writes the logarithm of the normal distribution function so that it stays accurate in both tails."""
	x = as_floats(x) / math.sqrt(2)
	half = _scaled_tail(x) / 2
	return torch.where(x < 0, half.log() - x * x, (-half * (-x * x).exp()).log1p())
