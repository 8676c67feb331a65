"""Runs an engine on tensors: from a CUDA graph for frequent shapes, else by plain launches."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..backend import cuda
from ..backend.plan import Context, Plan
from ..errors import ExportError
from .cache import GraphCache
from .device import Gpu, Tensors
from .run_queue import RunQueue

Locate = Callable[[Tensors], int]
"""Returns the profile for these inputs, or raises."""
_ALIGNMENT = 256
_CAPTURE_ATTEMPTS = 3
"""A capture can fail by chance, when another library synchronizes the device. After this many, it is given up."""
_PLACES = 4
"""For each shape, so many places in memory get a graph that reads inputs from there."""
_VISITS = 16
"""The calls with inputs at one place after which it gets its graph."""


@dataclass(frozen=True)
class Plans:
	"""Where the launchers of one engine get plans for further contexts."""

	get: Callable[[], Plan]
	reserve: Callable[[], bool]
	"""Returns whether one more graph may have a plan, and counts it if so."""


@dataclass
class _Replay:
	"""One shape's graph. It is valid only while its context keeps that shape and these buffers."""

	context: Context
	inputs: Tensors
	outputs: Tensors
	graph: cuda.Graph | None
	"""None on RTX, where the context replays a graph of its own."""
	by_place: GraphCache[cuda.Graph] = field(default_factory=partial(GraphCache, _PLACES, _VISITS))
	"""Graphs that copy the inputs too, which costs the caller far less than a torch operation for each."""


class Launcher:
	"""Runs an engine, one call at a time, and keeps a CUDA graph for each of up to `max_graphs` frequent shapes.

	Its outputs have the `dtypes` of the model, and where the plan poisons one, the values of its `truncated` twin.
	"""

	def __init__(
		self,
		plan: Plan,
		plans: Plans,
		gpu: Gpu,
		dtypes: Mapping[str, Any],
		max_graphs: int,
		capturable: bool,
		truncated: Mapping[str, str] | None = None,
	) -> None:
		twins = truncated or {}
		self._sources = {name: twins.get(name, name) for name in plan.outputs if name not in twins.values()}
		self._plan = plan
		self._plans = plans
		self._reserved = 0
		self.gpu = gpu
		self._model_dtypes = dtypes
		self._capturable = capturable
		self._dtypes = {name: gpu.dtype(dtype) for name, dtype in plan.dtypes.items()}
		self._allocate = lambda size: gpu.empty([max(size, 1)], gpu.dtype("uint8"))
		self._scratch = self._allocate(plan.scratch_bytes)
		self._plain = Context(plan, self._scratch, self._allocate)
		self._plain_key: object = None
		self._plain_shapes: dict[str, tuple[int, ...]] = {}
		self._failed_captures = 0
		self.cache: GraphCache[_Replay] = GraphCache(max_graphs if capturable else 0)
		self._repeats: dict[Hashable, tuple[cuda.Graph, _Replay, Hashable, Hashable]] = {}
		self._queue = RunQueue(gpu)
		self._queue.keep(self, self._scratch, self._plain, self.cache)

	def is_idle(self) -> bool:
		"""Returns whether a run would start without waiting for another."""
		return not self._queue.lock.locked() and self._queue.stream.query()

	def repeat(self, call: Hashable) -> Tensors | None:
		"""Runs the graph that `run` has noted for `call`, with as little as possible before the launch.

		Returns None if there is none, or if the device or the stream has changed.
		"""
		queue = self._queue
		with queue.lock:
			known = self._repeats.get(call)
			if known is None or not queue.try_enter():
				return None
			graph, replay, key, place = known
			graph.launch(queue.handle)
			self.cache.get(key)  # which counts the use
			replay.by_place.get(place)
			return self._converted(replay.outputs, copy=True)

	def run(self, inputs: Tensors, locate: Locate, call: Hashable = None) -> Tensors:
		"""Runs the engine, and returns new output tensors. The device must be current.

		`call` is a key for `repeat`. It must fix the inputs' shapes, dtypes and places in memory.
		"""
		key = tuple([tensor.shape for tensor in inputs.values()])
		queue = self._queue
		with queue.lock:
			queue.enter()
			replay = self.cache.get(key)
			if replay is None:
				profile = locate(inputs)
				if self._failed_captures < _CAPTURE_ATTEMPTS and self.cache.wants(key):
					with self.gpu.exclusive():  # a new context may spoil another launcher's capture
						replay = self._capture(key, profile, inputs)
				if replay is None:
					return self._converted(self._launch(key, profile, inputs))
			place = tuple([(tensor.data_ptr(), tensor.stride(), tensor.is_neg()) for tensor in inputs.values()])
			if graph := replay.by_place.get(place):
				graph.launch(queue.handle)
				if call is not None:
					self._repeats[call] = (graph, replay, key, place)
			else:
				for name, buffer in replay.inputs.items():
					buffer.copy_(inputs[name])
				if replay.graph is None:
					queue.enqueue(replay.context)
				else:
					replay.graph.launch(queue.handle)
					self._add_graph_that_copies(replay, place, inputs)
			return self._converted(replay.outputs, copy=True)

	def bind(self, inputs: Tensors, profile: int) -> Callable[[], Tensors]:
		"""Returns a function that runs the engine on `inputs` where they lie, and fills the same outputs each time.

		Only a tensor that the engine holds in another dtype is copied.
		"""
		queue = self._queue
		graph = None
		for name in self._plan.inputs:
			_require_in_place(name, inputs[name], self.gpu.device)
		with queue.lock, self.gpu.writable(), self.gpu.exclusive():
			queue.enter()
			context = Context(self._plans.get(), self._scratch, self._allocate, replays=self._capturable)
			shapes = queue.reshape(context, profile, inputs)
			if unknown := [name for name in self._plan.outputs if name not in shapes]:
				raise ExportError(
					f"the size of {unknown[0]} depends on the data, so it cannot have a fixed buffer.",
					remedy="Call the engine itself.",
				)
			read = {name: inputs[name].to(self._dtypes[name]) for name in self._plan.inputs}
			written = self._empty(shapes)
			context.bind(read | written)
			outputs = self._converted(written)
			before = [(buffer, inputs[name]) for name, buffer in read.items() if buffer is not inputs[name]]
			after = [(outputs[n], written[s]) for n, s in self._sources.items() if written[s] is not outputs[n]]
			if self._capturable and not self._plan.rtx and (self.gpu.has_kernels or not (before or after)):
				with suppress(ExportError):  # plain launches give the same result
					graph = queue.capture(context, before, after)

		def run() -> Tensors:
			with queue.lock:
				if graph is not None and queue.try_enter():
					graph.launch(queue.handle)
				else:
					self.gpu.call(enter_and_run)
			return outputs

		def enter_and_run() -> None:
			queue.enter()
			if graph is not None:
				return graph.launch(queue.handle)
			for destination, source in before:
				destination.copy_(source)
			queue.enqueue(context)
			for destination, source in after:
				destination.copy_(source)

		queue.keep(run, context, graph, inputs, read, written, outputs)
		return run

	def in_order(self, action: Callable[[], None]) -> None:
		"""Does `action` on the current stream, after the last run and before the next."""
		with self._queue.lock:
			self._queue.enter()
			action()

	def _converted(self, buffers: Tensors, *, copy: bool = False) -> Tensors:
		return {name: buffers[source].to(self._model_dtypes[name], copy=copy) for name, source in self._sources.items()}

	def _launch(self, key: object, profile: int, inputs: Tensors) -> Tensors:
		if key != self._plain_key:
			self._plain_key = None
			self._plain_shapes = self._queue.reshape(self._plain, profile, inputs)
			self._plain_key = key
		ready = {name: inputs[name].to(self.gpu.device, self._dtypes[name]).contiguous() for name in self._plan.inputs}
		ready = {name: t.clone() if t.data_ptr() % _ALIGNMENT else t for name, t in ready.items()}
		outputs = self._empty(self._plain_shapes)
		self._plain.bind(ready | outputs)
		for name, (memory, shape) in self._queue.enqueue(self._plain).items():
			outputs[name] = self.gpu.view(memory, shape, self._dtypes[name])
		return outputs

	def _capture(self, key: object, profile: int, inputs: Tensors) -> _Replay | None:
		"""Adds a graph for these shapes to the cache, or returns None if that is not possible."""
		if len(self.cache.entries) == self._reserved < self.cache.capacity:
			if not self._plans.reserve():
				self.cache.capacity = self._reserved
				return None
			self._reserved += 1
		self._queue.stream.synchronize()  # the evicted graph may still be running
		self._repeats.clear()
		evicted = self.cache.make_room()
		try:
			if evicted:
				context = evicted.context
			else:
				context = Context(self._plans.get(), self._scratch, self._allocate, replays=True)
			with self.gpu.writable():  # the buffers are written to in every mode
				outputs = self._empty(self._queue.reshape(context, profile, inputs))
				buffers = self._empty({name: tuple(inputs[name].shape) for name in self._plan.inputs})
			if len(outputs) < len(self._plan.outputs):  # a size depends on the data, which only a manifest foretells
				self.cache.capacity = 0
				return None
			context.bind(buffers | outputs)
			for name, buffer in buffers.items():
				buffer.copy_(inputs[name])
			graph = None if self._plan.rtx else self._queue.capture(context)
		except (ExportError, self.gpu.out_of_memory):
			self._failed_captures += 1
			return None
		replay = self.cache.entries[key] = _Replay(context, buffers, outputs, graph)
		return replay

	def _add_graph_that_copies(self, replay: _Replay, place: Hashable, inputs: Tensors) -> None:
		"""In a loop, torch's allocator puts the inputs in the same few places again and again.

		This follows the call's launch, so that the GPU works during the capture.
		"""
		if self._failed_captures >= _CAPTURE_ATTEMPTS or not replay.by_place.wants(place):
			return
		if not self.gpu.has_kernels or any(
			tensor.device != self.gpu.device or tensor.is_neg() for tensor in inputs.values()
		):
			return
		try:
			copies = [(buffer, inputs[name]) for name, buffer in replay.inputs.items()]
			graph = self._queue.capture(replay.context, copies, has_run=True)
		except ExportError:
			self._failed_captures += 1
			return
		self._repeats.clear()
		replay.by_place.make_room()
		replay.by_place.entries[place] = graph

	def _empty(self, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
		return {name: self.gpu.empty(shape, self._dtypes[name]) for name, shape in shapes.items()}


def _require_in_place(name: str, tensor: Any, device: Any) -> None:
	faults = {
		f"is on {tensor.device}": tensor.device != device,
		"is not contiguous": not tensor.is_contiguous() or tensor.is_neg(),
		f"does not start at a multiple of {_ALIGNMENT} bytes": tensor.data_ptr() % _ALIGNMENT,
	}
	if fault := next((fault for fault, found in faults.items() if found), None):
		raise ExportError(
			f"{name} {fault}, so the engine cannot read it in place.",
			remedy=f"Bind a new buffer on {device}, of {tensor.dtype} {list(tensor.shape)}.",
		)
