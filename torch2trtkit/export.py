"""The pipeline: capture, lower, precision, check on ONNX Runtime, build, check the engine, write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
from torch import nn

from . import targets
from .axes import DynamicAxes, read_axes
from .backend.options import BuildOptions
from .build import build_plan, choose_builder, default_target, trtexec_command
from .capture import capture
from .capture.detector import (
    capture_detector,
    describe_detector,
    detector_replacements,
    is_stock_detector,
    naming_detectors,
    read_images,
)
from .capture.examples import Examples, read_examples
from .capture.model import eval_mode, unwrap
from .capture.swapped import Swapped
from .capture.ties import tie_notes
from .detector import EXACT_OUTPUTS
from .errors import ExportError
from .files import Files, PathLike, staged
from .manifest import Manifest
from .passes import lower
from .passes.interface import name_interface
from .passes.nms import lower_nms
from .precision import PRECISIONS
from .precision.fp16 import to_fp16
from .precision.ranges import Ranges
from .precision.widen import widen
from .report import Report
from .result import Export
from .shapes import ShapeSpace
from .verify.compare import TOLERANCES, require_match, unproven_outputs
from .verify.detections import require_detections
from .verify.detector import detector_cases
from .verify.engine import check_tolerance, run_engine
from .verify.onnx import check_onnx
from .verify.reference import reference_cases
from .verify.vectors import ONNX_RUNTIME, Case, save_cases


def export_engine(
    model: nn.Module,
    args: Any,
    path: PathLike,
    *,
    kwargs: Mapping[str, Any] | None = None,
    samples: Iterable[Any] = (),
    dynamic_axes: DynamicAxes | None = None,
    precision: str = "fp32",
    target: str | None = None,
    opset: int | None = None,
    tolerance: float | None = None,
    build: BuildOptions | None = None,
) -> Export:
    """Exports `model` to a TensorRT engine at `path`, verified against PyTorch and ONNX Runtime.

    Args:
        model: Exported as it runs in eval mode, and left as it was found.
        args: An example input: a tuple of positional arguments, or one tensor.
        path: The engine file. Its ONNX file, manifest and test vectors are written beside it.
        kwargs: The example's keyword arguments.
        samples: More real inputs to verify on. An axis whose size differs among them becomes dynamic.
        dynamic_axes: By argument name and axis, `(min, opt, max)`, a name or an `Axis`. A list makes several profiles.
        precision: "fp32" or "fp16". Inputs and outputs keep the model's dtypes either way.
        target: Such as "8.5", "10.3", "rtx" or "jetpack-5.1". The default is the installed TensorRT.
        opset: The default suits the target.
        tolerance: The largest error allowed, relative to each output's scale. The default follows the precision.
        build: Options for TensorRT's builder.

    Raises:
        ExportError: With the cause and a remedy. The files of an earlier export are left as they were.
    """
    request = _Request.read(model, args, kwargs, samples, dynamic_axes, precision, opset, tolerance)
    options = BuildOptions() if build is None else build
    builder, chosen = choose_builder(target, options)
    files = Files(Path(path), has_engine=True)
    with staged(files) as scratch:
        graph, manifest, cases = _checked_onnx(request, chosen, scratch, tf32=options.tf32)
        build_plan(graph, scratch, manifest, builder, options)
        if not manifest.report.not_run:
            run_engine(scratch, manifest, cases, options)
            require_match(cases, manifest.report)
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
    precision: str = "fp32",
    target: str | None = None,
    opset: int | None = None,
    tolerance: float | None = None,
) -> Export:
    """Exports `model` to an ONNX file for `target`, verified against PyTorch. Needs no TensorRT and no GPU.

    The arguments are those of `export_engine`. With no TensorRT installed, the default target is "10".
    """
    request = _Request.read(model, args, kwargs, samples, dynamic_axes, precision, opset, tolerance)
    files = Files(Path(path), has_engine=False)
    chosen = default_target() if target is None else targets.find(target)
    with staged(files) as scratch:
        _, manifest, _ = _checked_onnx(request, chosen, scratch)
        if not chosen.buildable:
            manifest.report.notes.append(f"build it there with: {trtexec_command(files, manifest, chosen)}")
        manifest.seal(scratch)
    return Export.of(files, manifest)


@dataclass(frozen=True)
class _Request:
    model: nn.Module
    examples: Examples
    space: ShapeSpace
    precision: str
    opset: int | None
    tolerance: float | None

    @classmethod
    def read(
        cls,
        model: nn.Module,
        args: Any,
        kwargs: Any,
        samples: Any,
        axes: Any,
        precision: str,
        opset: Any,
        tolerance: Any,
    ) -> _Request:
        check_tolerance(tolerance)
        if precision not in PRECISIONS:
            raise ExportError(f"`precision` is {precision!r}, but must be one of {PRECISIONS}.")
        model = unwrap(model)
        examples = (read_images if is_stock_detector(model) else read_examples)(model, args, kwargs, samples)
        return cls(model, examples, read_axes(axes, examples.dtypes, examples.shapes), precision, opset, tolerance)

    def tolerance_for(self, *precisions: str) -> float:
        """The tolerance for a result that has been through all these precisions."""
        return max(TOLERANCES[name] for name in precisions) if self.tolerance is None else float(self.tolerance)


def _checked_onnx(
    request: _Request, target: targets.Target, files: Files, *, tf32: bool = False
) -> tuple[ir.Model, Manifest, list[Case]]:
    """Writes the ONNX file and the test vectors. `tf32` says whether an engine will be built with it."""
    opset, reason = target.choose_opset(request.opset)
    report = Report(str(target), request.precision, opset, targets.ir_version(opset), reason)
    model, examples, declared = request.model, request.examples, request.space
    if request.precision == "fp16" and not target.half_weights:
        raise ExportError(
            f"{target} does not read fp16 weights reliably, so fp16 cannot be written into its graph.",
            remedy="Export in fp32, and build with trtexec's --fp16.",
        )
    is_detector = is_stock_detector(model)
    swapped = Swapped(model, target, detector_replacements(model) if is_detector else None)

    with eval_mode(model):
        with report.timed("capture"), swapped.applied() as root:
            if is_detector:
                report.detector = describe_detector(root)
                captured = capture_detector(root, examples, declared, max(opset, targets.EXPORTER_OPSET))
            else:
                with naming_detectors(model):
                    captured = capture(root, examples, declared, max(opset, targets.EXPORTER_OPSET))
            graph, space, outputs = captured.trace.model, captured.space, captured.trace.outputs
        with report.timed("lower"):
            own = "fp16" if widen(graph) else "fp32"
            report.nms, outputs = lower_nms(graph, target, space.inputs, outputs)
            lower(graph, target, opset)
            name_interface(graph, space, outputs)
        report.tolerance = request.tolerance_for(own, request.precision, "tf32" if tf32 else "fp32")
        with report.timed("ONNX check"):
            if is_detector:
                cases = detector_cases(model, examples, captured)
            else:
                cases = reference_cases(swapped, examples, captured, report.nms)
            require_detections(cases, report)
            check = partial(check_onnx, graph, files, outputs, cases, report)
            if request.precision == "fp16":
                # The run that measures ranges is checked too, as fp16's tolerance could hide a small fault.
                with Ranges(graph) as ranges:
                    check(request.tolerance_for(own), runner=f"{ONNX_RUNTIME} (fp32 graph)", observe=ranges.observe)
                report.kept_fp32 = to_fp16(graph, ranges, EXACT_OUTPUTS if is_detector else ())
            check(request.tolerance_for(own, request.precision))
            save_cases(files.vectors, cases)

    report.shapes, report.swapped = space.summary(), swapped.lines
    report.notes += [
        *tie_notes(declared, space),
        *target.narrowed((*space.inputs, *outputs)),
        *unproven_outputs(cases, report),
    ]
    return graph, Manifest("onnx", space, outputs, asdict(examples.signature), captured.trace.result, report), cases
