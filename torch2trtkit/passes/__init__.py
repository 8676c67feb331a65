"""ONNX IR to ONNX IR for a target."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

from ..errors import ExportError, summarize
from ..provenance import source
from ..spec.targets import EXPORTER_OPSET, Target, ir_version
from . import plugins, sizes
from .decompose import decompose
from .defaults import state_defaults
from .downgrade import downgrade
from .limits import beyond_limits, check_sizes, refuse
from .nonzero import spell_out_nonzero
from .old_parsers import narrow_constants, restrict
from .simplify import simplify, tidy
from .small_integers import SMALL, widen_integers
from .workarounds import avoid_flaws, supply_missing


def lower(model: ir.Model, target: Target, opset: int, problems: Sequence[str] = ()) -> None:
    """Rewrites a float32 graph into one that `target` reads correctly at `opset`, or raises.

    `problems` are those that capture found, which are reported with the rest.
    """
    try:
        with quiet():
            _lower(model, target, opset, problems)
    except ExportError:
        raise
    except Exception as error:
        refuse(problems, target)  # the gaps that they left are the likely cause
        raise ExportError(
            f"the graph could not be rewritten for {target}.",
            source.of_message(model.graph, str(error)),
            summarize(error),
            remedy="Write that line with other operators, or move it out of the model.",
        ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """The libraries warn of each constant that they do not fold, and a user can do nothing about it."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(level)


def _lower(model: ir.Model, target: Target, opset: int, problems: Sequence[str]) -> None:
    sizes.floor_size_divisions(model)
    simplify(model)
    if supply_missing(model, target):
        _settle(model)
    if "NonZero" in target.missing and target.sizes_from_data:
        spell_out_nonzero(model)
    refuse([*problems, *beyond_limits(plugins.for_tensorrt(model), target, opset)], target)
    if any(
        value.dtype in SMALL for node in model.graph.all_nodes() for value in (*node.inputs, *node.outputs) if value
    ):
        _settle(model)
        widen_integers(model)
    if any(value.dtype is None for node in model.graph.all_nodes() for value in node.inputs if value):
        _settle(model)
    if avoid_flaws(model, target.flaws):
        _settle(model)
    sizes.spell_out_size_arithmetic(model)
    if target.sizes_from_data:
        sizes.keep_inputs_on_the_gpu(model)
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
    plugins.define(model)
    if not target.buildable:  # no builder will be there to say so
        narrow_constants(model)
        check_sizes(model, target)


def _settle(model: ir.Model) -> None:
    """Folds what rules left constant, and gives their new values types and shapes."""
    optimizer.fold_constants(model, onnx_shape_inference=True)
    tidy(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
