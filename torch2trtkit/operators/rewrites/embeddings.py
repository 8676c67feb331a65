"""Embeddings in bags or of a limited norm, which torch writes with ONNX sequences and `Unique`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .basics import places


def embedding(
	input: Tensor, weight: Tensor, *, max_norm: float | None = None, norm_type: float = 2, **for_training: Any
) -> Tensor | None:
	"""Looks rows up and scales those above `max_norm` down, without writing to the table.

	Returns None with no limit.
	"""
	if max_norm is None:
		return None
	rows = F.embedding(input, weight)
	norm = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
	return torch.where(norm > max_norm, rows * (max_norm / (norm + 1e-7)), rows)


def embedding_bag(
	input: Tensor,
	weight: Tensor,
	offsets: Tensor | None = None,
	*,
	mode: str = "mean",
	per_sample_weights: Tensor | None = None,
	include_last_offset: bool = False,
	padding_idx: int | None = None,
	**options: Any,
) -> Tensor:
	"""Writes `F.embedding_bag` as a lookup and a reduction over each bag. An empty bag gives zeros."""
	limited = embedding(input, weight, **options)
	rows = F.embedding(input, weight) if limited is None else limited
	rows = rows if per_sample_weights is None else rows * per_sample_weights[..., None]
	used = (input != (-1 if padding_idx is None else padding_idx % weight.shape[0]))[..., None]
	rows = torch.where(used, rows, -torch.inf if mode == "max" else 0)
	if offsets is None:
		totals = rows.amax(1) if mode == "max" else rows.sum(1)
		counts = used.to(rows.dtype).sum(1)
	else:
		bag = torch.searchsorted(offsets, places(input.shape[0], input, offsets.dtype), right=True) - 1
		empty = rows.new_zeros(offsets.shape[0], weight.shape[1])
		kept = slice(-1 if include_last_offset else None)
		counts = empty[:, :1].index_add(0, bag, used.to(rows.dtype))[kept]
		if mode == "max":
			totals = empty.scatter_reduce(0, bag[:, None].expand_as(rows), rows, "amax", include_self=False)[kept]
		else:
			totals = empty.index_add(0, bag, rows)[kept]
	return torch.where(counts > 0, totals / counts.clamp(min=1) if mode == "mean" else totals, 0)
