"""An export as an nn.Module on TensorRT."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..artifact.files import Files, PathLike
from ..artifact.manifest import Manifest
from ..backend import cuda
from ..backend.library import load, require_runnable
from ..backend.options import plugin_paths
from ..backend.plan import Plan
from ..errors import ExportError
from ..spec import targets
from .integers import can_overflow, narrowed_inputs, require_int32, require_no_overflow
from .launcher import Launcher
from .module import ExportedModule, OnLimit, Tensors

Result = TypeVar("Result")
_COPY_BUDGET = 512 * 2**20
"""TensorRT 8 gives a profile to one context only, so there each graph needs its own copy of the engine. The copies
together may take this many bytes."""


def open_engine(
    path: Path, device: torch.device | str | int | None, max_graphs: int, on_limit: OnLimit, plugins: Sequence[PathLike]
) -> tuple[EngineModule, Manifest]:
    """Loads an engine as a module that is called with the graph's own signature. See `load_engine`."""
    if not isinstance(max_graphs, int) or max_graphs < 0:
        raise ExportError(f"`max_graphs` is {max_graphs!r}, but must be a whole number, 0 or more.")
    gpu = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if gpu.type != "cuda":
        raise ExportError(f"an engine cannot run on {gpu}.", remedy="Use load_onnx for the CPU.")
    index = gpu.index if gpu.index is not None else torch.cuda.current_device() if torch.cuda.is_available() else 0

    files = Files(path, has_engine=True)
    manifest = Manifest.read(files)
    manifest.check(files, "engine")
    if manifest.report.failures:
        first = manifest.report.failures[0]
        raise manifest.report.error(
            f"{files.main} failed its verification.",
            f"{first.output} on {first.case}: {first.detail}",
            remedy="Export again. To accept the difference, run verify_engine with a larger `tolerance`.",
        )
    assert manifest.built_with is not None
    blob = files.main.read_bytes()
    require_runnable(manifest.built_with, blob, str(files.main), index)
    if not torch.cuda.is_available():
        raise ExportError(f"torch {torch.__version__} cannot use the GPU.", remedy="Install a CUDA build of torch.")
    if manifest.status != "verified":
        warnings.warn(f"{files.main} has never been run; verify_engine checks it on this GPU.", stacklevel=3)

    load(manifest.built_with.package).load_plugins(plugin_paths(plugins))
    open_plan = partial(Plan, blob, manifest.built_with, str(files.main), index)
    with torch.cuda.device(index):
        cuda.activate(index)
        plan = open_plan()
        shared = targets.find(manifest.built_with.target).shared_profiles or not manifest.space.axes
        if not shared:
            max_graphs = min(max_graphs, _COPY_BUDGET // len(blob))
        plan_for_graph = (lambda: plan) if shared else open_plan
        launcher = Launcher(plan, plan_for_graph, torch.device("cuda", index), max_graphs, manifest.capturable)
    return EngineModule(manifest, launcher, on_limit), manifest


class EngineModule(ExportedModule):
    """A loaded export that runs on its TensorRT engine."""

    def __init__(self, manifest: Manifest, launcher: Launcher, on_limit: OnLimit) -> None:
        super().__init__(manifest, on_limit, launcher.device)
        self._launcher = launcher
        narrowed = narrowed_inputs(manifest)
        state = self._state.tensors if self._state else {}
        require_int32(state, [name for name in narrowed if name in state])
        self._narrowed = [name for name in narrowed if name not in state]
        self._can_overflow = can_overflow(manifest)

    def _run(self, inputs: Tensors) -> Tensors:
        require_int32(inputs, self._narrowed)
        return self._unwrapped(self._on_its_gpu(self._launcher.run, inputs, self._profile, self._dtypes))

    def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
        run = self._on_its_gpu(self._launcher.bind, inputs, self._profile(inputs), self._dtypes)

        def checked() -> Tensors:
            require_int32(inputs, self._narrowed)
            return self._unwrapped(self._on_its_gpu(run))

        return checked

    def _unwrapped(self, outputs: Tensors) -> Tensors:
        """The outputs, unless an integer on the way to them wrapped around."""
        if self._can_overflow:
            require_no_overflow(outputs)
        return outputs

    def _after_the_last_run(self, action: Callable[[], None]) -> None:
        self._on_its_gpu(self._launcher.in_order, action)

    def _on_its_gpu(self, function: Callable[..., Result], *args: Any) -> Result:
        if torch.cuda.current_device() != self._launcher.device.index:
            with torch.cuda.device(self._launcher.device):
                return self._on_its_gpu(function, *args)
        if torch.cuda.is_current_stream_capturing():
            raise ExportError(
                "an engine cannot be called while a CUDA graph is being captured.",
                remedy="Call it outside the capture; it replays graphs of its own.",
            )
        return function(*args)
