"""Orders the runs of one launcher across threads and streams, and captures them."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..backend import cuda
from ..backend.plan import Context
from ..errors import ExportError, summarize
from ..torch_compat.cuda import current_stream_handle
from .capture_gate import device_synchronization_held
from .module import Tensors

Result = TypeVar("Result")
Copies = Sequence[tuple[torch.Tensor, torch.Tensor]]
"""Pairs of a destination and its source."""


class RunQueue:
	"""Puts the runs of one launcher in order, whichever threads and streams they come from.

	A launcher's contexts share one block of scratch memory, so each use takes `lock` and then calls `enter`.
	"""

	def __init__(self, device: torch.device) -> None:
		self.device = device
		self.lock = threading.Lock()
		self._index = device.index
		self._own = cuda.Stream()
		self._side = torch.cuda.ExternalStream(self._own.handle, device)
		self.stream = torch.cuda.current_stream(device)
		self.handle = self.stream.cuda_stream

	def enter(self) -> None:
		"""Takes the caller's current stream as `stream`, and makes it wait for the last run."""
		cuda.activate(self._index)
		if current_stream_handle(self._index) != self.handle:
			stream = torch.cuda.current_stream(self.device)
			stream.wait_stream(self.stream)
			self.stream = stream
			self.handle = stream.cuda_stream

	def try_enter(self) -> bool:
		"""Does the work of `on_gpu` and `enter` if the device and the stream are the last run's. Returns if so."""
		index = self._index
		if torch.cuda.current_device() != index or current_stream_handle(index) != self.handle:
			return False
		cuda.activate(index)
		return not (self.handle and torch.cuda.is_current_stream_capturing())  # the default stream cannot be captured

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

	def enqueue(self, context: Context) -> dict[str, tuple[torch.Tensor, tuple[int, ...]]]:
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

		def record() -> None:
			with torch.cuda.stream(self._side):
				_copy_by_kernel(before)
				context.enqueue(self._own.handle)
				_copy_by_kernel(after)

		with device_synchronization_held():
			# A first run loads kernels, and sets a new shape up, in ways that cannot be captured.
			_copy_by_kernel(before)
			if not has_run:
				self.enqueue(context)
				_copy_by_kernel(after)
				self.stream.synchronize()
			return cuda.Graph(self._own, record)


def on_gpu(device: torch.device, function: Callable[..., Result], *args: Any) -> Result:
	"""Calls `function` with `device` current. Raises if the caller is capturing a graph."""
	if torch.cuda.current_device() != device.index:
		with torch.cuda.device(device):
			return on_gpu(device, function, *args)
	if torch.cuda.is_current_stream_capturing():
		raise ExportError(
			"an engine cannot be called while a CUDA graph is being captured.",
			remedy="Call it outside the capture; it replays graphs of its own.",
		)
	return function(*args)


def _copy_by_kernel(copies: Copies) -> None:
	"""A kernel holds only an address. `copy_` would become a node that is tied to the allocation which is there now."""
	try:
		for destination, source in copies:
			torch.mul(source, True, out=destination)
	except RuntimeError as error:  # a dtype with no such kernel, or a capture that another thread has spoiled
		raise cuda.CudaError(summarize(error)) from error
