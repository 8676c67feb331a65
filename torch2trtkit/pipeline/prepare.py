"""The stages before precision: capture, lowering, and the check of the float32 graph."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.report import Report
from ..capture import capture
from ..capture.fake_quantize import fake_quantize_replacements
from ..capture.reference.by_module import naming_the_module
from ..capture.reference.cases import reference_cases
from ..capture.state.stateful import StatefulSignature
from ..capture.swapped import Swapped
from ..capture.trace import Captured
from ..compare.caveats import unproven_outputs
from ..compare.detections import require_detections
from ..compare.metric import Scorer
from ..detection.cases import detector_cases
from ..detection.proposal_rounds import fit_proposal_rounds
from ..detection.trace import (
    capture_detector,
    describe_detector,
    detector_replacements,
    is_stock_detector,
    naming_detectors,
)
from ..errors import ExportError, VerificationError, summarize
from ..graph.rows import RowsMayMix, independent_rows
from ..inputs.strides import stride_notes
from ..inputs.ties import tie_notes
from ..passes import lower
from ..passes.interface import name_interface
from ..passes.nms import lower_nms
from ..passes.quantized import is_quantized, lower_quantization
from ..passes.widen import widen
from ..precision.state import keep_state_exact
from ..provenance import source
from ..spec import targets
from ..spec.shapes import ShapeSpace
from ..spec.targets import Target
from .carry import carrying, first_probes, require_no_state, state_of, unprobed
from .prepared import Prepared, check_graph
from .request import Request


def prepare(request: Request, target: Target, files: Files) -> Prepared:
    """Leaves the graph in `files`."""
    opset, reason = target.choose_opset(request.opset)
    report = Report(str(target), request.precision, opset, targets.ir_version(opset), reason)
    report.metric = str(request.metric) if request.metric else None
    model = request.model
    is_detector = is_stock_detector(model)
    made = fake_quantize_replacements(model) | (detector_replacements(model) if is_detector else {})
    swapped = Swapped(model, target, made)
    with report.timed("capture"), _as_export_error():
        if is_detector:
            require_no_state(request)
            with swapped.applied() as root:
                report.detector = describe_detector(root)
                choices = [capture_detector(root, request.examples, request.space, target, opset)]
        else:
            request, choices = _capture_with_state(request, swapped, target, opset, files)
    try:
        return _checked(request, target, swapped, choices[0], files, copy.deepcopy(report))
    except VerificationError:  # the one to report, as this graph is the example's own
        for captured in choices[1:]:
            with suppress(VerificationError):
                return _checked(request, target, swapped, captured, files, copy.deepcopy(report))
        raise


def _capture_with_state(
    request: Request, swapped: Swapped, target: Target, opset: int, files: Files
) -> tuple[Request, list[Captured]]:
    """Captures the model, and again if a side of a branch on a size has state that the example's side lacks."""
    probed = first_probes(request)
    state = state_of(request, probed)
    while True:
        extended = carrying(request, state, files)
        with swapped.applied() as root, naming_detectors(request.model):
            choices = capture(root, extended.examples, extended.space, target, opset, request.unstated)
        sides = [shapes for choice in choices for shapes in choice.trace.traced_at]
        if not (new := unprobed(request, probed, sides)):
            return extended, choices
        probed += new
        if (more := state_of(request, probed)) == state:
            return extended, choices
        state = more


@contextmanager
def _as_export_error() -> Iterator[None]:
    """For what torch's account of a model's sizes holds that we did not foresee."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(
            "the model could not be captured.",
            source.of_exception(error),
            summarize(error),
            remedy="Try with fewer dynamic axes. This may be a fault in torch2trtkit.",
        ) from error


def _require_independent_images(graph: ir.Model, space: ShapeSpace) -> None:
    """A loaded detector regroups the images of a call into batches, which must not change their results."""
    if all(corners["images"][-1][0] == 1 for corners in space.corners()):
        return
    try:
        independent_rows(graph, space, {"images": 0})
    except RowsMayMix as error:
        raise ExportError(
            f"the images of a batch may affect each other's detections: {error.problem}.",
            error.place,
            remedy="Make that line work on each image apart, or export with one image and no range on axis 0.",
        ) from None


def _checked(
    request: Request, target: Target, swapped: Swapped, captured: Captured, files: Files, report: Report
) -> Prepared:
    model = request.model
    examples = request.examples
    graph = captured.trace.model
    space = captured.space
    outputs = captured.trace.outputs
    if report.detector:  # its cases come first, as they say how its NMS is written
        with report.timed("ONNX check"):
            cases = detector_cases(model, examples, captured)
            if "max_proposal_rounds" not in vars(model):
                fit_proposal_rounds(graph, cases, report)
    with report.timed("lower"):
        own = "fp16" if widen(graph) else "fp32"
        if is_quantized(graph):
            own = "int8"
            report.notes += lower_quantization(graph, target)
        report.nms, outputs = lower_nms(graph, target, space.inputs, outputs)
        lower(graph, target, report.opset, captured.trace.problems)
        name_interface(graph, space, outputs)
        if report.detector:
            _require_independent_images(graph, space)
        state = examples.signature.specs if isinstance(examples.signature, StatefulSignature) else ()
        keep_state_exact(graph.graph, state)
    request.require_calibration(carries_its_own=is_quantized(graph))
    with report.timed("ONNX check"):
        if not report.detector:
            cases = reference_cases(swapped, examples, captured, report.nms)
        request.number_samples(cases)
        require_detections(cases, report)
        with naming_the_module(model, examples, graph, cases):
            ranges = check_graph(request, own, graph, files, outputs, cases, report)

    report.shapes = space.summary()
    report.swapped = swapped.lines
    report.notes += [
        *tie_notes(request.space, space),
        *stride_notes(request.space, space),
        *captured.trace.notes,
        *target.narrowed((*space.inputs, *outputs)),
        *unproven_outputs(cases, report),
    ]
    manifest = Manifest(
        "onnx", space, outputs, examples.signature.to_json(), captured.trace.result, report, state=state
    )
    scorer = Scorer.of(request.metric, len(examples.inputs), manifest) if request.metric else None
    return Prepared(request, target, graph, manifest, cases, own, ranges, scorer)
