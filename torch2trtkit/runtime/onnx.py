"""An export as an nn.Module on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from ..artifact.files import PathLike
from ..artifact.manifest import Manifest, find_export
from ..detection.module import as_the_model
from ..errors import ExportError, summarize
from ..simulate.session import Session
from .module import ExportedModule, OnLimit, Tensors


def load_onnx(path: PathLike, *, on_limit: OnLimit = "raise") -> nn.Module:
    """The CPU twin of `load_engine`. `path` is an export's ONNX file, or its engine."""
    files, manifest = find_export(Path(path))
    manifest.check(files, "onnx", "weights")
    return as_the_model(OnnxModule(files.onnx, manifest, on_limit), manifest, on_limit)


class OnnxModule(ExportedModule):
    def __init__(self, path: Path, manifest: Manifest, on_limit: OnLimit) -> None:
        super().__init__(manifest, on_limit, torch.device("cpu"))
        try:
            rounded = manifest.report.precision not in ("fp32", "fp16")  # ONNX Runtime lacks kernels for the others
            self._session = Session(path, manifest.outputs, manifest.report.nms, rounded=rounded)
        except Exception as error:
            raise ExportError(
                f"ONNX Runtime cannot load {path}.", summarize(error), remedy="Upgrade onnxruntime, or export again."
            ) from error

    def _run(self, inputs: Tensors) -> Tensors:
        self._profile(inputs)
        try:
            arrays = self._session.run({name: tensor.numpy(force=True) for name, tensor in inputs.items()})
        except Exception as error:
            raise ExportError("ONNX Runtime failed on these inputs.", summarize(error)) from error
        device = next((tensor.device for tensor in inputs.values() if not tensor.is_cpu), None)
        return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}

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
