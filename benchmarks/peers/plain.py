"""The plain route: torch.onnx.export, then Polygraphy with fp16."""

import importlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .workload import HALF_INSIDE, TIMINGS, NotAvailable, Outputs, Runner, Workload

ENGINE = "plain.engine"
_DTYPES = {"FLOAT": torch.float32, "HALF": torch.float16, "INT32": torch.int32, "INT64": torch.int64}


def launches(workload: Workload, work: Path, *, graph: bool = False) -> Runner:
	"""Prepares the call of Polygraphy's engine, from a CUDA graph if `graph`. Builds it if it is not in `work`."""
	trt, polygraphy = libraries()
	path = work / ENGINE
	recipe = work / "plain.txt"
	if not (path.exists() and recipe.exists()):
		network, how = _parse(trt, polygraphy, workload, work / "plain.onnx")
		recipe.write_text(how, encoding="utf-8")
		partial = path.with_suffix(".partial")
		partial.write_bytes(build(network, work / TIMINGS))
		partial.replace(path)
	engine = PlainEngine(polygraphy.engine_from_bytes(path.read_bytes()), workload.core_args, graph)
	# The fp16 flag only allows half. TensorRT may keep a whole transformer in float32, which doubles the file.
	width = path.stat().st_size / sum(weight.numel() for weight in workload.core.parameters())
	note = f"{recipe.read_text(encoding='utf-8')}, {width:.1f} bytes a weight"
	return Runner(workload.make_call(engine, HALF_INSIDE), note=note, float32=width > 3.4)


def libraries() -> tuple[Any, Any]:
	"""Imports and returns TensorRT and Polygraphy's backend for it. Raises unless they can build in fp16."""
	try:
		trt = importlib.import_module("tensorrt")
		if not hasattr(trt.BuilderFlag, "FP16"):
			raise NotAvailable(f"TensorRT {trt.__version__} has no fp16 flag, so Polygraphy has no --fp16")
		return trt, importlib.import_module("polygraphy.backend.trt")
	except ModuleNotFoundError as error:
		raise NotAvailable(f"the plain route needs the package {error.name}") from None


def export(workload: Workload, path: Path, dynamo: bool, opset: int) -> None:
	"""Exports the workload's core with torch.onnx.export.

	Inputs and outputs are named by position, as TensorRT does not keep their order.
	"""
	# Not under no_grad, where nn.MultiheadAttention takes a path that cannot be exported.
	torch.onnx.export(
		workload.core,
		workload.core_args,
		str(path),
		input_names=[f"input_{place}" for place in range(len(workload.core_args))],
		output_names=[f"output_{place}" for place in range(len(workload.core(*workload.core_args)))],
		opset_version=opset,
		dynamo=dynamo,
	)


def _parse(trt: Any, polygraphy: Any, workload: Workload, path: Path) -> tuple[Any, str]:
	"""Tries both of torch's exporters, as a user would. TensorRT 8.5 has no LayerNormalization, which opset 17 adds."""
	attempts = [(False, 16), (True, 18)] if int(trt.__version__.split(".")[0]) < 10 else [(True, 18), (False, 17)]
	problems = []
	for dynamo, opset in attempts:
		how = f"dynamo={dynamo}, opset {opset}"
		try:
			export(workload, path, dynamo, opset)
			return polygraphy.network_from_onnx_path(str(path)), how
		except Exception as error:
			problems.append(f"{how}: {str(error)[:180]}")
	raise RuntimeError("; ".join(problems))


def build(network: Any, timings: Path) -> bytes:
	"""Returns Polygraphy's fp16 plan."""
	trt, polygraphy = libraries()
	config = polygraphy.create_config(*network[:2], fp16=True, load_timing_cache=str(timings))
	if hasattr(getattr(trt, "TacticSource", None), "CUDNN"):  # as in our builds, and the default from TensorRT 10
		config.set_tactic_sources(config.get_tactic_sources() & ~(1 << int(trt.TacticSource.CUDNN)))
	return bytes(polygraphy.engine_bytes_from_network(network, config, save_timing_cache=str(timings)))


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
