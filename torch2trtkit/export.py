"""The pipeline: capture, lower, precision, check on ONNX Runtime, build, check the engine, write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from . import best, targets
from .axes import DynamicAxes
from .backend.library import Environment
from .backend.options import BuildOptions
from .build import build_plan, choose_builder, default_target, run_piece, trtexec_command
from .capture.model import eval_mode
from .errors import ExportError, VerificationError
from .files import Files, PathLike, staged
from .manifest import Manifest
from .precision.options import Metric, Precision
from .prepare import prepare
from .request import Request
from .result import Export
from .variant import Variant
from .verify.by_node import name_the_node
from .verify.compare import require_match
from .verify.engine import run_engine
from .verify.vectors import ENGINE

_BUILDS = 3
"""The most engines that one precision gets."""


def export_engine(
    model: nn.Module,
    args: Any,
    path: PathLike,
    *,
    kwargs: Mapping[str, Any] | None = None,
    samples: Iterable[Any] = (),
    dynamic_axes: DynamicAxes | None = None,
    precision: str | Precision = "fp32",
    target: str | None = None,
    opset: int | None = None,
    tolerance: float | Metric | None = None,
    build: BuildOptions | None = None,
) -> Export:
    """Exports `model` to a TensorRT engine at `path`, verified against PyTorch and ONNX Runtime.

    Args:
        model: Exported as it runs in eval mode, and left as it was found.
        args: An example input: a tuple of positional arguments, or one tensor.
        path: The engine file. Its ONNX file, manifest and test vectors are written beside it.
        kwargs: The example's keyword arguments.
        samples: More real inputs, or a DataLoader, to verify and calibrate on. An axis whose size differs among them
            becomes dynamic.
        dynamic_axes: By argument name and axis, `(min, opt, max)`, a name or an `Axis`. A list makes several profiles.
        precision: "fp32", "fp16", "bf16", "int8", "fp8", "best" or a `Precision`. Whatever would miss the tolerance
            stays in a higher one. Inputs and outputs keep the model's dtypes.
        target: Such as "8.5", "10.3", "rtx" or "jetpack-5.1". The default is the installed TensorRT.
        opset: The default suits the target.
        tolerance: The largest error allowed, relative to each output's scale, or a `Metric`. The default follows
            the precision.
        build: Options for TensorRT's builder.

    Raises:
        ExportError: With the cause and a remedy. The files of an earlier export are left as they were.
    """
    request = Request.read(model, args, Path(path), kwargs, samples, dynamic_axes, precision, opset, tolerance)
    options = BuildOptions() if build is None else build
    builder, chosen = choose_builder(target, options)
    if request.precision == "best":
        best.require_gpu(builder.conflict(builder))
    else:
        chosen.require(request.precision, builder.gpu, builder.compute_capability)
    files, engine = Files(Path(path), has_engine=True), partial(_engine, builder=builder, options=options)
    with staged(files) as scratch, eval_mode(request.model):
        prepared = prepare(request, chosen, scratch)
        if request.precision == "best":
            manifest = best.fastest(prepared, scratch, builder, options, engine)
        else:
            manifest = engine(variant := Variant(prepared, request.precision, scratch, tf32=options.tf32))
            variant.warn_unless_reduced()
        manifest.seal(scratch)
    return Export.of(files, manifest)


def export_onnx(
    model: nn.Module,
    args: Any,
    path: PathLike,
    *,
    kwargs: Mapping[str, Any] | None = None,
    samples: Iterable[Any] = (),
    dynamic_axes: DynamicAxes | None = None,
    precision: str | Precision = "fp32",
    target: str | None = None,
    opset: int | None = None,
    tolerance: float | Metric | None = None,
) -> Export:
    """Exports `model` to an ONNX file for `target`, verified against PyTorch. Needs no TensorRT and no GPU.

    The arguments are those of `export_engine`. With no TensorRT installed, the default target is "10".
    """
    request = Request.read(model, args, Path(path), kwargs, samples, dynamic_axes, precision, opset, tolerance)
    if request.precision == "best":
        raise ExportError('precision="best" times engines.', remedy="Use export_engine, or name a precision.")
    files = Files(Path(path), has_engine=False)
    chosen = default_target() if target is None else targets.find(target)
    chosen.require(request.precision)
    with staged(files) as scratch, eval_mode(request.model):
        variant = Variant(prepare(request, chosen, scratch), request.precision, scratch)
        graph, manifest = variant.write()
        variant.warn_unless_reduced()
        if not chosen.buildable:
            command = trtexec_command(graph, files, manifest, chosen, exact=variant.needs_exact_fp32)
            manifest.report.notes.append(f"build it there with: {command}")
        manifest.seal(scratch)
    return Export.of(files, manifest)


def _engine(variant: Variant, builder: Environment, options: BuildOptions) -> Manifest:
    """Builds the variant and, where it can run, checks it. After a miss it is built again with more kept exact."""
    cases, scorer, builds = variant.prepared.cases, variant.prepared.scorer, 0
    while True:
        graph, manifest = variant.write()
        settings = replace(options, tf32=False) if variant.needs_exact_fp32 else options
        build_plan(graph, variant.files, manifest, builder, settings)
        builds += 1
        if manifest.report.not_run:
            return manifest
        run_engine(variant.files, manifest, cases, options)
        try:
            require_match(cases, manifest.report)
            if scorer:
                scorer.require(cases, ENGINE, manifest.report)
            return manifest
        except VerificationError as error:
            if builds == _BUILDS or not variant.tighten(manifest.report, last=builds == _BUILDS - 1):
                if variant.prepared.request.precision != "best":  # which goes on to its next candidate
                    folder = None if options.reproducer is None else Path(options.reproducer)
                    name_the_node(error, graph, cases, partial(run_piece, manifest, settings), options.bisect, folder)
                raise
