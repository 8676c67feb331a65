"""Runs an engine on torch tensors: from a CUDA graph for frequent shapes, else by plain launches."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch

from ..backend import cuda
from ..backend.plan import Context, Plan
from ..errors import ExportError
from .cache import GraphCache
from .capture_gate import device_synchronization_held
from .module import Tensors

_ALIGNMENT = 256
_CAPTURE_ATTEMPTS = 3
"""A capture can fail by chance, when another library synchronizes the device. After this many, it is given up."""


@dataclass
class _Replay:
    """One shape's graph. It is valid only while its context keeps that shape and these buffers."""

    context: Context
    inputs: Tensors
    outputs: Tensors
    graph: cuda.Graph | None
    """None on RTX, where the context replays a graph of its own."""


class Launcher:
    """All contexts share one block of scratch memory, so calls take a lock and are ordered across streams."""

    def __init__(self, plan: Plan, plan_for_graph: Callable[[], Plan], device: torch.device, max_graphs: int) -> None:
        self._plan, self._plan_for_graph, self.device = plan, plan_for_graph, device
        self._dtypes = {name: getattr(torch, dtype) for name, dtype in plan.dtypes.items()}
        self._allocate = partial(_bytes, device)
        self._scratch = self._allocate(plan.scratch_bytes)
        self._plain = Context(plan, self._scratch, self._allocate)
        self._plain_key: object = None
        self._plain_shapes: dict[str, tuple[int, ...]] = {}
        self._own_stream = cuda.Stream()
        self._side = torch.cuda.ExternalStream(self._own_stream.handle, device)
        self._last = [torch.cuda.current_stream(device)]
        self._lock = threading.Lock()
        self._failed_captures = 0
        self.cache: GraphCache[_Replay] = GraphCache(max_graphs)
        # The buffers must outlive the last run, which may still be queued.
        held = (self._scratch, self._plain, self.cache, self._own_stream)
        weakref.finalize(self, _drain, self._last, held).atexit = False

    def run(self, inputs: Tensors, locate: Callable[[Tensors], int], dtypes: Mapping[str, torch.dtype]) -> Tensors:
        """New output tensors of `dtypes`. `locate` gives the inputs' profile or raises. The device must be current."""
        key = tuple([tensor.shape for tensor in inputs.values()])
        cuda.activate(self.device.index)
        stream = torch.cuda.current_stream(self.device)
        with self._lock:
            if stream != self._last[0]:
                stream.wait_stream(self._last[0])
                self._last[0] = stream
            replay = self.cache.get(key)
            if replay is None:
                profile = locate(inputs)
                if self._failed_captures < _CAPTURE_ATTEMPTS and self.cache.wants(key):
                    replay = self._capture(key, profile, inputs, stream)
                if replay is None:
                    return {name: t.to(dtypes[name]) for name, t in self._launch(key, profile, inputs, stream).items()}
            for name, buffer in replay.inputs.items():
                buffer.copy_(inputs[name])
            if replay.graph is not None:
                replay.graph.launch(stream.cuda_stream)
            else:
                self._enqueue(replay.context, stream)
            return {name: buffer.to(dtypes[name], copy=True) for name, buffer in replay.outputs.items()}

    def _launch(self, key: object, profile: int, inputs: Tensors, stream: torch.cuda.Stream) -> Tensors:
        if key != self._plain_key:
            self._plain_key = None
            self._plain_shapes = self._reshape(self._plain, profile, inputs, stream)
            self._plain_key = key
        ready = {name: inputs[name].to(self.device, self._dtypes[name]).contiguous() for name in self._plan.inputs}
        ready = {name: t.clone() if t.data_ptr() % _ALIGNMENT else t for name, t in ready.items()}
        outputs = self._empty(self._plain_shapes)
        self._plain.bind(ready | outputs)
        for name, (memory, shape) in self._enqueue(self._plain, stream).items():
            size = math.prod(shape) * self._dtypes[name].itemsize
            outputs[name] = memory[:size].view(self._dtypes[name]).view(shape)
        return outputs

    def _capture(self, key: object, profile: int, inputs: Tensors, stream: torch.cuda.Stream) -> _Replay | None:
        """Adds a graph for these shapes to the cache, or returns None if that is not possible."""
        stream.synchronize()  # the evicted graph may still be running
        evicted = self.cache.make_room()
        try:
            if evicted:
                context = evicted.context
            else:
                context = Context(self._plan_for_graph(), self._scratch, self._allocate, replays=True)
            with torch.inference_mode(False):  # the buffers are written to in every mode
                outputs = self._empty(self._reshape(context, profile, inputs, stream))
                buffers = self._empty({name: tuple(inputs[name].shape) for name in self._plan.inputs})
            graph = None
            context.bind(buffers | outputs)
            if not self._plan.rtx:
                # The first run after a change of shape sets things up in ways that cannot be captured.
                for name, buffer in buffers.items():
                    buffer.copy_(inputs[name])
                with device_synchronization_held():
                    self._enqueue(context, stream)
                    stream.synchronize()
                    graph = cuda.Graph(self._own_stream, partial(context.enqueue, self._own_stream.handle))
        except (ExportError, torch.OutOfMemoryError):
            self._failed_captures += 1
            return None
        replay = self.cache.entries[key] = _Replay(context, buffers, outputs, graph)
        return replay

    def _reshape(
        self, context: Context, profile: int, inputs: Tensors, stream: torch.cuda.Stream
    ) -> dict[str, tuple[int, ...]]:
        stream.synchronize()  # a context must not change while it runs
        shapes = context.reshape(profile, {name: t.shape for name, t in inputs.items()}, self._own_stream.handle)
        self._own_stream.synchronize()
        return shapes

    def _enqueue(self, context: Context, stream: torch.cuda.Stream) -> dict[str, tuple[torch.Tensor, tuple[int, ...]]]:
        if stream.cuda_stream:
            return context.enqueue(stream.cuda_stream)
        # On the default stream TensorRT would synchronize at every call.
        self._side.wait_stream(stream)
        try:
            return context.enqueue(self._own_stream.handle)
        finally:
            stream.wait_stream(self._side)

    def _empty(self, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
        return {
            name: torch.empty(shape, dtype=self._dtypes[name], device=self.device) for name, shape in shapes.items()
        }


def _bytes(device: torch.device, size: int) -> torch.Tensor:
    return torch.empty(max(size, 1), dtype=torch.uint8, device=device)


def _drain(last: list[torch.cuda.Stream], held: object) -> None:
    last[0].synchronize()
