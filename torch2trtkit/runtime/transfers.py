"""Moves a call's tensors between the host and the GPU through pinned memory, on streams beside the caller's.

torch's allocator of pinned memory hands a block out again only once the copies that use it are done.
"""

from collections.abc import Callable

import torch

from .device import Run, Tensors


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
	return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


class SideStreams:
	"""Streams for uploads, runs and downloads. The host waits for them, so that the caller's stream need not.

	A wait in a stream that several threads share would put their runs in series.
	"""

	def __init__(self, device: torch.device) -> None:
		self._device = device
		self._streams = [torch.cuda.Stream(device) for _ in range(3)]

	def on_host(self, tensor: torch.Tensor) -> bool:
		"""Returns whether a tensor must be uploaded."""
		return tensor.is_cpu

	def upload(self, tensor: torch.Tensor) -> torch.Tensor:
		"""Copies a tensor from the host on the current stream. The caller may overwrite it as soon as this returns."""
		if tensor.is_pinned():
			return tensor.to(self._device)
		return _pinned(tensor).to(self._device, non_blocking=True)

	def run(self, run: Run, inputs: Tensors) -> Tensors:
		"""Does a run on GPU tensors after the current stream's work, and waits for it."""
		current = torch.cuda.current_stream(self._device)
		running = self._streams[1]
		running.wait_stream(current)
		try:
			with torch.cuda.stream(running):
				outputs = run(inputs)
		finally:
			running.synchronize()
		for tensor in outputs.values():
			tensor.record_stream(current)
		return outputs

	def start(self, run: Run, inputs: Tensors, *, overlap: bool) -> Callable[[], Tensors]:
		"""Starts a run on CPU tensors, and returns a function that waits for its outputs on the CPU.

		With `overlap`, its copies go on beside the runs before and after it.
		"""
		uploading, running, downloading = self._streams if overlap else self._streams[1:2] * 3
		current = torch.cuda.current_stream(self._device)
		uploading.wait_stream(current)
		try:
			torch.cuda.set_stream(uploading)
			inputs = {name: self.upload(tensor) for name, tensor in inputs.items()}
			_hand_over(inputs, uploading, running)
			outputs = run(inputs)
			_hand_over(outputs, running, downloading)
			pinned = {name: tensor.to("cpu", non_blocking=True) for name, tensor in outputs.items()}
		finally:
			torch.cuda.set_stream(current)
		done = downloading.record_event()

		def finish() -> Tensors:
			done.synchronize()
			return {name: tensor.clone() for name, tensor in pinned.items()}  # a result that is kept pins no memory

		return finish


def _hand_over(tensors: Tensors, source: torch.cuda.Stream, target: torch.cuda.Stream) -> None:
	"""Makes `target` the current stream, and lets it use `tensors`, which `source` has made."""
	if target is not source:
		target.wait_stream(source)
		torch.cuda.set_stream(target)
		for tensor in tensors.values():
			tensor.record_stream(target)
