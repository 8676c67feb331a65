"""Lets a model build a grid of a dynamic size in NumPy, as in `np.meshgrid(np.arange(width), np.arange(height))`.

Such an array is a tensor in disguise until the model hands it to torch. What is not written here raises.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...operators.calls.sized import listed


def _dtype(dtype: Any) -> torch.dtype:
	return getattr(torch, np.dtype(dtype).type.__name__.rstrip("_"))  # `name` catches an error, which a trace refuses


def _tensor(value: Any) -> Tensor:
	return value.tensor if isinstance(value, Grid) else torch.from_numpy(np.array(value))


def _arithmetic(operation: Callable[[Any, Any], Any], *, reflected: bool = False) -> Callable[[Grid, Any], Grid]:
	def method(self: Grid, other: Any) -> Grid:
		own = self.tensor
		is_fraction = operation is operator.truediv or isinstance(other, float | torch.SymFloat)
		if is_fraction and not own.is_floating_point():
			own = own.double()
		if not isinstance(other, int | float | torch.SymInt | torch.SymFloat):
			other = _tensor(other)
		return Grid(operation(other, own) if reflected else operation(own, other))

	return method


def _immutable(self: Grid, other: Any) -> Grid:
	raise TypeError("an array of a dynamic size cannot be changed in place")


class Grid:
	"""Stands in for a NumPy array whose shape is symbolic."""

	__array_ufunc__ = None
	"""Makes a real array leave `array + grid` to the grid."""

	def __init__(self, tensor: Tensor) -> None:
		self.tensor = tensor

	__add__ = __radd__ = _arithmetic(operator.add)
	__mul__ = __rmul__ = _arithmetic(operator.mul)
	__sub__ = _arithmetic(operator.sub)
	__rsub__ = _arithmetic(operator.sub, reflected=True)
	__truediv__ = _arithmetic(operator.truediv)
	__iadd__ = __imul__ = __isub__ = __itruediv__ = _immutable

	@property
	def shape(self) -> tuple[int, ...]:
		"""The size of each axis."""
		return tuple(self.tensor.shape)

	@property
	def T(self) -> Grid:
		"""The array with its axes reversed."""
		return Grid(self.tensor.permute(tuple(reversed(range(self.tensor.ndim)))))

	def astype(self, dtype: Any) -> Grid:
		"""Converts the elements to a dtype of NumPy's."""
		return Grid(self.tensor.to(_dtype(dtype)))

	def flatten(self) -> Grid:
		"""Puts the elements in one row."""
		return Grid(self.tensor.flatten())

	def repeat(self, repeats: int, axis: int | None = None) -> Grid:
		"""Repeats each element along an axis."""
		tensor = self.tensor.flatten() if axis is None else self.tensor
		axis = (axis or 0) % tensor.ndim
		sizes = [*tensor.shape[: axis + 1], repeats, *tensor.shape[axis + 1 :]]
		return Grid(tensor.unsqueeze(axis + 1).expand(sizes).flatten(axis, axis + 1))

	def reshape(self, *shape: Any) -> Grid:
		"""Gives the elements another shape."""
		return Grid(self.tensor.reshape(*shape))

	def __getitem__(self, key: Any) -> Grid:
		return Grid(self.tensor[key])

	def __eq__(self, other: object) -> bool:
		raise TypeError("an array of a dynamic size cannot be compared")

	def __bool__(self) -> bool:
		raise TypeError("an array of a dynamic size has no truth value")

	def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
		raise TypeError("an array of a dynamic size has no values during a trace")

	def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
		return _OF_GRIDS[function](*args, **kwargs) if function in _OF_GRIDS else NotImplemented


def _arange(*ends: Any, dtype: Any = None) -> Grid:
	if not all(isinstance(end, int | torch.SymInt) for end in ends):
		raise TypeError("a range of a dynamic size must be one of integers")
	return Grid(torch.arange(*ends).to(_dtype(dtype or np.int64)))


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Grid:
	if np.dtype(dtype).kind != "f":  # which would need the engine to round as float64 does
		raise TypeError("linspace of a dynamic size must give floats")
	steps = torch.sym_max(num - 1, 1) if endpoint else num
	return (_arange(num) * (stop - start) / steps + start).astype(dtype)


def _meshgrid(*axes: Any, indexing: str = "xy") -> list[Grid]:
	return list(map(Grid, torch.meshgrid(*map(_tensor, axes), indexing=indexing)))


def _broadcast(array: Any, shape: Any) -> Grid:
	return Grid(_tensor(array).expand(listed(shape)))


def _joined(join: Callable[..., Tensor]) -> Callable[..., Grid]:
	def function(arrays: Sequence[Any], axis: int = 0) -> Grid:
		return Grid(join(list(map(_tensor, arrays)), axis))

	return function


def _tile(array: Any, reps: Any) -> Grid:
	tensor = _tensor(array)
	return Grid(tensor.repeat([1] * (tensor.ndim - len(listed(reps))) + listed(reps)))


MAKERS: dict[Any, Callable[..., Grid]] = {
	np.arange: _arange,
	np.broadcast_to: _broadcast,
	np.linspace: _linspace,
	np.tile: _tile,
}
"""What to call in the place of each of NumPy's functions, when a size among its arguments is symbolic."""
_OF_GRIDS: dict[Any, Callable[..., Any]] = {
	np.broadcast_to: _broadcast,
	np.concatenate: _joined(torch.cat),
	np.expand_dims: lambda a, axis: Grid(a.tensor.unsqueeze(axis)),
	np.meshgrid: _meshgrid,
	np.repeat: Grid.repeat,
	np.reshape: Grid.reshape,
	np.stack: _joined(torch.stack),
	np.tile: _tile,
}


def _to_torch(grid: Grid, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
	return grid.tensor.to(device=device, dtype=dtype).clone(memory_format=torch.contiguous_format)


TAKERS: dict[Any, Callable[..., Tensor]] = dict.fromkeys((torch.as_tensor, torch.from_numpy, torch.tensor), _to_torch)
"""What to call in the place of each of torch's functions, when its first argument is a `Grid`."""
