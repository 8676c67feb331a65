"""A few CUDA driver calls, through ctypes: a driver is all that a deployment machine is sure to have."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import lru_cache
from typing import Any, Callable

from ..errors import ExportError

_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_NON_BLOCKING = 1
_CAPTURE_THREAD_LOCAL = 1
_NO_TIMING = 2
_POINTER_DEVICE = 9


class CudaError(ExportError):
	"""Raised when a call of the CUDA driver fails."""


@lru_cache(maxsize=None)
def _driver() -> ctypes.CDLL:
	return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
	if status := getattr(_driver(), function)(*arguments):
		raise _failure(function, status)


def _failure(function: str, status: int) -> CudaError:
	name = c_char_p()
	_driver().cuGetErrorName(status, byref(name))
	return CudaError(f"{function} failed with {(name.value or b'error %d' % status).decode()}.")


def _device(index: int) -> c_int:
	device = c_int()
	_call("cuInit", 0)
	_call("cuDeviceGet", byref(device), index)
	return device


def describe(index: int) -> tuple[str, str] | tuple[None, None]:
	"""Returns a GPU's name and compute capability, or two Nones if there is no such GPU or no working driver."""
	try:
		device = _device(index)
	except (OSError, CudaError):
		return None, None
	name = ctypes.create_string_buffer(256)
	major = c_int()
	minor = c_int()
	_call("cuDeviceGetName", name, len(name), device)
	_call("cuDeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, device)
	_call("cuDeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, device)
	return name.value.decode(), f"{major.value}.{minor.value}"


def driver() -> dict[str, str | None]:
	"""Returns the driver's version, the newest CUDA that it runs, and the error if it does not start."""
	try:
		_call("cuDriverGetVersion", byref(number := c_int()))
	except (OSError, CudaError):
		return {"driver": None, "driver_cuda": None, "driver_problem": None}
	version = ctypes.create_string_buffer(80)
	problem = None
	with suppress(OSError):
		nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
		nvml.nvmlInit_v2()
		nvml.nvmlSystemGetDriverVersion(version, len(version))
	try:
		_call("cuInit", 0)
	except CudaError as error:
		problem = error.what
	newest = f"{number.value // 1000}.{number.value % 1000 // 10}"
	return {"driver": version.value.decode() or None, "driver_cuda": newest, "driver_problem": problem}


@lru_cache(maxsize=None)
def _primary_context(index: int) -> c_void_p:
	context = c_void_p()
	_call("cuDevicePrimaryCtxRetain", byref(context), _device(index))
	return context


def activate(index: int) -> None:
	"""Binds this thread to the context that torch and TensorRT use for a GPU."""
	if status := _driver().cuCtxSetCurrent(_primary_context(index)):  # as in `launch`, `_call` would delay every run
		raise _failure("cuCtxSetCurrent", status)


@contextmanager
def activated(index: int) -> Iterator[None]:
	"""Does `activate` for the block, and then gives the thread back the GPU that it had, if any."""
	ours = _primary_context(index)
	_call("cuCtxGetCurrent", byref(before := c_void_p()))
	activate(index)
	try:
		yield
	finally:
		if before and before.value != ours.value:
			_call("cuCtxSetCurrent", before)


def device_of(address: int) -> int:
	"""Returns the index of the GPU whose memory has that address."""
	_call("cuPointerGetAttribute", byref(index := c_int()), _POINTER_DEVICE, c_uint64(address))
	return index.value


def synchronize(stream: int) -> None:
	"""Waits until the work of the stream with this handle is done."""
	_call("cuStreamSynchronize", c_void_p(stream))


def free_memory(index: int) -> int:
	"""Returns the number of bytes that are free on the whole GPU."""
	free = c_size_t()
	total = c_size_t()
	activate(index)
	_call("cuMemGetInfo_v2", byref(free), byref(total))
	return free.value


def _release(owner: object, function: str, handle: Any) -> None:
	weakref.finalize(owner, getattr(_driver(), function), handle).atexit = False


class Stream:
	"""A CUDA stream that nothing else uses.

	One from torch's pool may be shared, and a graph capture would take in the other user's work.
	"""

	def __init__(self, *, blocking: bool = False) -> None:
		"""A `blocking` one keeps its work in order with that of CUDA's default stream."""
		handle = c_void_p()
		_call("cuStreamCreate", byref(handle), 0 if blocking else _NON_BLOCKING)
		_release(self, "cuStreamDestroy_v2", handle)
		self.handle = handle.value or 0

	def synchronize(self) -> None:
		"""Waits until the stream's work is done."""
		synchronize(self.handle)

	def query(self) -> bool:
		"""Returns whether the stream's work is done."""
		return not _driver().cuStreamQuery(c_void_p(self.handle))

	def wait_stream(self, other: Stream) -> None:
		"""Makes later work wait for that which `other` has now."""
		event = Event(other)
		_call("cuStreamWaitEvent", c_void_p(self.handle), event.handle, 0)

	def copy(self, direction: str, destination: int, source: int, size: int) -> None:
		"""Copies bytes "HtoD", "DtoH" or "DtoD". It waits for a copy that involves the host."""
		places = c_uint64(destination), c_uint64(source)
		_call(f"cuMemcpy{direction}Async_v2", *places, c_size_t(size), c_void_p(self.handle))
		if direction != "DtoD":
			self.synchronize()


class Event:
	"""The point that a stream's queue has reached when this is made."""

	def __init__(self, stream: Stream) -> None:
		self.handle = c_void_p()
		_call("cuEventCreate", byref(self.handle), _NO_TIMING)
		_release(self, "cuEventDestroy_v2", self.handle)
		_call("cuEventRecord", self.handle, c_void_p(stream.handle))

	def synchronize(self) -> None:
		"""Waits until the work before that point is done."""
		_call("cuEventSynchronize", self.handle)


class Clock:
	"""Measures work by the GPU's own time."""

	def __init__(self) -> None:
		self._events = c_void_p(), c_void_p()
		for event in self._events:
			_call("cuEventCreate", byref(event), 0)
			_release(self, "cuEventDestroy_v2", event)

	def measure(self, stream: Stream, launches: list[Callable[[], None]]) -> float:
		"""Returns the milliseconds that the work takes which the `launches` put on `stream`."""
		start, end = self._events
		_call("cuEventRecord", start, c_void_p(stream.handle))
		for launch in launches:
			launch()
		_call("cuEventRecord", end, c_void_p(stream.handle))
		stream.synchronize()
		ms = ctypes.c_float()
		_call("cuEventElapsedTime", byref(ms), start, end)
		return ms.value


class Memory:
	"""Device memory for a process with no torch."""

	def __init__(self, size: int) -> None:
		self._address = c_uint64()
		_call("cuMemAlloc_v2", byref(self._address), c_size_t(max(size, 1)))
		_release(self, "cuMemFree_v2", self._address)

	def data_ptr(self) -> int:
		"""Returns the device address, as a torch tensor's method of this name does."""
		return self._address.value

	def upload(self, array: Any, stream: Stream) -> None:
		"""Copies a contiguous numpy array to the device on `stream`, and waits for the copy."""
		stream.copy("HtoD", self.data_ptr(), array.ctypes.data, array.nbytes)

	def download(self, array: Any) -> None:
		"""Fills a contiguous numpy array from the device. The caller must first wait for the stream."""
		_call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), self._address, c_size_t(array.nbytes))


class Graph:
	"""A CUDA graph of the work that `enqueue` puts on `stream`.

	torch.cuda.CUDAGraph would do, except that it breaks other threads' random numbers for as long as it captures.
	"""

	def __init__(self, stream: Stream, enqueue: Callable[[], object]) -> None:
		graph = c_void_p()
		self._executable = c_void_p()
		_call("cuStreamBeginCapture_v2", c_void_p(stream.handle), _CAPTURE_THREAD_LOCAL)
		try:
			try:
				enqueue()
			finally:
				_call("cuStreamEndCapture", c_void_p(stream.handle), byref(graph))
			_call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_uint64(0))
		finally:
			if graph:
				_driver().cuGraphDestroy(graph)
		_release(self, "cuGraphExecDestroy", self._executable)

	def launch(self, stream: int) -> None:
		"""Replays the graph on the stream that has this handle."""
		if status := _driver().cuGraphLaunch(self._executable, c_void_p(stream)):
			raise _failure("cuGraphLaunch", status)
