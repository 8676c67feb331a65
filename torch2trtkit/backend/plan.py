"""A deserialized engine and its execution contexts, over memory that the caller provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

from ..errors import ExportError
from .dla import choose_core
from .library import REBUILD, Environment, load

Allocate = Callable[[int], Any]
"""Returns that many bytes of device memory, as an object with `data_ptr()` that frees them when it is dropped."""
_PLAIN_DTYPES = ("bool", "float16", "float32", "int8", "int32", "int64", "uint8")
_PLUGINS = "Name the library of each plugin that it was built with: in `plugins=[...]`, or with --plugin."


def _dtype(name: str) -> str:
	return {"FLOAT": "float32", "HALF": "float16"}.get(name, name.lower())


class Plan:
	"""A deserialized engine on the current GPU. `library.require_runnable` must have accepted it first."""

	def __init__(self, blob: bytes, built: Environment, name: str, device: int = 0) -> None:
		self.library = load(built.package)
		self.rtx = built.rtx
		trt = self.library.trt
		log = self.library.log
		log.clear()
		self._runtime = trt.Runtime(self.library.logger)
		choose_core(self._runtime)
		self.engine = engine = self._runtime.deserialize_cuda_engine(blob)
		if engine is None:
			lacks_plugin = any("plugin registry" in error.lower() for error in log.errors)
			here = self.library.environment(device)
			raise ExportError(
				f"TensorRT cannot load {name}.",
				*log.errors,
				f"built for: {built}" if built != here else None,
				f"here: {here}",
				remedy=_PLUGINS if lacks_plugin else f"Check the GPU's free memory. {REBUILD}",
			)
		# By name, since 8.5 reorders outputs; and by asking, since 8.x narrows int64.
		names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
		self.dtypes = {name: _dtype(engine.get_tensor_dtype(name).name) for name in names}
		self.inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
		self.outputs = [name for name in names if name not in self.inputs]
		v2 = hasattr(engine, "device_memory_size_v2")
		self.scratch_bytes: int = engine.device_memory_size_v2 if v2 else engine.device_memory_size

	def ranges(self, profile: int) -> dict[str, list[list[int]]]:
		"""Returns the min, opt and max shape of each input in an optimization profile."""
		ranges = {}
		for name in self.inputs:
			shape = tuple(self.engine.get_tensor_shape(name))
			found = self.engine.get_tensor_profile_shape(name, profile) if -1 in shape else [shape] * 3
			ranges[name] = [list(corner) for corner in found]
		return ranges

	def profiles(self) -> list[dict[str, list[list[int]]]]:
		"""Returns the `ranges` of every profile."""
		return list(map(self.ranges, range(self.engine.num_optimization_profiles)))

	def shape(self, name: str) -> tuple[int | None, ...]:
		"""Returns the shape of an input or output, with None for a dynamic size."""
		return tuple(None if size < 0 else size for size in self.engine.get_tensor_shape(name))

	def require_plain_tensors(self, remedy: str) -> None:
		"""Raises unless each input and output is a plain array on the GPU, as another builder's need not be."""
		engine = self.engine
		for name, dtype in self.dtypes.items():
			is_linear = engine.get_tensor_format(name) == self.library.trt.TensorFormat.LINEAR
			if dtype not in _PLAIN_DTYPES or engine.is_shape_inference_io(name) or not is_linear:
				raise ExportError(
					f"{name} is a shape, or has a layout or a type ({dtype}) that cannot be made here.", remedy=remedy
				)


class Context:
	"""One execution context. `scratch` may be shared among contexts whose runs never overlap."""

	def __init__(self, plan: Plan, scratch: Any, allocate: Allocate, *, replays: bool = False) -> None:
		"""Creates the context. With `replays`, RTX is told to capture and replay its own CUDA graphs."""
		self._plan = plan
		self._scratch = scratch
		self._allocate = allocate
		self._log = plan.library.log
		trt = plan.library.trt
		engine = plan.engine
		self._log.clear()
		if plan.rtx:
			self._config = engine.create_runtime_config()
			self._config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
			if replays:
				self._config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
			context = engine.create_execution_context(self._config)
		elif hasattr(trt, "ExecutionContextAllocationStrategy"):
			context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
		else:
			context = engine.create_execution_context_without_device_memory()
		self._require(context is not None, "create an execution context")
		if hasattr(context, "set_device_memory"):
			context.set_device_memory(scratch.data_ptr(), plan.scratch_bytes)
		else:
			context.device_memory = scratch.data_ptr()
		if getattr(context, "nvtx_verbosity", None) == trt.ProfilingVerbosity.DETAILED:  # which slows plain launches
			context.nvtx_verbosity = trt.ProfilingVerbosity.NONE
		self._context = context
		self._allocators: dict[str, Any] = {}

	def reshape(self, profile: int, shapes: Mapping[str, Sequence[int]], stream: int) -> dict[str, tuple[int, ...]]:
		"""Sets the input shapes. Returns the shapes of the outputs, except those that depend on the data."""
		context = self._context
		self._log.clear()
		if context.active_optimization_profile != profile:
			self._require(context.set_optimization_profile_async(profile, stream), f"select profile {profile}")
		for name in self._plan.inputs:
			self._require(context.set_input_shape(name, tuple(shapes[name])), f"take {name} {list(shapes[name])}")
		known = {}
		for name in self._plan.outputs:
			shape = context.get_tensor_shape(name)
			self._require(shape.__len__() >= 0, f"work out the shape of {name}")  # len() itself raises on -1
			if all(size >= 0 for size in shape):
				known[name] = tuple(shape)
			elif name not in self._allocators:
				self._allocators[name] = _output_allocator(self._plan.library.trt, self._allocate)
				self._require(context.set_output_allocator(name, self._allocators[name]), f"allocate {name}")
		return known

	def bind(self, buffers: Mapping[str, Any]) -> None:
		"""Points inputs and outputs at objects with `data_ptr()`."""
		self._log.clear()
		for name in (*self._plan.inputs, *self._plan.outputs):
			if name in buffers:
				# An empty tensor has no address, but TensorRT wants one.
				address = buffers[name].data_ptr() or self._scratch.data_ptr()
				self._require(self._context.set_tensor_address(name, address), f"bind {name}")

	def enqueue(self, stream: int) -> dict[str, tuple[Any, tuple[int, ...]]]:
		"""Starts a run. Returns the memory and the shape of each output that depends on the data."""
		self._log.clear()
		self._require(self._context.execute_async_v3(stream), "run the engine")
		return {name: allocator.take() for name, allocator in self._allocators.items()}

	def profile_with(self, profiler: Any) -> None:
		"""Attaches a profiler. From then on each run waits for the GPU, and reports its layers' times."""
		self._context.profiler = self._profiler = profiler

	def _require(self, succeeded: bool, action: str) -> None:
		if not succeeded or self._log.errors:  # some failures are only logged
			error = ExportError(f"TensorRT could not {action}.", *self._log.errors)
			self._log.clear()
			raise error


def _output_allocator(trt: Any, allocate: Allocate) -> Any:
	class Allocator(trt.IOutputAllocator):
		memory: Any = None
		shape: tuple[int, ...] = ()

		def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
			self.memory = allocate(size)
			return self.memory.data_ptr()

		def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
			return self.reallocate_output(name, memory, size, alignment)

		def notify_shape(self, name: str, shape: Sequence[int]) -> None:
			self.shape = tuple(shape)

		def take(self) -> tuple[Any, tuple[int, ...]]:
			memory = self.memory
			self.memory = None
			return (allocate(0) if memory is None else memory), self.shape

	return Allocator()
