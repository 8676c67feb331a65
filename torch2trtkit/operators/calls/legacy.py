"""The constructors of early torch, such as `torch.FloatTensor(...)` and `x.new(...)`, for sizes that are symbolic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...torch_compat.pytree import tree_leaves
from ...torch_compat.symbols import tensor_of_sizes
from ...torch_compat.tracing import is_fake, node_of
from ..rewrites.rules import same
from .sized import is_symbolic, listed

_NAMES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
TYPES = (Tensor, *(getattr(package, f"{name}Tensor") for package in (torch, torch.cuda) for name in _NAMES))
"""The classes that make a tensor when they are called. No mode sees such a call."""


def construct(kind: Any, *args: Any, device: Any = None) -> Tensor | None:
	"""Returns what `kind(*args)` makes, for one of `TYPES`, or None if torch can be left to make it."""
	dtype, own_device = dtype_and_device(kind)
	return _made(args, dtype, device or own_device)


def dtype_and_device(kind: Any) -> tuple[torch.dtype, str | None]:
	"""Returns the dtype and the device of the tensors that one of `TYPES` makes."""
	return (torch.get_default_dtype(), None) if kind is Tensor else (kind.dtype, "cuda" if kind.is_cuda else "cpu")


def _made(args: tuple[Any, ...], dtype: torch.dtype, device: Any) -> Tensor | None:
	"""Integers and a `torch.Size` give the shape of an uninitialised tensor. Any other sequence gives the values."""
	if len(args) == 1 and isinstance(args[0], torch.Size):
		args = tuple(args[0])
	if all(isinstance(size, int | torch.SymInt) for size in args):
		return torch.empty(args, dtype=dtype, device=device) if is_symbolic(args) else None
	if len(args) != 1 or not isinstance(args[0], list | tuple):
		return None
	values = [list(row) if isinstance(row, torch.Size) else row for row in args[0]]
	is_computed = is_symbolic(values) or any(isinstance(value, Tensor) for value in tree_leaves(values))
	return tensor_of_sizes(values, dtype=dtype, device=device) if is_computed else None


def _new(like: Tensor, *args: Any, device: Any = None) -> Tensor | None:
	return _made(args, like.dtype, device or like.device)


def _resize(tensor: Tensor, *sizes: Any) -> Tensor | None:
	"""`x.new().resize_(...)` is one more way to make a tensor."""
	shape = listed(sizes[0]) if len(sizes) == 1 else list(sizes)
	return _set_data(tensor, tensor.new_empty(shape)) if same(tensor.numel(), 0) else None


def _set_data(tensor: Tensor, value: Tensor) -> Tensor | None:
	"""A trace misses `x.data = y`, and would go on with the old values."""
	if isinstance(tensor, nn.Parameter) or not is_fake(tensor):
		return None
	node = node_of(tensor)
	is_alike = (value.dtype, value.ndim) == (tensor.dtype, tensor.ndim) and all(map(same, value.shape, tensor.shape))
	if node is not None and node.op == "placeholder" and is_alike:  # torch.export may refuse `set_` on an input
		return tensor.copy_(value)
	return tensor.set_(value)  # type: ignore[call-overload]


CALLS: dict[Any, Callable[..., Any]] = {
	Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
	Tensor.new: _new,
	Tensor.resize_: lambda tensor, *sizes, **options: None if options else _resize(tensor, *sizes),
	Tensor.resize_as_: lambda tensor, other, **options: None if options else _resize(tensor, other.shape),
}
"""Each returns None to leave the call to torch."""
