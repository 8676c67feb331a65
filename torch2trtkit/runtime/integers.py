"""Refuses the int64 values that a TensorRT with no int64 would wrap around."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from ..artifact.manifest import Manifest
from ..errors import ExportError
from ..spec import targets

_INT32 = torch.iinfo(torch.int32)


def narrowed_inputs(manifest: Manifest) -> list[str]:
    """Returns the int64 inputs that the engine holds as int32, less those that are only indices or masks."""
    if manifest.built_with is None or targets.find(manifest.built_with.target).int64:
        return []
    wide = [spec.name for spec in manifest.space.inputs if spec.dtype == "int64"]
    return [name for name in wide if manifest.checked_integers is None or name in manifest.checked_integers]


def require_int32(inputs: Mapping[str, torch.Tensor], names: Sequence[str]) -> None:
    """Raises if one of the named inputs has a value beyond int32. For a tensor on the GPU, this waits for it."""
    for name in names:
        for value in torch.stack(inputs[name].aminmax()).tolist() if inputs[name].numel() else ():
            if not _INT32.min <= value <= _INT32.max:
                raise ExportError(
                    f"{name} holds {value}, and this engine holds int64 as int32.",
                    remedy="Subtract an offset first, or build with TensorRT 10 or later, which has int64.",
                )
