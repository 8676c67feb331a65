"""What the engine's module and its ONNX twin share: the model's way of being called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .. import nesting
from ..errors import ExportError
from ..manifest import Manifest
from ..signature import Signature

Tensors = dict[str, torch.Tensor]


class ExportedModule(nn.Module, ABC):
    """Called like the model, and returns the same structure: on the CPU if every input is there, else on the GPU."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        self._signature, self._result, self._space = Signature(**manifest.signature), manifest.result, manifest.space
        self._dtypes = {spec.name: getattr(torch, spec.dtype) for spec in (*manifest.space.inputs, *manifest.outputs)}
        self.eval()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._signature.flatten(self._signature.bind(args, kwargs))
        on_cpu = True
        for name, tensor in inputs.items():
            if tensor.dtype != self._dtypes[name]:
                raise ExportError(
                    f"{name} is {tensor.dtype}, but the export takes {self._dtypes[name]}.",
                    remedy=f"Convert it with .to({self._dtypes[name]}), or export again with such an example.",
                )
            if tensor.requires_grad:
                inputs[name] = tensor.detach()
            on_cpu = on_cpu and tensor.is_cpu
        outputs = self._run(inputs)
        return nesting.restore(self._result, {name: t.cpu() for name, t in outputs.items()} if on_cpu else outputs)

    def _profile(self, inputs: Mapping[str, torch.Tensor]) -> int:
        """The profile to run these inputs in. Raises if there is none."""
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        return self._space.locate(shapes, "Reshape the input, or export again with `dynamic_axes` that cover it.")[0]

    @abstractmethod
    def _run(self, inputs: Tensors) -> Tensors:
        """New tensors of the model's dtypes."""

    def extra_repr(self) -> str:
        return "\n".join(self._space.summary())
