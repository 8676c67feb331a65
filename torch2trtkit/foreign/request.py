"""The arguments of `build_engine`, read and checked before any slow work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from ..capture.model import random_state
from ..errors import ExportError
from ..files import Files
from ..manifest import Manifest
from ..precision.options import Precision
from ..settings import Settings, read_tolerance, spool_for
from ..shapes import ShapeSpace
from ..verify.compare import TOLERANCES
from ..verify.inputs import Tensors
from .earlier import earlier_export, space_within
from .interface import declared_shape, dtype_of, true_inputs
from .ranges import Declared, read_space
from .read import OnnxFile
from .samples import read_samples


@dataclass(frozen=True)
class FileRequest(Settings):
    file: OnnxFile
    own_precision: str
    declared: Declared
    space: ShapeSpace
    samples: list[Tensors]
    earlier: tuple[Files, Manifest] | None
    """The export that the file is part of, if it is."""

    @property
    def dtypes(self) -> dict[str, str]:
        return {spec.name: spec.dtype for spec in self.space.inputs}

    @classmethod
    def read(cls, file: OnnxFile, files: Files, samples: Any, axes: Any, precision: Any, tolerance: Any) -> FileRequest:
        tolerance, metric = read_tolerance(tolerance)
        earlier, inputs = earlier_export(file.path), true_inputs(file.model.graph)
        own = earlier[1].report.precision if earlier else "fp16" if _has_half(file.model) else "fp32"
        chosen = precision if isinstance(precision, Precision) else Precision(own if precision is None else precision)
        if chosen.keep_fp32:
            raise ExportError("`keep_fp32` names modules, and an ONNX file has none.", remedy="Lower `tolerance`.")
        if earlier and tolerance is None and metric is None and chosen.name == earlier[1].report.precision:
            stored = earlier[1].report.tolerance
            tolerance = None if stored in TOLERANCES.values() else stored
        declared = {str(value.name): declared_shape(value) for value in inputs}
        dtypes = {str(value.name): dtype_of(value) for value in inputs}
        if earlier:
            dtypes = {spec.name: spec.dtype for spec in earlier[1].space.inputs}
        spool, held = spool_for(chosen.name, metric, files.main), []
        with random_state():  # a DataLoader draws a seed
            for sample in read_samples(samples, dtypes):
                spool.add(sample) if spool is not None else held.append(sample)
        shapes = [{name: tuple(tensor.shape) for name, tensor in sample.items()} for sample in held]
        if spool:
            held = [{name: torch.from_numpy(array) for name, array in spool[n].items()} for n in spool.held()]
            shapes = spool.shapes
        if earlier:
            space = space_within(earlier[1], read_space(declared, dtypes, axes, shapes) if axes else None, shapes)
        else:
            space = read_space(declared, dtypes, axes, shapes)
        return cls(chosen.name, {}, None, tolerance, metric, spool, file, own, declared, space, held, earlier)


def _has_half(model: ir.Model) -> bool:
    values = (*model.graph.inputs, *model.graph.initializers.values())
    return any(value.dtype == ir.DataType.FLOAT16 for value in values)
