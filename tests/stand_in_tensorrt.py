"""A stand-in for TensorRT's runtime on `stand_in_cuda.Gpu`. Its engines are the ONNX files that `stand_in` builds."""

import enum
import sys
import weakref
from types import SimpleNamespace

import onnx
import onnxruntime
import torch
from stand_in_cuda import view_of

from torch2trtkit.backend import library

ALIGNMENT = 64
"""That of torch's allocator for the CPU, in place of the GPU's 256."""
_DTYPES = {"FLOAT": torch.float32, "FLOAT16": torch.half, "INT32": torch.int32, "INT64": torch.int64}


class TensorRT:
	"""Takes the place of the module `package`. TensorRT 8 narrows int64, and gives a profile to one context only."""

	ILogger = type("ILogger", (), {"Severity": enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")})
	IOutputAllocator = object
	TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
	TensorFormat = enum.Enum("TensorFormat", "LINEAR CHW4")
	ProfilingVerbosity = enum.Enum("ProfilingVerbosity", "NONE DETAILED")
	EngineValidity = enum.Enum("EngineValidity", "VALID INVALID")
	CudaGraphStrategy = enum.Enum("CudaGraphStrategy", "WHOLE_GRAPH_CAPTURE")

	def __init__(self, monkeypatch, gpu, package, version):
		self.gpu = gpu
		self.__version__ = version
		self.is_8 = version.startswith("8.")
		if not self.is_8:
			self.ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")
		self.engines = 0
		self.contexts = 0
		self.most_contexts = None
		"""Beyond so many, there is no memory for another."""
		self.last_context = None
		"""The one that ran last."""
		self.outcomes = []
		"""For the next launches: the error that each logs or None, and what it returns."""

		# The real `load` keeps its libraries for good, as TensorRT holds on to their loggers.
		with monkeypatch.context() as patch:
			patch.setitem(sys.modules, package, self)
			loaded = library.Library(package)
		real = library.load
		for name, module in list(sys.modules.items()):
			if name.startswith("torch2trtkit.") and vars(module).get("load") is real:
				monkeypatch.setattr(module, "load", {package: loaded}.__getitem__)

	def init_libnvinfer_plugins(self, logger, namespace):
		self._logger = logger

	def Runtime(self, logger):
		return SimpleNamespace(
			deserialize_cuda_engine=lambda blob: Engine(self, blob),
			engine_header_size=64,
			get_engine_validity=lambda header: (self.EngineValidity.VALID, 0),
		)

	def log_error(self, message):
		self._logger.log(self.ILogger.Severity.ERROR, message)


class Engine:
	"""What the runtime uses of ICudaEngine."""

	device_memory_size = 1024
	num_optimization_profiles = 1
	layout = TensorRT.TensorFormat.LINEAR

	def __init__(self, trt, blob):
		trt.engines += 1
		self.trt = trt
		graph = onnx.load_from_string(blob).graph
		options = onnxruntime.SessionOptions()
		options.intra_op_num_threads = 1
		self._session = onnxruntime.InferenceSession(blob, options, providers=["CPUExecutionProvider"])
		self._types = {v.name: onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type) for v in graph.input}
		self.inputs = list(self._types)
		self._types |= {v.name: onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type) for v in graph.output}
		self._shapes = {value.name: value.type.tensor_type.shape.dim for value in (*graph.input, *graph.output)}
		self.outputs = [value.name for value in graph.output]
		self.num_io_tensors = len(self._types)
		self.sized_by_data = any(node.op_type == "NonZero" for node in graph.node)
		self.contexts = weakref.WeakSet()

	def get_tensor_name(self, index):
		return [*self.inputs, *reversed(self.outputs)][index]  # TensorRT need not keep the order of outputs

	def get_tensor_shape(self, name):
		return [axis.dim_value or -1 for axis in self._shapes[name]]

	def get_tensor_profile_shape(self, name, profile):
		return [[axis.dim_value or size for axis in self._shapes[name]] for size in (1, 2, 8)]

	def get_tensor_format(self, name):
		return self.layout

	def is_shape_inference_io(self, name):
		return False

	def get_tensor_dtype(self, name):
		return SimpleNamespace(name=self._types[name].replace("64", "32") if self.trt.is_8 else self._types[name])

	def get_tensor_mode(self, name):
		return self.trt.TensorIOMode.INPUT if name in self.inputs else self.trt.TensorIOMode.OUTPUT

	def create_runtime_config(self):
		return SimpleNamespace(set_execution_context_allocation_strategy=lambda _: None, cuda_graph_strategy=None)

	def create_execution_context_without_device_memory(self):
		return self.create_execution_context(None)

	def create_execution_context(self, config):
		if self.trt.contexts == self.trt.most_contexts:
			self.trt.log_error("out of memory")
			return None
		self.trt.contexts += 1
		self.contexts.add(context := Context(self, config))
		return context

	def dtype(self, name):
		return _DTYPES[self.get_tensor_dtype(name).name]

	def compute(self, inputs):
		arrays = {name: tensor.to(_DTYPES[self._types[name]]).numpy() for name, tensor in inputs.items()}
		results = zip(self.outputs, self._session.run(self.outputs, arrays))
		return {name: torch.from_numpy(array).to(self.dtype(name)) for name, array in results}


class Context:
	"""What the runtime uses of IExecutionContext."""

	def __init__(self, engine, config):
		self._engine = engine
		self._trt = engine.trt
		self._gpu = engine.trt.gpu
		self.replays_itself = getattr(config, "cuda_graph_strategy", None) is not None
		self.active_optimization_profile = -1 if self._is_taken(0) else 0
		self._shapes = {}
		self._addresses = {}
		self._allocators = {}
		self._last_run = 0
		self._ran_with = None

	def _is_taken(self, profile):
		return self._trt.is_8 and any(other.active_optimization_profile == profile for other in self._engine.contexts)

	def set_optimization_profile_async(self, profile, stream):
		if self._is_taken(profile):
			self._trt.log_error(f"Profile {profile} has been chosen by another IExecutionContext.")
			return False
		self.active_optimization_profile = profile
		return True

	def set_input_shape(self, name, shape):
		self._gpu.require(self._last_run <= self._gpu.finished, "a context was reshaped while it may be running")
		self._shapes[name] = shape
		return True

	def get_tensor_shape(self, name):
		shape = self._engine.compute({key: torch.zeros(size) for key, size in self._shapes.items()})[name].shape
		return (-1, *shape[1:]) if self._engine.sized_by_data else shape

	def set_tensor_address(self, name, address):
		self._addresses[name] = address
		return address != 0 and address % ALIGNMENT == 0

	def set_output_allocator(self, name, allocator):
		self._allocators[name] = allocator
		return True

	def execute_async_v3(self, handle):
		stream = self._gpu.streams[handle]
		self._gpu.require(handle != 0, "TensorRT was given the default stream, where it synchronizes")
		if stream.captured is None:
			self._gpu.events.append("launch")
			self._ran_with = dict(self._shapes)
		self._gpu.require(self._ran_with == self._shapes, "the first run of a shape was captured")
		error, succeeds = self._trt.outcomes.pop(0) if self._trt.outcomes else (None, True)
		if error:
			self._trt.log_error(error)
		if succeeds:
			settings = (dict(self._shapes), dict(self._addresses))
			stream.submit(lambda stream: self._run(stream, settings))
		return succeeds

	def _run(self, stream, settings):
		engine = self._engine
		if settings != (self._shapes, self._addresses):
			self._gpu.faults.append("a graph was replayed after its context had changed")
			return
		with self._gpu.running(stream, self.device_memory) as self._last_run:
			self._trt.last_context = self
			inputs = {name: self._view(name, shape, self._addresses[name]) for name, shape in self._shapes.items()}
			for name, result in engine.compute(inputs).items():
				if allocator := self._allocators.get(name):
					address = allocator.reallocate_output(name, 0, result.nbytes, ALIGNMENT)
					allocator.notify_shape(name, result.shape)
				else:
					address = self._addresses[name]
				self._view(name, result.shape, address).copy_(result)

	def _view(self, name, shape, address):
		return view_of(address, shape, self._engine.dtype(name))
