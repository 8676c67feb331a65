"""Arrays on the host and on the GPU for a runtime with no torch. They have the methods of a tensor that it uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .exchange import CUDA, phantom, relabelled


class _Array:
	shape: Any
	dtype: Any
	strides: Any
	device: Any

	def to(self: Any, *targets: Any, copy: bool = False) -> Any:
		"""Returns the array on the device and in the dtype among `targets`."""
		dtype = next((target for target in targets if isinstance(target, np.dtype)), self.dtype)
		device = next((target for target in targets if not isinstance(target, np.dtype)), self.device)
		if not copy and dtype == self.dtype and device == self.device:
			return self
		empty: Any = np.empty(self.shape, dtype).view(HostArray) if device == "cpu" else device.empty(self.shape, dtype)
		return empty.copy_(self)

	def clone(self) -> Any:
		"""Returns a contiguous copy."""
		return self.to(copy=True)

	def stride(self) -> tuple[int, ...]:
		"""Returns the strides in elements."""
		return tuple(step // self.dtype.itemsize for step in self.strides)

	def is_neg(self) -> bool:
		"""Returns False. Only a tensor can carry a sign apart from its memory."""
		return False

	def aminmax(self: Any) -> tuple[Any, Any]:
		"""Returns the least and the greatest value."""
		host = self.cpu()
		return host.min(), host.max()


class HostArray(_Array, np.ndarray):
	"""A NumPy array."""

	is_cpu = True
	device: Any = "cpu"

	def cpu(self) -> Any:
		"""Returns the array itself."""
		return self

	def copy_(self, source: Any) -> Any:
		"""Overwrites the array, and returns it."""
		self[...] = source.cpu()
		return self

	def data_ptr(self) -> int:
		"""Returns the address."""
		return self.ctypes.data

	def is_contiguous(self) -> bool:
		"""Returns whether the elements lie in order, with no gaps."""
		return self.flags.c_contiguous


class GpuArray(_Array):
	"""An array in GPU memory, which other libraries take through DLPack or `__cuda_array_interface__`.

	There are no kernels here, so a change of dtype or of layout goes through the host.
	"""

	is_cpu = False

	def __init__(self, view: np.ndarray, device: Any) -> None:
		self._view = lambda: view  # hidden, as a debugger would read it
		self._address = view.ctypes.data if view.size else 0
		self.shape = view.shape
		self.ndim = view.ndim
		self.dtype = view.dtype
		self.strides = view.strides
		self.device = device

	def __repr__(self) -> str:
		return f"GpuArray({list(self.shape)}, {self.dtype}, {self.device})"

	def __len__(self) -> int:
		return len(self._view())

	def __getitem__(self, index: int | slice | None) -> "GpuArray":
		if not isinstance(index, int | slice | None):
			raise TypeError("a GpuArray takes one number or slice as its index. Use numpy(), or another library.")
		return GpuArray(self._view()[index, ...], self.device)

	@property
	def __cuda_array_interface__(self) -> dict[str, Any]:
		return self._view().__array_interface__ | {"data": (self._address, False), "stream": None}

	def __dlpack__(self, *, dl_device: Any = None, copy: bool | None = None, **options: Any) -> Any:
		if copy or dl_device not in (None, self.__dlpack_device__()):
			raise BufferError("a GpuArray is shared as it is. Its numpy() copies it to the host.")
		return relabelled(self._view().__dlpack__(), *self.__dlpack_device__())

	def __dlpack_device__(self) -> tuple[int, int]:
		return CUDA, self.device.index

	def data_ptr(self) -> int:
		"""Returns the address on the GPU."""
		return self._address

	def is_contiguous(self) -> bool:
		"""Returns whether the elements lie in order, with no gaps."""
		return self._view().flags.c_contiguous

	def contiguous(self) -> "GpuArray":
		"""Returns the array, or a contiguous copy."""
		return self if self.is_contiguous() else self.clone()

	def viewed_as(self, shape: Sequence[int], dtype: Any) -> "GpuArray":
		"""Returns an array over the start of the same memory."""
		return GpuArray(phantom(self._address, shape, dtype, None, self), self.device)

	def numpy(self) -> np.ndarray:
		"""Returns a copy on the host."""
		return self._downloaded()[0]

	def cpu(self) -> HostArray:
		"""Returns a copy on the host, for the runtime."""
		return self.numpy().view(HostArray)

	def tolist(self) -> Any:
		"""Returns the values as nested lists."""
		return self.numpy().tolist()

	def item(self) -> Any:
		"""Returns the only value."""
		return self.numpy().item()

	def copy_(self, source: Any) -> "GpuArray":
		"""Overwrites the array with one of the same shape, and returns it."""
		if not self.is_contiguous():
			host, span, start = self._downloaded()
			host[...] = source.cpu()
			self.device.copy("HtoD", start, span.ctypes.data, span.nbytes)
		elif source.is_cpu or source.dtype != self.dtype or not source.is_contiguous():
			host = np.ascontiguousarray(source.cpu(), self.dtype)
			self.device.copy("HtoD", self._address, host.ctypes.data, host.nbytes)
		else:
			self.device.copy("DtoD", self._address, source.data_ptr(), self._view().nbytes)
		return self

	def _downloaded(self) -> tuple[np.ndarray, np.ndarray, int]:
		"""The array on the host, the bytes from its first element to its last, and where those are on the GPU."""
		reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides)] if self._address else []
		before = -sum(reach for reach in reaches if reach < 0)
		span = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
		start = self._address - before
		self.device.copy("DtoH", span.ctypes.data, start, span.nbytes if self._address else 0)
		return np.ndarray(self.shape, self.dtype, span.data, before, self.strides), span, start
