"""Runs an engine on torch tensors: from a CUDA graph for frequent shapes, else by plain launches."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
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
    """None where the context is enqueued instead. On RTX that replays a graph of its own."""


class Launcher:
    """All contexts share one block of scratch memory, so calls take a lock and are ordered across streams."""

    def __init__(
        self, plan: Plan, plan_for_graph: Callable[[], Plan], device: torch.device, max_graphs: int, capturable: bool
    ) -> None:
        self._plan, self._plan_for_graph, self.device, self._capturable = plan, plan_for_graph, device, capturable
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
        self.cache: GraphCache[_Replay] = GraphCache(max_graphs if capturable else 0)
        # The buffers must outlive the last run, which may still be queued.
        held = (self._scratch, self._plain, self.cache, self._own_stream)
        weakref.finalize(self, _drain, self._last, held).atexit = False

    def run(self, inputs: Tensors, locate: Callable[[Tensors], int], dtypes: Mapping[str, torch.dtype]) -> Tensors:
        """New output tensors of `dtypes`. `locate` gives the inputs' profile or raises. The device must be current."""
        key = tuple([tensor.shape for tensor in inputs.values()])
        with self._lock:
            stream = self._take_turn()
            replay = self.cache.get(key)
            if replay is None:
                profile = locate(inputs)
                if self._failed_captures < _CAPTURE_ATTEMPTS and self.cache.wants(key):
                    replay = self._capture(key, profile, inputs, stream)
                if replay is None:
                    return {name: t.to(dtypes[name]) for name, t in self._launch(key, profile, inputs, stream).items()}
            for name, buffer in replay.inputs.items():
                buffer.copy_(inputs[name])
            self._replay(replay, stream)
            return {name: buffer.to(dtypes[name], copy=True) for name, buffer in replay.outputs.items()}

    def bind(self, inputs: Tensors, profile: int, dtypes: Mapping[str, torch.dtype]) -> Callable[[], Tensors]:
        """A run that reads `inputs` where they lie, and fills the same outputs each time.

        Only a tensor whose dtype TensorRT has narrowed is copied.
        """
        for name in self._plan.inputs:
            _require_in_place(name, inputs[name], self.device)
        with self._lock, torch.inference_mode(False):
            stream = self._take_turn()
            context = Context(self._plan_for_graph(), self._scratch, self._allocate, replays=self._capturable)
            shapes = self._reshape(context, profile, inputs, stream)
            if unknown := [name for name in self._plan.outputs if name not in shapes]:
                raise ExportError(
                    f"the size of {unknown[0]} depends on the data, so it cannot have a fixed buffer.",
                    remedy="Call the engine itself.",
                )
            buffers = {name: inputs[name].to(self._dtypes[name]) for name in self._plan.inputs}
            replay = _Replay(context, buffers, self._empty(shapes), None)
            context.bind(buffers | replay.outputs)
            if self._capturable:
                with suppress(ExportError):  # plain launches give the same result
                    replay.graph = self._graph(context, stream)
            outputs = {name: buffer.to(dtypes[name]) for name, buffer in replay.outputs.items()}
        before = [(buffer, inputs[name]) for name, buffer in buffers.items() if buffer is not inputs[name]]
        after = [(outputs[name], buffer) for name, buffer in replay.outputs.items() if buffer is not outputs[name]]

        def run() -> Tensors:
            with self._lock:
                stream = self._take_turn()
                for buffer, tensor in before:
                    buffer.copy_(tensor)
                self._replay(replay, stream)
                for tensor, buffer in after:
                    tensor.copy_(buffer)
            return outputs

        weakref.finalize(run, _drain, self._last, replay).atexit = False
        return run

    def _take_turn(self) -> torch.cuda.Stream:
        """The current stream, ordered after the last run. The lock must be held."""
        cuda.activate(self.device.index)
        # `torch.cuda.current_stream` would cost several microseconds at every call.
        if torch._C._cuda_getCurrentRawStream(self.device.index) != self._last[0].cuda_stream:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_stream(self._last[0])
            self._last[0] = stream
        return self._last[0]

    def _replay(self, replay: _Replay, stream: torch.cuda.Stream) -> None:
        if replay.graph is not None:
            replay.graph.launch(stream.cuda_stream)
        else:
            self._enqueue(replay.context, stream)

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
            context.bind(buffers | outputs)
            for name, buffer in buffers.items():
                buffer.copy_(inputs[name])
            graph = self._graph(context, stream)
        except (ExportError, torch.OutOfMemoryError):
            self._failed_captures += 1
            return None
        replay = self.cache.entries[key] = _Replay(context, buffers, outputs, graph)
        return replay

    def _graph(self, context: Context, stream: torch.cuda.Stream) -> cuda.Graph | None:
        if self._plan.rtx:
            return None
        with device_synchronization_held():
            # The first run after a change of shape sets things up in ways that cannot be captured.
            self._enqueue(context, stream)
            stream.synchronize()
            return cuda.Graph(self._own_stream, partial(context.enqueue, self._own_stream.handle))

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


def _drain(last: list[torch.cuda.Stream], held: object) -> None:
    last[0].synchronize()
