"""Functions of torch that turn a size among their arguments into a constant, written so that it stays symbolic."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_compat.functions import shape_as_tensor
from ...torch_compat.pytree import tree_leaves
from ...torch_compat.symbols import assume, tensor_of_sizes
from ..rewrites.basics import places, scalar
from ..rewrites.resample import affine_grid
from ..rewrites.rules import Size, is_fixed, same
from ..rewrites.triangles import triangle, unravel


def is_symbolic(*values: Any) -> bool:
	"""Returns whether any of the values, however nested, is a symbolic integer or float."""
	return any(isinstance(value, torch.SymInt | torch.SymFloat) for value in tree_leaves(values))


def listed(setting: Any) -> list[Size]:
	"""Returns a setting that is None, a number or a sequence as a list."""
	return [] if setting is None else list(setting) if isinstance(setting, Sequence) else [setting]


def functions_and_methods(**replacements: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
	"""Returns each replacement by both the function of torch and the method of a tensor that have its name."""
	return {getattr(owner, name): call for name, call in replacements.items() for owner in (torch, Tensor)}


def _linspace(start: Any, end: Any, steps: Size, *, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
	"""Counts from the nearer end, as PyTorch does. A model may cut the result to integers, so the rounding matters."""
	if not is_symbolic(start, end, steps) or (dtype and not dtype.is_floating_point):
		return None
	place = torch.arange(steps, device=device)
	first, last = (n.float() if isinstance(n, Tensor) else scalar(n, place, torch.float32) for n in (start, end))
	step = (last - first) / scalar(torch.sym_max(steps - 1, 1), place).float()
	is_early = place < torch.sym_max(steps // 2, 1)
	result = torch.where(is_early, first, last) + step * torch.where(is_early, place, place - (steps - 1)).float()
	return result.to(dtype or torch.get_default_dtype())


def _tensor_split(input: Tensor, sections: Any = None, dim: int = 0, **other_forms: Any) -> Any:
	if not isinstance(sections, int) or is_fixed(size := input.shape[dim]):
		return None
	starts = [n * (size // sections) + torch.sym_min(n, size % sections) for n in range(sections + 1)]
	return tuple(input.index_select(dim, places(end - start, input) + start) for start, end in pairwise(starts))


def _take_along(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
	if dim is None:
		return input.reshape(input.numel())[indices.reshape(indices.numel())]
	shape = [other if same(own, 1) else own for own, other in zip(input.shape, indices.shape)]
	shape[dim] = -1
	return input.expand(shape).gather(dim, indices.expand(shape))


def _as_tensor(data: Any, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
	data = list(data) if isinstance(data, torch.Size) else data
	return tensor_of_sizes(data, dtype=dtype, device=device) if is_symbolic(data) else None


def _shape(input: Tensor) -> Tensor:
	return tensor_of_sizes(list(input.shape), dtype=torch.int64, device="cpu")


def _new_tensor(like: Tensor, data: Any, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
	return _as_tensor(data, dtype or like.dtype, device or like.device)


def _triangle(upper: bool, *args: Any, **options: Any) -> Any:
	return triangle(upper, *args, **options) if is_symbolic(args, options) else None


def _fill_diagonal(x: Tensor, fill_value: Any, wrap: bool = False) -> Any:
	if x.ndim != 2 or wrap:
		return None
	return x.masked_fill_(places(x.shape[0], x)[:, None] == places(x.shape[1], x), fill_value)


def _narrow(input: Tensor, dim: int, start: Any, length: Size) -> Any:
	if not isinstance(start, Tensor):
		return None
	return input.index_select(dim, places(length, input) + torch.where(start < 0, start + input.shape[dim], start))


def _one_hot(tensor: Tensor, num_classes: Size = -1) -> Any:
	if same(num_classes, -1):
		num_classes = (tensor.max() + 1).item()
		assume(num_classes >= 1)
	return None if isinstance(num_classes, int) else (tensor[..., None] == places(num_classes, tensor)).long()


def _mean(input: Tensor, *args: Any, **options: Any) -> Any:
	if not input.is_complex():
		return None
	return torch.complex(*(part.mean(*args, **options) for part in (input.real, input.imag)))


def _kron(input: Tensor, other: Tensor) -> Tensor:
	rank = max(input.ndim, other.ndim)
	outer, inner = ((*[1] * (rank - part.ndim), *part.shape) for part in (input, other))
	blocks = input.reshape([n for size in outer for n in (size, 1)]) * other.reshape([n for m in inner for n in (1, m)])
	return blocks.reshape([size * block for size, block in zip(outer, inner)])


CALLS: dict[Any, Callable[..., Any]] = {
	F.one_hot: _one_hot,
	Tensor.fill_diagonal_: _fill_diagonal,
	Tensor.new_tensor: _new_tensor,
	torch.as_tensor: _as_tensor,
	shape_as_tensor: _shape,
	torch.tril_indices: partial(_triangle, False),
	torch.triu_indices: partial(_triangle, True),
	torch.unravel_index: lambda indices, shape: unravel(indices.long(), listed(shape)),
	F.affine_grid: lambda theta, size, align_corners=None: affine_grid(theta, size, bool(align_corners)),
	torch.linspace: _linspace,
	**functions_and_methods(kron=_kron, mean=_mean, narrow=_narrow, tensor_split=_tensor_split),
	**functions_and_methods(take=lambda input, index: input.reshape(input.numel())[index], take_along_dim=_take_along),
}
"""Each returns None to leave the call to torch."""
