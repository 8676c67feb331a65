"""The mode that takes over calls of torch during a trace, and those that no other file has."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...torch_compat.functions import base_of
from ..rewrites.basics import as_floats
from ..rewrites.embeddings import embedding, embedding_bag
from ..rewrites.unique import bin_count
from . import legacy, pooling, sized, spectral


def _equal(input: Tensor, other: Tensor) -> Any:
	"""A truth value that stays symbolic, as a check on values needs."""
	return input.shape == other.shape and (input == other).all().item()


def _strided(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
	"""Strides count in the memory behind a view, which an ONNX graph does not have."""
	base = base_of(input)
	offset = input.storage_offset() if storage_offset is None else storage_offset
	return torch.ops.aten.as_strided(base.permute(base.dim_order()).reshape(-1), size, stride, offset)


def _batch_norm(input: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor | None:
	"""An engine keeps no running statistics, and in training the result does not depend on them."""
	return F.batch_norm(input, None, None, **options) if options["training"] and running_mean is not None else None


def _weighted_count(input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor | None:
	"""torch 2.11 traces the sums as integers."""
	return None if weights is None else bin_count(input, weights, minlength)


def _covariance(input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor | None:
	if input.is_complex():
		return None
	x = as_floats(torch.atleast_2d(input))
	weights = math.prod((w.to(x.dtype) for w in (fweights, aweights) if w is not None), start=torch.ones_like(x[0]))
	total = weights.sum()
	centred = x - (x * (weights / total)).sum(1, keepdim=True)
	freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
	return (centred @ (centred * weights).T / freedom.relu()).squeeze()


def _correlation(input: Tensor) -> Tensor | None:
	if (covariance := _covariance(input)) is None:
		return None
	if not covariance.ndim:
		return covariance / covariance
	deviation = covariance.diagonal().sqrt()
	return (covariance / deviation[:, None] / deviation).clamp(-1, 1)


_CALLS: dict[Any, Callable[..., Any]] = {
	**legacy.CALLS,
	**pooling.CALLS,
	**sized.CALLS,
	**spectral.CALLS,
	F.batch_norm: _batch_norm,
	F.embedding: embedding,
	F.embedding_bag: embedding_bag,
	Tensor.data.__get__: torch.detach,  # type: ignore[attr-defined]
	**sized.functions_and_methods(allclose=lambda *args, **kwargs: torch.isclose(*args, **kwargs).all().item()),
	**sized.functions_and_methods(as_strided=_strided),
	**sized.functions_and_methods(bincount=_weighted_count, corrcoef=_correlation, cov=_covariance, equal=_equal),
}
"""Functions that torch lets a mode take over. Each returns None to leave the call to torch."""


class Calls(TorchFunctionMode):
	"""A mode that replaces calls of torch by forms that keep sizes symbolic and can be translated."""

	def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		kwargs = kwargs or {}
		if torch.compiler.is_dynamo_compiling() or func not in _CALLS or kwargs.get("out") is not None:
			return func(*args, **kwargs)
		result = _CALLS[func](*args, **kwargs)
		return func(*args, **kwargs) if result is None else result
