"""Diagonals, triangles and other selections whose number follows from the sizes alone."""

from typing import Any

import torch
from torch import Tensor

from .basics import inside, places, quotient, residue, take
from .rules import Size, aten, formula, same


def _first_places(flags: Tensor, count: Size) -> Tensor:
	"""Where the first `count` true elements are in the flattened tensor, and -1 for those that it lacks."""
	flags = flags.reshape(flags.numel())
	rank = flags.long().cumsum(0) - 1
	spare = places(flags.shape[0], flags)
	found = spare.new_full((count + flags.shape[0],), -1)
	return take(
		found.scatter(0, torch.where(flags & (rank < count), rank, spare + count), spare), 0, places(count, rank)
	)


def unravel(flat: Tensor, shape: Any) -> tuple[Tensor, ...]:
	"""Converts flat indices, which are not negative, to a tensor of indices for each axis of `shape`."""
	rows: list[Tensor] = []
	for size in reversed(shape):
		rows.insert(0, residue(flat, size))
		flat = quotient(flat, size)
	return tuple(rows)


@formula(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor | None:
	"""Writes `nonzero_static` as a running count and a scatter, with no size that depends on the data."""
	if not x.ndim:
		return x.new_zeros(size, 0, dtype=torch.int64)
	flat = _first_places(x != 0, size)
	return torch.where(flat[:, None] < 0, fill_value, torch.stack(unravel(flat.clamp(min=0), x.shape), 1))


def _lower_count(rows: Size, columns: Size, offset: int) -> Size:
	def up_to(last: Size) -> Size:
		"""Rows of 1 to `last` elements, cut off at the matrix's width."""
		whole = torch.sym_min(last := torch.sym_max(last, 0), columns)
		return whole * (whole + 1) // 2 + (last - whole) * columns

	return up_to(rows + offset) - up_to(offset)


def triangle(upper: bool, row: Size, col: Size, offset: int = 0, *, dtype: Any = None, **options: Any) -> Tensor:
	"""Computes `triu_indices` or `tril_indices` for sizes that may be symbolic."""
	rows, columns = (torch.arange(size, device=options.get("device")) for size in (row, col))
	above = columns - rows[:, None]
	count = row * col - _lower_count(row, col, offset - 1) if upper else _lower_count(row, col, offset)
	flat = _first_places(above >= offset if upper else above <= offset, count)
	return torch.stack(unravel(flat, (row, col))).to(dtype or torch.int64)


@formula(aten.diagonal.default, aten.diagonal_copy.default)
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor | None:
	"""Writes the diagonal of floats as a gather.

	torch's translation multiplies by a mask, which makes NaN of an inf off the diagonal.
	"""
	if not x.is_floating_point():
		return None
	moved = x.movedim((first, second), (-2, -1))
	*lead, rows, columns = moved.shape
	top = max(-offset, 0)
	left = max(offset, 0)
	step = places(torch.sym_max(torch.sym_min(rows - top, columns - left), 0), x)
	return moved.reshape(*lead, rows * columns).index_select(-1, (step + top) * columns + step + left)


@formula(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
	"""Writes `diagonal_scatter` as a gather and a choice by a mask."""
	if same(source.shape[-1], 0):
		return x
	moved = x.movedim((first, second), (-2, -1))
	rows = places(moved.shape[-2], x)[:, None]
	columns = places(moved.shape[-1], x)
	values = take(source.to(x.dtype), source.ndim - 1, inside(rows + min(offset, 0), source.shape[-1])[0])
	return torch.where(columns - rows == offset, values, moved).movedim((-2, -1), (first, second))
