"""What the runtime needs of the CPU and of a GPU, done with NumPy and CUDA's driver. `with_torch` overrides it."""

import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from ..backend import cuda
from ..spec.nesting import CONSTANTS
from ..spec.shapes import BFLOAT16
from .arrays import GpuArray, HostArray
from .exchange import phantom, phantom_of

Tensors = dict[str, Any]
"""Tensors by name: torch's, or those of `arrays`."""
Run = Callable[[Tensors], Tensors]
Copies = Sequence[tuple[Any, Any]]
"""Pairs of a destination and its source."""
capturing = threading.RLock()
_LARGEST_REUSED = 2**26


class Cpu:
	"""Makes the runtime's tensors from a caller's arrays, and the reverse."""

	device: Any = "cpu"
	"""What a tensor here has as its `device`."""
	stack: Any = staticmethod(np.stack)

	def dtype(self, name: str) -> Any:
		"""Returns the dtype of that name."""
		return np.dtype("float32" if name == BFLOAT16 else name)

	def take(self, value: Any) -> Any:
		"""Returns a tensor of a caller's array, which shares its memory if it can."""
		if not isinstance(value, np.ndarray):
			raise TypeError("Without a torch that can use this device, pass a NumPy array.")
		return value.view(HostArray)

	def give(self, tensors: Tensors, as_numpy: bool) -> Tensors:
		"""Returns tensors as a caller gets them. `as_numpy` says that it passed only NumPy's arrays."""
		return {name: np.asarray(tensor) if tensor.is_cpu else tensor for name, tensor in tensors.items()}

	def writable(self) -> AbstractContextManager[Any]:
		"""Returns a context whose new tensors any later call may write to."""
		return nullcontext()


class _Stream(cuda.Stream):
	"""A stream that is ordered with CUDA's default one, and the memory that its work is done with."""

	def __init__(self) -> None:
		super().__init__(blocking=True)
		self.cuda_stream = self.handle
		self.spare: dict[int, list[cuda.Memory]] = defaultdict(list)


class Gpu(Cpu):
	"""One GPU, on which each thread has a stream."""

	has_kernels = False
	"""Whether a CUDA graph can hold copies that change a dtype or a layout."""
	waits = True
	"""Whether a call waits for its run, as the caller cannot know the stream."""
	out_of_memory: type[Exception] = cuda.CudaError

	def __init__(self, index: int) -> None:
		self.index = index
		self.device = self
		self._thread = threading.local()

	def __str__(self) -> str:
		return f"cuda:{self.index}"

	def take(self, value: Any) -> Any:
		"""Returns a tensor over a caller's array, on the host or on this GPU."""
		if isinstance(value, np.ndarray) or getattr(value, "is_cpu", False):
			return super().take(value)
		with cuda.activated(self.index):
			array = GpuArray(phantom_of(value, self.current_handle()), self)
			if array.data_ptr() and (index := cuda.device_of(array.data_ptr())) != self.index:
				raise ValueError(f"It is on cuda:{index}, and the engine on {self}.")
		return array

	def give(self, tensors: Tensors, as_numpy: bool) -> Tensors:
		"""Returns tensors as a caller gets them, once they are complete."""
		if not all(tensor.is_cpu for tensor in tensors.values()):
			self.call(self.current_stream().synchronize)
		return super().give(tensors, as_numpy)

	def stack(self, tensors: Sequence[Any]) -> Any:
		"""Stacks tensors of one shape."""
		batch = self.empty((len(tensors), *tensors[0].shape), tensors[0].dtype)
		for row, tensor in enumerate(tensors):
			batch[row].copy_(tensor)
		return batch

	def identity(self, value: Any) -> Hashable:
		"""Returns all that the checks and a graph know of an argument, or `...` if it must be checked each time."""
		return value if type(value) in CONSTANTS else ...

	def empty(self, shape: Sequence[int], dtype: Any) -> Any:
		"""Returns a new tensor. Small blocks are used again on their own stream, as the driver frees slowly."""
		size = math.prod(shape) * dtype.itemsize
		spare: list[cuda.Memory] = []
		if size <= _LARGEST_REUSED:
			size = 1 << max(size - 1, 511).bit_length()
			spare = self.current_stream().spare[size]
		try:
			memory = spare.pop()
		except IndexError:
			memory = self.call(cuda.Memory, size)
		weakref.finalize(owner := _Lease(), spare.append, memory).atexit = False
		return GpuArray(phantom(memory.data_ptr(), shape, dtype, None, owner), self)

	def view(self, memory: Any, shape: Sequence[int], dtype: Any) -> Any:
		"""Returns the start of a tensor of bytes as another tensor."""
		return memory.viewed_as(shape, dtype)

	def copy(self, direction: str, destination: int, source: int, size: int) -> None:
		"""Does `cuda.Stream.copy` on the current stream."""
		if size:
			self.call(self.current_stream().copy, direction, destination, source, size)

	def copy_by_kernel(self, copies: Copies) -> None:
		"""Queues copies in a way that a CUDA graph can hold."""
		assert not copies

	def call(self, function: Callable[..., Any], *args: Any) -> Any:
		"""Calls `function` with this GPU current."""
		with cuda.activated(self.index):
			return function(*args)

	def exclusive(self) -> AbstractContextManager[Any]:
		"""Returns a context for capturing a CUDA graph, or for what would spoil another thread's capture."""
		return capturing

	def current_stream(self) -> Any:
		"""Returns the stream for this thread's work."""
		if not hasattr(self._thread, "stream"):
			self._thread.stream = self.call(_Stream)
		return self._thread.stream

	def current_handle(self) -> int:
		"""Returns the handle of `current_stream`."""
		return self.current_stream().handle

	def is_ready(self, handle: int) -> bool:
		"""Returns whether a graph may be launched on that stream at once, outside of `call`."""
		return False

	def adopt(self, stream: cuda.Stream) -> Any:
		"""Returns a stream of the driver's in the form that `using` takes."""
		return stream

	@contextmanager
	def using(self, stream: Any) -> Iterator[None]:
		"""Makes `stream` the current one for the block."""
		before = self.current_stream()
		self._thread.stream = stream
		try:
			yield
		finally:
			self._thread.stream = before

	def transfers(self) -> Any:
		"""Returns what moves one launcher's tensors between the host and this GPU."""
		return _Transfers(self)


class _Lease:
	"""Lives for as long as any view of a block of memory."""


class _Transfers:
	"""Does the work of `transfers.SideStreams`. The driver itself stages the copies in pinned memory."""

	def __init__(self, gpu: Gpu) -> None:
		self._gpu = gpu
		self._copying = gpu.call(_Stream)

	def on_host(self, tensor: Any) -> bool:
		return tensor.is_cpu

	def upload(self, tensor: Any) -> Any:
		return tensor.to(self._gpu)

	def run(self, run: Run, inputs: Tensors) -> Tensors:
		try:
			return run(inputs)
		finally:
			self._gpu.current_stream().synchronize()

	def start(self, run: Run, inputs: Tensors, *, overlap: bool) -> Callable[[], Tensors]:
		gpu = self._gpu
		if not overlap:  # the launcher uploads straight into its own buffers
			results = {name: tensor.cpu() for name, tensor in run(inputs).items()}
			return lambda: results
		with gpu.using(self._copying):
			inputs = {name: self.upload(tensor) for name, tensor in inputs.items()}
		outputs = run(inputs)
		done = cuda.Event(gpu.current_stream())

		def finish() -> Tensors:
			gpu.call(done.synchronize)
			with gpu.using(self._copying):
				return {name: tensor.cpu() for name, tensor in outputs.items()}

		# A loop that stops early must not free the inputs of a run that is still queued.
		weakref.finalize(finish, lambda held: gpu.call(done.synchronize), inputs).atexit = False
		return finish
