"""ONNX IR to ONNX IR for a target."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

from ..targets import EXPORTER_OPSET, Target, ir_version
from . import sizes
from .decompose import decompose
from .defaults import state_defaults
from .downgrade import downgrade
from .limits import check_limits, check_sizes
from .old_parsers import narrow_constants, restrict
from .simplify import simplify, tidy


def lower(model: ir.Model, target: Target, opset: int) -> None:
    """Rewrites a float32 graph into one that `target` reads correctly at `opset`, or raises."""
    sizes.floor_size_divisions(model)
    simplify(model)
    check_limits(model, target, opset)
    sizes.spell_out_size_arithmetic(model)
    decompose(model, opset, target.decomposed)
    state_defaults(model)
    if target.restricted:
        _settle(model)
        restrict(model, target.restricted)
    if opset < EXPORTER_OPSET:
        _settle(model)
        downgrade(model, opset, target.outdated)
    model.ir_version = ir_version(opset)
    _settle(model)
    if not target.buildable:  # no builder will be there to say so
        narrow_constants(model)
        check_sizes(model, target)


def _settle(model: ir.Model) -> None:
    """Folds what rules left constant, and gives their new values types and shapes."""
    optimizer.fold_constants(model, onnx_shape_inference=True)
    tidy(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
