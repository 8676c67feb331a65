"""Distances between all pairs of points."""

import math
from typing import Any

import torch
from torch import Tensor

from .rules import MOST_ELEMENTS, Context, aten, rewrite
from .triangles import triangle

_NO_PRODUCT = 2
"""The `compute_mode` with which PyTorch takes the differences however many points there are."""


@rewrite(aten.cdist.default, aten._cdist_forward.default)
def distances(context: Context, x: Tensor, y: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
	"""Writes `cdist` from the differences of all pairs, while those fit.

	The product that PyTorch takes for many points cancels badly in TF32.
	"""
	batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
	elements = math.prod(batch) * x.shape[-2] * y.shape[-2] * x.shape[-1]
	if p == 2 and compute_mode != _NO_PRODUCT and (context.bounds.most(elements) or math.inf) > MOST_ELEMENTS // 4:
		squares = (x * x).sum(-1)[..., None] + (y * y).sum(-1)[..., None, :] - 2 * x @ y.mT
		return squares.relu().sqrt()
	context.require_room(elements, "the differences of all pairs")
	apart = (x[..., None, :] - y[..., None, :, :]).abs()
	if p == 0:
		return (apart > 0).to(x.dtype).sum(-1)
	if p == math.inf:
		return apart.amax(-1)
	return (apart * apart).sum(-1).sqrt() if p == 2 else (apart**p).sum(-1) ** (1 / p)


@rewrite(aten.pdist.default, aten._pdist_forward.default)
def distances_within(context: Context, x: Tensor, p: float = 2) -> Tensor:
	"""Writes `pdist` as the upper triangle of the distances between all rows."""
	count = x.shape[0]
	rows, columns = triangle(True, count, count, 1, device=x.device).unbind(0)
	return distances(context, x, x, p).reshape(count * count).index_select(0, rows * count + columns)
