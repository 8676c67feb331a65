"""The layer that has the runtime work on torch's tensors, in torch's memory and on its current stream."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from ..backend import cuda
from ..errors import ExportError, summarize
from ..inputs.arrays import to_array
from ..spec.nesting import CONSTANTS
from ..torch_compat.cuda import current_stream_handle
from .capture_gate import device_synchronization_held
from .device import Copies, Cpu, Gpu, Tensors
from .exchange import phantom_of
from .transfers import SideStreams


class TorchCpu(Cpu):
	"""Does the work of `Cpu` with torch."""

	device: Any = torch.device("cpu")
	stack: Any = staticmethod(torch.stack)

	def dtype(self, name: str) -> torch.dtype:
		return getattr(torch, name)

	def take(self, value: Any) -> torch.Tensor:
		if isinstance(value, torch.Tensor):
			return value.detach() if value.requires_grad else value
		if isinstance(value, np.ndarray):
			return torch.from_numpy(value if value.flags.writeable and min((0, *value.strides)) == 0 else value.copy())
		if hasattr(value, "__dlpack__"):
			return torch.from_dlpack(value)
		phantom_of(value, 0)  # which waits for the array's stream, as torch does not
		return torch.as_tensor(value)

	def give(self, tensors: Tensors, as_numpy: bool) -> Tensors:
		return {name: to_array(tensor) for name, tensor in tensors.items()} if as_numpy else tensors

	def writable(self) -> AbstractContextManager[Any]:
		return torch.inference_mode(False)


class TorchGpu(TorchCpu, Gpu):
	"""Does the work of `Gpu` with torch."""

	has_kernels = True
	waits = False
	out_of_memory = torch.cuda.OutOfMemoryError

	def __init__(self, device: torch.device) -> None:
		self.device = device
		self.index = device.index

	def identity(self, value: Any) -> Hashable:
		if type(value) is torch.Tensor:
			return value.data_ptr(), value.shape, value.stride(), value.dtype, value.is_neg(), value.is_cuda
		return value if type(value) in CONSTANTS else ...

	def empty(self, shape: Sequence[int], dtype: Any) -> torch.Tensor:
		return torch.empty(shape, dtype=dtype, device=self.device)

	def view(self, memory: Any, shape: Sequence[int], dtype: Any) -> torch.Tensor:
		return memory[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)

	def copy_by_kernel(self, copies: Copies) -> None:
		"""A kernel holds only an address. `copy_` would become a node that is tied to today's allocation there."""
		try:
			for destination, source in copies:
				torch.mul(source, True, out=destination)
		except RuntimeError as error:  # a dtype with no such kernel, or a capture that another thread has spoiled
			raise cuda.CudaError(summarize(error)) from error

	def call(self, function: Callable[..., Any], *args: Any) -> Any:
		if torch.cuda.current_device() != self.index:
			with torch.cuda.device(self.device):
				return self.call(function, *args)
		if torch.cuda.is_current_stream_capturing():
			raise ExportError(
				"an engine cannot be called while a CUDA graph is being captured.",
				remedy="Call it outside the capture; it replays graphs of its own.",
			)
		return function(*args)

	def exclusive(self) -> AbstractContextManager[Any]:
		return device_synchronization_held()

	def current_stream(self) -> torch.cuda.Stream:
		return torch.cuda.current_stream(self.device)

	def current_handle(self) -> int:
		return current_stream_handle(self.index)

	def is_ready(self, handle: int) -> bool:
		if torch.cuda.current_device() != self.index or current_stream_handle(self.index) != handle:
			return False
		return not (handle and torch.cuda.is_current_stream_capturing())  # the default stream cannot be captured

	def adopt(self, stream: cuda.Stream) -> torch.cuda.Stream:
		return torch.cuda.ExternalStream(stream.handle, self.device)

	def using(self, stream: Any) -> Any:
		return torch.cuda.stream(stream)

	def transfers(self) -> SideStreams:
		return SideStreams(self.device)
