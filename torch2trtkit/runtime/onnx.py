"""An export as an nn.Module on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch

from ..artifact.manifest import Manifest, find_export
from ..errors import ExportError, summarize
from ..inputs.arrays import to_array
from ..simulate.session import Session
from ..spec.precisions import FORMATS
from .module import ExportedModule, OnLimit, Tensors


def open_export(path: Path, on_limit: OnLimit) -> tuple[OnnxModule, Manifest]:
    """Loads an export's ONNX file as a module that is called with the graph's own signature. See `load_onnx`."""
    files, manifest = find_export(path)
    manifest.check(files, "onnx", "weights")
    return OnnxModule(files.onnx, manifest, on_limit), manifest


class OnnxModule(ExportedModule):
    """A loaded export that runs on ONNX Runtime, on the CPU."""

    def __init__(self, path: Path, manifest: Manifest, on_limit: OnLimit) -> None:
        super().__init__(manifest, on_limit, torch.device("cpu"))
        try:
            rounded = not FORMATS[manifest.report.precision].runs_on_the_cpu
            self._session = Session(path, manifest.outputs, manifest.report.nms, rounded=rounded)
        except Exception as error:
            raise ExportError(
                f"ONNX Runtime cannot load {path}.", summarize(error), remedy="Upgrade onnxruntime, or export again."
            ) from error

    def _run(self, inputs: Tensors) -> Tensors:
        self._profile(inputs)
        try:
            arrays = self._session.run({name: to_array(tensor) for name, tensor in inputs.items()})
        except Exception as error:
            raise ExportError("ONNX Runtime failed on these inputs.", summarize(error)) from error
        device = next((tensor.device for tensor in inputs.values() if not tensor.is_cpu), None)
        return {name: torch.as_tensor(array, dtype=self._dtypes[name], device=device) for name, array in arrays.items()}

    def _bind(self, inputs: Tensors) -> Callable[[], Tensors]:
        """It copies, but overwrites its results as an engine does, so that a program behaves alike on both."""
        self._profile(inputs)
        outputs: Tensors = {}

        @torch.inference_mode(False)
        def run() -> Tensors:
            for name, tensor in self._run(inputs).items():
                fits = name in outputs and outputs[name].shape == tensor.shape
                outputs[name] = outputs[name].copy_(tensor) if fits else tensor
            return outputs

        return run
