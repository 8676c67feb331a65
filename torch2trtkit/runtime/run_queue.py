"""Orders the runs of one launcher across threads and streams, and captures them."""

import threading
import weakref
from typing import Any

from ..backend import cuda
from ..backend.plan import Context
from .device import Copies, Gpu, Tensors


class RunQueue:
	"""Puts the runs of one launcher in order, whichever threads and streams they come from.

	A launcher's contexts share one block of scratch memory, so each use takes `lock` and then calls `enter`.
	"""

	def __init__(self, gpu: Gpu) -> None:
		self._gpu = gpu
		self.lock = threading.Lock()
		self._index = gpu.index
		self._own = cuda.Stream()
		self._side = gpu.adopt(self._own)
		self.stream = gpu.current_stream()
		self.handle = self.stream.cuda_stream

	def enter(self) -> None:
		"""Takes the caller's current stream as `stream`, and makes it wait for the last run."""
		cuda.activate(self._index)
		if self._gpu.current_handle() != self.handle:
			stream = self._gpu.current_stream()
			stream.wait_stream(self.stream)
			self.stream = stream
			self.handle = stream.cuda_stream

	def try_enter(self) -> bool:
		"""Does the work of `Gpu.call` and `enter` if the device and the stream are the last run's. Returns if so."""
		if is_ready := self._gpu.is_ready(self.handle):
			cuda.activate(self._index)
		return is_ready

	def keep(self, owner: object, *buffers: object) -> None:
		"""Lets `buffers` outlive `owner` until the last run has finished, which may still be queued."""
		weakref.finalize(owner, self._drain, buffers).atexit = False

	def _drain(self, buffers: object) -> None:
		self.stream.synchronize()

	def reshape(self, context: Context, profile: int, inputs: Tensors) -> dict[str, tuple[int, ...]]:
		"""Waits for the last run, sets a context's profile and input shapes, and returns the known output shapes."""
		self.stream.synchronize()  # a context must not change while it runs
		shapes = context.reshape(profile, {name: t.shape for name, t in inputs.items()}, self._own.handle)
		self._own.synchronize()
		return shapes

	def enqueue(self, context: Context) -> dict[str, tuple[Any, tuple[int, ...]]]:
		"""Queues a run on `stream`, and returns the memory and shape of each output whose size depends on the data."""
		if self.handle:
			return context.enqueue(self.handle)
		# On the default stream TensorRT would synchronize at every call.
		self._side.wait_stream(self.stream)
		try:
			return context.enqueue(self._own.handle)
		finally:
			self.stream.wait_stream(self._side)

	def capture(
		self, context: Context, before: Copies = (), after: Copies = (), *, has_run: bool = False
	) -> cuda.Graph:
		"""Captures a CUDA graph of one run between the copies `before` and `after`.

		Unless the context `has_run` at its present shapes, it runs first. Raises `ExportError` if it cannot.
		"""

		gpu = self._gpu

		def record() -> None:
			with gpu.using(self._side):
				gpu.copy_by_kernel(before)
				context.enqueue(self._own.handle)
				gpu.copy_by_kernel(after)

		with gpu.exclusive():
			# A first run loads kernels, and sets a new shape up, in ways that cannot be captured.
			gpu.copy_by_kernel(before)
			if not has_run:
				self.enqueue(context)
				gpu.copy_by_kernel(after)
				self.stream.synchronize()
			return cuda.Graph(self._own, record)
