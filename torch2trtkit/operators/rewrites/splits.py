"""Splits of a dynamic axis, which torch writes as ONNX sequences that no TensorRT has, and rolls by a dynamic size."""

from collections.abc import Sequence
from itertools import accumulate

from torch import Tensor

from .basics import places, scalar
from .rules import Size, aten, formula, is_fixed


@formula(aten.split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[Size], dim: int = 0) -> list[Tensor] | None:
	"""Writes a split into parts of dynamic sizes as gathers."""
	if is_fixed(*sizes):
		return None
	return [x.index_select(dim, places(size, x) + start) for start, size in zip(accumulate([0, *sizes]), sizes)]


@formula(aten.split.Tensor)
def split(x: Tensor, size: Size, dim: int = 0) -> list[Tensor] | None:
	"""Writes a split with a dynamic length or part size as slices. The number of parts gets a guard."""
	length = x.shape[dim]
	if is_fixed(size, length):
		return None
	whole = int((length + size - 1) // size) - 1  # the number of parts is a condition on the size
	return [x.narrow(dim, n * size, size if n < whole else length - whole * size) for n in range(whole + 1)]


@formula(aten.unbind.int)
def unbind(x: Tensor, dim: int = 0) -> list[Tensor] | None:
	"""Writes `unbind` of a dynamic axis as selections, which puts a guard on its size."""
	size = x.shape[dim]
	return None if isinstance(size, int) else [x.select(dim, index) for index in range(size)]


@formula(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor | None:
	"""Writes a roll by a dynamic shift as gathers."""
	if all(isinstance(shift, int) for shift in shifts):
		return None
	y = x if dims else x.reshape(x.numel())
	for shift, dim in zip(shifts, dims or [0]):
		y = y.index_select(dim, (places(y.shape[dim], x) - shift) % scalar(y.shape[dim], x))
	return y.reshape(x.shape)
