"""Finding the highest scores, and the rows that have them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LOWEST = -1e30
"""The score of a row that does not exist."""
_ONE_STAGE = 24
"""Up to this many times k, a second stage costs more than it saves."""
_TWO_STAGES = 100
"""The same for a third."""


def numbers(values: Sequence[Any], like: Tensor) -> Tensor:
	"""Returns sizes as an int64 vector on the device of `like`."""
	return torch.cat([torch.zeros(1, dtype=torch.int64, device=like.device) + value for value in values])


def fenced(values: Tensor, filler: float = 0) -> Tensor:
	"""Adds a last column, which ends a fused region of TensorRT 8.

	A region with many inputs and outputs runs in half precision whatever its layers ask for, so they are kept small.
	`passes.fences` removes the column for later targets. It can do so only while callers index from the start.
	"""
	return F.pad(values, (0, 1), value=filler)


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
	"""Returns `scores.topk(k)`, between fences that end the fused regions of TensorRT 8."""
	values, places = fenced(scores, 2 * LOWEST).topk(k)
	return fenced(values)[..., :k], fenced(places)[..., :k]


def pick(table: Tensor, rows: Tensor) -> Tensor:
	"""Gathers `table[b, rows[b, ...]]` for each image b, from a table of [B, N] or [B, N, C]."""
	starts = torch.arange(table.shape[0], device=rows.device) * table.shape[1]
	rows = rows + starts.view(-1, *[1] * (rows.ndim - 1))
	if table.ndim == 2:
		return F.embedding(rows, table.reshape(-1, 1)).squeeze(-1)
	return F.embedding(rows, table.reshape(-1, table.shape[2]))


def top_k(scores: Tensor, lengths: Sequence[int], k: int, bounds: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
	"""Returns the k best of each of the L runs that make up `scores` [B, N], as scores and places in N.

	Both are [B, L, k]. TensorRT takes a row's length in time, however many rows there are. So the runs are searched
	side by side, and a long one in stages: its k best lie in the k groups whose own best are highest. Where the
	lengths are not fixed, `bounds` limits them, which gives every tensor here a fixed size.
	"""
	starts = numbers([0, *accumulate(lengths[:-1])], scores)[:, None]
	ends = starts + numbers(lengths, scores)[:, None]
	longest = max(bounds or lengths)

	def scores_at(places: Tensor) -> Tensor:
		return torch.where(places < ends, pick(scores, places.minimum(ends - 1)), LOWEST)

	def first(count: int) -> Tensor:
		return (starts + torch.arange(count, device=scores.device))[None]

	if longest <= _ONE_STAGE * k:
		values, order = largest(scores_at(first(max(longest, k))), k)
		return values, (starts + order).minimum(ends - 1)
	depth = 1 if longest <= _TWO_STAGES * k else 2
	members = round((longest / k) ** (1 / (depth + 1)))
	step = -(-longest // members**depth)

	def peaks_at(places: Tensor, size: int) -> Tensor:
		return scores_at(places).unflatten(2, (size, -1)).amax(2)

	def spread(places: Tensor, step: int) -> Tensor:
		return (places[:, :, None] + torch.arange(members, device=scores.device)[:, None] * step).flatten(2)

	chosen = starts + largest(peaks_at(first(members**depth * step), members**depth), k)[1]
	for is_last in (False, True)[-depth:]:
		places = spread(chosen, step)
		step *= members
		values, order = largest(scores_at(places) if is_last else peaks_at(spread(places, step), members), k)
		chosen = pick(places.flatten(0, 1), order.flatten(0, 1)).view_as(order)
	return values, chosen.minimum(ends - 1)


def best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
	"""Returns the k best of `scores` [B, N] and their places, both [B, k]. N is fixed."""
	if k <= scores.shape[1] <= _ONE_STAGE * k:
		return largest(scores, k)
	values, places = top_k(scores, [scores.shape[1]], k)
	return values.squeeze(1), places.squeeze(1)
