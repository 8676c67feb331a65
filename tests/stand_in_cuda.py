"""A stand-in for CUDA's driver and torch.cuda, over which the runtime's real classes run on the CPU.

Work is done at once, on raw addresses. Each run gets a number, and each stream knows the last run that it is ordered
after, so a missing wait shows although nothing is asynchronous.
"""

import ctypes
import itertools
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import partialmethod

import torch

from torch2trtkit.backend import cuda

CAPTURE_INVALIDATED = 901


def view_of(address, shape, dtype, stride=None):
	"""Returns a tensor over the memory at `address`, which it does not keep alive."""
	layout = torch.empty(shape, device="meta") if stride is None else torch.empty_strided(shape, stride, device="meta")
	if not layout.numel():
		return torch.empty(shape, dtype=dtype)
	count = 1 + sum((size - 1) * step for size, step in zip(shape, layout.stride()))
	memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
	return torch.frombuffer(memory, dtype=dtype).as_strided(shape, layout.stride())


class Stream:
	"""What the runtime uses of torch.cuda.Stream."""

	def __init__(self, gpu, handle):
		self._gpu = gpu
		self.cuda_stream = handle
		self.last_run = 0
		self.captured = None
		"""The work recorded so far, during a capture."""

	def wait_stream(self, other):
		self.last_run = max(self.last_run, other.last_run)

	def synchronize(self):
		self._gpu.finished = max(self._gpu.finished, self.last_run)

	def query(self):
		return self.last_run <= self._gpu.finished

	def record_event(self):
		(event := Stream(self._gpu, None)).wait_stream(self)
		return event

	def submit(self, work):
		"""Does `work(stream)`, or records it during a capture."""
		if self.captured is None:
			work(self)
		else:
			self.captured.append(work)


class Gpu:
	"""One device, with the driver's functions as methods. Runs that share scratch memory must never overlap."""

	def __init__(self, monkeypatch):
		self.events = []
		"""Each "launch" of an engine, and each "capture" and "replay" of a graph, in order."""
		self.faults = []
		"""What was done that could give a wrong result on a real GPU."""
		self.captures_to_fail = 0
		self.during_capture = lambda: None
		self.runs = 0
		self.finished = 0
		"""The last run that the host has waited for."""
		self.streams = {0: Stream(self, 0)}
		self.graphs = {}
		self.memory = {}
		"""The blocks that the driver has given out, by address."""
		self.copies = []
		self._points = {}
		self._recordings = {}
		self._handles = itertools.count(1)
		self._thread = threading.local()
		self._busy = defaultdict(threading.Lock)
		self._last_runs = defaultdict(int)
		self._multiply = torch.mul

		monkeypatch.setattr(cuda, "_driver", lambda: self)
		monkeypatch.setattr(cuda, "describe", lambda index: ("Stand-in", "8.6"))
		monkeypatch.setattr(cuda, "_primary_context", lambda index: ctypes.c_void_p(1))
		replacements = {
			"is_available": lambda: True,
			"current_device": lambda: None,  # the index of torch.device("cpu")
			"device": nullcontext,
			"current_stream": self.current_stream,
			"stream": self._use_stream,
			"set_stream": lambda stream: setattr(self._thread, "stream", stream),
			"Stream": self._new_stream,
			"ExternalStream": lambda handle, device: self.streams[handle],
			"is_current_stream_capturing": lambda: self.current_stream().captured is not None,
			"synchronize": lambda: torch._C._cuda_synchronize(),
		}
		for name, replacement in replacements.items():
			monkeypatch.setattr(torch.cuda, name, replacement)
		monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", self._current_handle, raising=False)
		monkeypatch.setattr(torch._C, "_cuda_synchronize", self._synchronize, raising=False)
		monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
		monkeypatch.setattr(torch, "mul", self._mul)

	def require(self, holds, fault):
		"""Records `fault` unless `holds`. An exception could be taken for a failed capture, and be swallowed."""
		if not holds:
			self.faults.append(fault)

	@contextmanager
	def running(self, stream, scratch):
		"""Wraps one run of the engine on `stream`, and yields its number."""
		self.require(getattr(self._thread, "active", False), "a thread with no CUDA context ran the engine")
		self.require(not self._busy[scratch].locked(), "two threads ran the engine at once")
		with self._busy[scratch]:
			waited = max(stream.last_run, self.finished) >= self._last_runs[scratch]
			self.require(waited, "a run did not wait for the one before")
			number = self.runs = self.runs + 1
			stream.last_run = self._last_runs[scratch] = number
			time.sleep(1e-4)  # lets another thread in
			yield number

	def current_stream(self, device=None):
		return getattr(self._thread, "stream", self.streams[0])

	def _current_handle(self, index):
		return self.current_stream().cuda_stream

	def _new_stream(self, device=None):
		handle = next(self._handles)
		return self.streams.setdefault(handle, Stream(self, handle))

	@contextmanager
	def _use_stream(self, stream):
		before = self.current_stream()
		self._thread.stream = stream
		try:
			yield
		finally:
			self._thread.stream = before

	def _synchronize(self):
		if any(stream.captured is not None for stream in self.streams.values()):
			raise RuntimeError("operation not permitted when stream is capturing")
		self.finished = self.runs

	def _mul(self, source, factor, *, out=None):
		"""A captured kernel keeps addresses and strides, and not tensors."""
		if self.current_stream().captured is None:
			return self._multiply(source, factor, out=out)
		read, written = (view_of(t.data_ptr(), t.shape, t.dtype, t.stride()) for t in (source, out))
		self.current_stream().submit(lambda stream: self._multiply(read, factor, out=written))
		return out

	# The driver's functions return a status, and None counts as success. `_obj` is what ctypes.byref points at.

	def cuGetErrorName(self, status, name):
		name._obj.value = b"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"

	def cuCtxSetCurrent(self, context):
		self._thread.active = True

	def cuCtxGetCurrent(self, context):
		pass

	def cuMemAlloc_v2(self, address, size):
		block = torch.empty(size.value, dtype=torch.uint8)
		address._obj.value = block.data_ptr()
		self.memory[block.data_ptr()] = block

	def cuMemFree_v2(self, address):
		del self.memory[address.value]

	def cuPointerGetAttribute(self, index, attribute, address):
		return not self._is_on_gpu(address)

	def _is_on_gpu(self, address):
		return any(0 <= address.value - start < len(block) for start, block in list(self.memory.items()))

	def _copy(self, destination, source, size, stream, *, direction):
		sides = "to".join("HD"[self._is_on_gpu(address)] for address in (source, destination))
		self.require(sides == direction, f"a copy {sides} was made as {direction}")
		self.copies.append(direction)
		ctypes.memmove(destination.value, source.value, size.value)

	cuMemcpyHtoDAsync_v2 = partialmethod(_copy, direction="HtoD")
	cuMemcpyDtoHAsync_v2 = partialmethod(_copy, direction="DtoH")
	cuMemcpyDtoDAsync_v2 = partialmethod(_copy, direction="DtoD")

	def cuEventCreate(self, event, flags):
		event._obj.value = next(self._handles)

	def cuEventRecord(self, event, stream):
		self._points[event.value] = self.streams[stream.value].record_event()

	def cuEventSynchronize(self, event):
		self._points[event.value].synchronize()

	def cuEventDestroy_v2(self, event):
		del self._points[event.value]

	def cuStreamWaitEvent(self, stream, event, flags):
		self.streams[stream.value].wait_stream(self._points[event.value])

	def cuStreamQuery(self, stream):
		return not self.streams[stream.value].query()

	def cuStreamCreate(self, handle, flags):
		handle._obj.value = self._new_stream().cuda_stream

	def cuStreamDestroy_v2(self, handle):
		del self.streams[handle.value]

	def cuStreamSynchronize(self, handle):
		self.streams[handle.value].synchronize()

	def cuStreamBeginCapture_v2(self, handle, mode):
		self.events.append("capture")
		self.streams[handle.value].captured = []
		self.during_capture()

	def cuStreamEndCapture(self, handle, graph):
		stream = self.streams[handle.value]
		recording = stream.captured
		stream.captured = None
		if self.captures_to_fail:
			self.captures_to_fail -= 1
			return CAPTURE_INVALIDATED
		graph._obj.value = next(self._handles)
		self._recordings[graph._obj.value] = recording
		return None

	def cuGraphInstantiateWithFlags(self, executable, graph, flags):
		executable._obj.value = next(self._handles)
		self.graphs[executable._obj.value] = self._recordings[graph.value]

	def cuGraphDestroy(self, graph):
		del self._recordings[graph.value]

	def cuGraphExecDestroy(self, executable):
		del self.graphs[executable.value]

	def cuGraphLaunch(self, executable, handle):
		self.events.append("replay")
		for work in self.graphs[executable.value]:
			work(self.streams[handle.value or 0])
