"""ONNX IR to ONNX IR for a target."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

from ..targets import EXPORTER_OPSET, Target, ir_version
from .decompose import decompose
from .defaults import state_defaults
from .downgrade import downgrade
from .limits import check_limits
from .simplify import simplify, tidy


def lower(model: ir.Model, target: Target, opset: int) -> None:
    """Rewrites a float32 graph into one that `target` reads correctly at `opset`, or raises."""
    simplify(model)
    check_limits(model, target, opset)
    decompose(model, opset, target.decomposed)
    state_defaults(model)
    if opset < EXPORTER_OPSET:
        downgrade(model, opset, target.outdated)
    model.ir_version = ir_version(opset)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    tidy(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)  # types for the new values
