"""The least that it takes to run a TensorRT engine of fixed shapes on torch tensors."""

from typing import Any

import torch
from torch import Tensor

from .workload import Outputs

_DTYPES = {"FLOAT": torch.float32, "HALF": torch.float16, "INT32": torch.int32, "INT64": torch.int64}


class PlainEngine:
	"""Runs a TensorRT engine of fixed shapes, by plain launches or from a CUDA graph.

	It returns its own buffers, and copies an input only if it is another tensor than the last one. It launches on the
	stream that was current when it was made. On the default one, TensorRT would synchronize.
	"""

	def __init__(self, engine: Any, examples: Outputs, graph: bool) -> None:
		self._engine = engine
		self._context = engine.create_execution_context()
		self._device = examples[0].device
		self._stream = torch.cuda.current_stream().cuda_stream
		self._inputs = [self._bind(f"input_{place}") for place in range(len(examples))]
		self._outputs = [self._bind(f"output_{place}") for place in range(engine.num_io_tensors - len(examples))]
		self._held: list[Tensor | None] = [None] * len(examples)
		self._graph: torch.cuda.CUDAGraph | None = None
		self(*examples)  # the first run cannot be captured
		if graph:
			self._graph = torch.cuda.CUDAGraph()
			with torch.cuda.graph(self._graph):
				self._launch(torch.cuda.current_stream().cuda_stream)

	def __call__(self, *inputs: Tensor) -> Outputs:
		for place, tensor in enumerate(inputs):
			if tensor is not self._held[place]:
				self._inputs[place].copy_(tensor)
				self._held[place] = tensor
		if self._graph is None:
			self._launch(self._stream)
		else:
			self._graph.replay()
		return self._outputs

	def _bind(self, name: str) -> Tensor:
		shape = tuple(self._engine.get_tensor_shape(name))
		dtype = _DTYPES[self._engine.get_tensor_dtype(name).name]
		buffer = torch.empty(shape, dtype=dtype, device=self._device)
		if not self._context.set_tensor_address(name, buffer.data_ptr()):
			raise RuntimeError(f"TensorRT refused the buffer for {name}")
		return buffer

	def _launch(self, stream: int) -> None:
		if not self._context.execute_async_v3(stream):
			raise RuntimeError("TensorRT could not launch the engine")
