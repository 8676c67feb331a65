"""The stages before precision, for an ONNX file: repairs, lowering, and the check of the float32 graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.report import Report
from ..artifact.vectors import Case, load_cases
from ..compare.caveats import unproven_outputs
from ..compare.metric import Scorer
from ..compare.outputs import TOLERANCES
from ..errors import ExportError
from ..foreign import repair
from ..foreign.calling import manifest_for, output_specs
from ..foreign.cases import file_cases
from ..foreign.earlier import carried_over, fits, own_precision
from ..foreign.interface import check_sizes, dtype_of, mend_interface, set_inputs
from ..foreign.request import FileRequest
from ..passes import lower
from ..passes.interface import name_interface
from ..passes.quantized import is_quantized, lower_quantization
from ..precision.ranges import Ranges
from ..precision.state import keep_state_exact
from ..spec import targets
from ..spec.targets import Target
from .prepared import Prepared, check_graph


def new_report(request: FileRequest, target: Target) -> Report:
    opset, reason = target.choose_opset(None)
    report = Report(str(target), request.precision, opset, targets.ir_version(opset), reason)
    report.metric = str(request.metric) if request.metric else None
    report.source = f"{request.file.path.name}, from {request.file.writer}"
    return report


def prepare_file(request: FileRequest, target: Target, files: Files) -> Prepared:
    """Leaves the graph in `files`, unless it is final."""
    report = new_report(request, target)
    graph = request.file.model
    if request.earlier and (prepared := _as_exported(request, *request.earlier, target, files, report)):
        return prepared
    stamped = graph.opset_imports[""], graph.ir_version
    with report.timed("repair"), repair.repairing():
        repair.inline(graph)
        repair.require_standard(graph)
        report.repairs += mend_interface(graph) + repair.make_valid(graph)
        dtypes = {str(value.name): dtype_of(value) for value in graph.graph.outputs}
        if request.earlier:
            dtypes = {spec.name: spec.dtype for spec in request.earlier[1].outputs}
        valid = graph.clone()
        graph, more, had_half = repair.modernize(graph)
        report.repairs += more
        check_sizes(graph, request.space)
    with report.timed("reference"):
        space, cases = file_cases(request, valid, graph, dtypes, files, report)
    with report.timed("lower"), repair.repairing():
        set_inputs(graph, space.inputs)
        own = "int8" if is_quantized(graph) else "fp16" if had_half else "fp32"
        if own == "int8":
            report.notes += lower_quantization(graph, target)
        lower(graph, target, report.opset)
        outputs = output_specs(graph, dtypes, cases)
        name_interface(graph, space, outputs)
    if stamped[0] != report.opset or stamped[1] > report.ir_version:
        excess = f", which is too new for {target}," if stamped[0] > target.max_opset else ""
        before = f"opset {stamped[0]}{excess} and IR {stamped[1]}"
        report.repairs.insert(0, f"{before} are converted to {report.opset} and {report.ir_version}")
    manifest = manifest_for(space, outputs, report)
    if request.earlier:
        stored = request.earlier[1]
        manifest = replace(manifest, signature=stored.signature, result=stored.result, state=stored.state)
        own = max(own, own_precision(request.earlier[1]), key=TOLERANCES.__getitem__)
    return _checked(request, target, graph, manifest, cases, own, files)


def _checked(
    request: FileRequest,
    target: Target,
    graph: ir.Model,
    manifest: Manifest,
    cases: list[Case],
    own: str,
    files: Files,
) -> Prepared:
    report = manifest.report
    keep_state_exact(graph.graph, manifest.state)
    request.require_calibration(carries_its_own=is_quantized(graph))
    with report.timed("ONNX check"):
        ranges = check_graph(request, own, graph, files, manifest.outputs, cases, report)
    report.shapes = manifest.space.summary()
    notes = (*report.notes, *target.narrowed((*manifest.space.inputs, *manifest.outputs)))
    report.notes = list(dict.fromkeys((*notes, *unproven_outputs(cases, report))))
    return Prepared(request, target, graph, manifest, cases, own, ranges, _scorer(request, manifest, cases))


def _as_exported(
    request: FileRequest, stored: Files, manifest: Manifest, target: Target, files: Files, new: Report
) -> Prepared | None:
    """An export's graph needs no repair, and PyTorch stays its reference. None if it must be rewritten."""
    graph = request.file.model
    report = manifest.report
    final = request.precision == report.precision
    if not (
        request.space == manifest.space and (final or report.precision == "fp32") and fits(graph, manifest, target)
    ):
        if report.nms or report.detector:
            raise ExportError(
                f"{stored.onnx} holds NMS, so it is built only for the shapes of its export, on a TensorRT that "
                "reads it as it is, and in another precision only from fp32.",
                f"exported for: {report.target}, {report.precision}, {'; '.join(manifest.space.summary())}",
                remedy=f"Export the model again for {target}.",
            )
        return None
    own = own_precision(manifest)
    cases = load_cases(stored.vectors)
    manifest = carried_over(manifest, new)
    if final:
        return Prepared(
            request, target, graph, manifest, cases, own, Ranges(graph), _scorer(request, manifest, cases), True
        )
    return _checked(request, target, graph, manifest, cases, own, files)


def _scorer(request: FileRequest, manifest: Manifest, cases: Sequence[Case]) -> Scorer | None:
    given = sum(case.name == "example" or case.name.startswith("sample ") for case in cases)
    return replace(Scorer.of(request.metric, given, manifest), real=slice(given)) if request.metric else None
