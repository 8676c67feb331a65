"""Runs an engine on torch tensors: from a CUDA graph for frequent shapes, else by plain launches."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from ..backend import cuda
from ..backend.plan import Context, Plan
from ..errors import ExportError
from .cache import GraphCache
from .module import Tensors
from .run_queue import RunQueue

_ALIGNMENT = 256
_CAPTURE_ATTEMPTS = 3
"""A capture can fail by chance, when another library synchronizes the device. After this many, it is given up."""
_PLACES = 4
"""For each shape, so many places in memory get a graph that reads inputs from there."""
_VISITS = 16
"""The calls with inputs at one place after which it gets its graph."""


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
    """Runs one engine on one GPU, and keeps a CUDA graph for each of up to `max_graphs` frequent shapes."""

    def __init__(
        self, plan: Plan, plan_for_graph: Callable[[], Plan], device: torch.device, max_graphs: int, capturable: bool
    ) -> None:
        self._plan = plan
        self._plan_for_graph = plan_for_graph
        self.device = device
        self._capturable = capturable
        self._dtypes = {name: getattr(torch, dtype) for name, dtype in plan.dtypes.items()}
        self._allocate = partial(_bytes, device)
        self._scratch = self._allocate(plan.scratch_bytes)
        self._plain = Context(plan, self._scratch, self._allocate)
        self._plain_key: object = None
        self._plain_shapes: dict[str, tuple[int, ...]] = {}
        self._failed_captures = 0
        self.cache: GraphCache[_Replay] = GraphCache(max_graphs if capturable else 0)
        self._queue = RunQueue(device)
        self._queue.keep(self, self._scratch, self._plain, self.cache)

    def run(self, inputs: Tensors, locate: Callable[[Tensors], int], dtypes: Mapping[str, torch.dtype]) -> Tensors:
        """Runs the engine, and returns new output tensors of `dtypes`.

        `locate` gives the inputs' profile or raises. The device must be current.
        """
        key = tuple([tensor.shape for tensor in inputs.values()])
        queue = self._queue
        with queue.lock:
            queue.enter()
            replay = self.cache.get(key)
            if replay is None:
                profile = locate(inputs)
                if self._failed_captures < _CAPTURE_ATTEMPTS and self.cache.wants(key):
                    replay = self._capture(key, profile, inputs)
                if replay is None:
                    return {name: t.to(dtypes[name]) for name, t in self._launch(key, profile, inputs).items()}
            graph = replay.graph and self._graph_that_copies(replay, inputs)
            if graph is None:
                graph = replay.graph
                for name, buffer in replay.inputs.items():
                    buffer.copy_(inputs[name])
            if graph is None:
                queue.enqueue(replay.context)
            else:
                graph.launch(queue.handle)
            return {name: buffer.to(dtypes[name], copy=True) for name, buffer in replay.outputs.items()}

    def bind(self, inputs: Tensors, profile: int, dtypes: Mapping[str, torch.dtype]) -> Callable[[], Tensors]:
        """Returns a function that runs the engine on `inputs` where they lie, and fills the same outputs each time.

        Only a tensor that the engine holds in another dtype is copied.
        """
        queue = self._queue
        graph = None
        for name in self._plan.inputs:
            _require_in_place(name, inputs[name], self.device)
        with queue.lock, torch.inference_mode(False):
            queue.enter()
            context = Context(self._plan_for_graph(), self._scratch, self._allocate, replays=self._capturable)
            shapes = queue.reshape(context, profile, inputs)
            if unknown := [name for name in self._plan.outputs if name not in shapes]:
                raise ExportError(
                    f"the size of {unknown[0]} depends on the data, so it cannot have a fixed buffer.",
                    remedy="Call the engine itself.",
                )
            read = {name: inputs[name].to(self._dtypes[name]) for name in self._plan.inputs}
            written = self._empty(shapes)
            context.bind(read | written)
            outputs = {name: buffer.to(dtypes[name]) for name, buffer in written.items()}
            before = [(buffer, inputs[name]) for name, buffer in read.items() if buffer is not inputs[name]]
            after = [(outputs[name], buffer) for name, buffer in written.items() if buffer is not outputs[name]]
            if self._capturable and not self._plan.rtx:
                with suppress(ExportError):  # plain launches give the same result
                    graph = queue.capture(context, before, after)

        def run() -> Tensors:
            with self._queue.lock:
                queue.enter()
                if graph is not None:
                    graph.launch(queue.handle)
                    return outputs
                for destination, source in before:
                    destination.copy_(source)
                queue.enqueue(context)
                for destination, source in after:
                    destination.copy_(source)
            return outputs

        queue.keep(run, context, graph, inputs, read, written, outputs)
        return run

    def in_order(self, action: Callable[[], None]) -> None:
        """Does `action` on the current stream, after the last run and before the next."""
        with self._queue.lock:
            self._queue.enter()
            action()

    def _launch(self, key: object, profile: int, inputs: Tensors) -> Tensors:
        if key != self._plain_key:
            self._plain_key = None
            self._plain_shapes = self._queue.reshape(self._plain, profile, inputs)
            self._plain_key = key
        ready = {name: inputs[name].to(self.device, self._dtypes[name]).contiguous() for name in self._plan.inputs}
        ready = {name: t.clone() if t.data_ptr() % _ALIGNMENT else t for name, t in ready.items()}
        outputs = self._empty(self._plain_shapes)
        self._plain.bind(ready | outputs)
        for name, (memory, shape) in self._queue.enqueue(self._plain).items():
            size = math.prod(shape) * self._dtypes[name].itemsize
            outputs[name] = memory[:size].view(self._dtypes[name]).view(shape)
        return outputs

    def _capture(self, key: object, profile: int, inputs: Tensors) -> _Replay | None:
        """Adds a graph for these shapes to the cache, or returns None if that is not possible."""
        self._queue.stream.synchronize()  # the evicted graph may still be running
        evicted = self.cache.make_room()
        try:
            if evicted:
                context = evicted.context
            else:
                context = Context(self._plan_for_graph(), self._scratch, self._allocate, replays=True)
            with torch.inference_mode(False):  # the buffers are written to in every mode
                outputs = self._empty(self._queue.reshape(context, profile, inputs))
                buffers = self._empty({name: tuple(inputs[name].shape) for name in self._plan.inputs})
            context.bind(buffers | outputs)
            for name, buffer in buffers.items():
                buffer.copy_(inputs[name])
            graph = None if self._plan.rtx else self._queue.capture(context)
        except (ExportError, torch.OutOfMemoryError):
            self._failed_captures += 1
            return None
        replay = self.cache.entries[key] = _Replay(context, buffers, outputs, graph)
        return replay

    def _graph_that_copies(self, replay: _Replay, inputs: Tensors) -> cuda.Graph | None:
        """In a loop, torch's allocator puts the inputs in the same few places again and again."""
        place = tuple([(tensor.data_ptr(), tensor.stride(), tensor.is_neg()) for tensor in inputs.values()])
        graph = replay.by_place.get(place)
        if graph is not None or self._failed_captures >= _CAPTURE_ATTEMPTS or not replay.by_place.wants(place):
            return graph
        if any(tensor.device != self.device or tensor.is_neg() for tensor in inputs.values()):
            return None
        try:
            graph = self._queue.capture(replay.context, [(t, inputs[name]) for name, t in replay.inputs.items()])
        except ExportError:
            self._failed_captures += 1
            return None
        replay.by_place.make_room()
        replay.by_place.entries[place] = graph
        return graph

    def _empty(self, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
        return {
            name: torch.empty(shape, dtype=self._dtypes[name], device=self.device) for name, shape in shapes.items()
        }


def _require_in_place(name: str, tensor: torch.Tensor, device: torch.device) -> None:
    faults = {
        f"is on {tensor.device}": tensor.device != device,
        "is not contiguous": not tensor.is_contiguous() or tensor.is_neg(),
        f"does not start at a multiple of {_ALIGNMENT} bytes": tensor.data_ptr() % _ALIGNMENT,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise ExportError(
            f"{name} {fault}, so the engine cannot read it in place.",
            remedy=f'Bind a buffer from torch.empty({list(tensor.shape)}, dtype={tensor.dtype}, device="{device}").',
        )


def _bytes(device: torch.device, size: int) -> torch.Tensor:
    return torch.empty(max(size, 1), dtype=torch.uint8, device=device)
