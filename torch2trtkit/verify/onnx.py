"""Checks an ONNX file against the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.report import Report
from ..artifact.vectors import ONNX_RUNTIME, Arrays, Case
from ..compare.outputs import compare, require_match
from ..errors import VerificationError, summarize
from ..graph.onnx_file import save_onnx
from ..provenance import source
from ..simulate.session import Session
from ..spec.shapes import TensorSpec


def check_onnx(
    model: ir.Model,
    files: Files,
    outputs: Sequence[TensorSpec],
    cases: Sequence[Case],
    report: Report,
    tolerance: float,
    runner: str = ONNX_RUNTIME,
    observe: Callable[[Arrays], None] = lambda arrays: None,
) -> None:
    """Saves `model`, runs every case on the file, and stores the results under `runner`. Raises on a mismatch."""
    run_onnx(open_onnx(model, files, outputs, report), model, cases, report, runner)
    for case in cases:
        observe(arrays := case.outputs[runner])
        case.outputs[runner] = {spec.name: arrays[spec.name] for spec in outputs}
    compare(cases, (cases[0].reference, runner), tolerance, report)
    require_match(cases, report)


def open_onnx(
    model: ir.Model, files: Files, outputs: Sequence[TensorSpec], report: Report, *, rounded: bool = False
) -> Session:
    """Saves `model`, and loads the file."""
    save_onnx(model, files)
    try:
        return Session(files.onnx, outputs, report.nms, rounded=rounded)
    except Exception as error:
        raise _refusal("ONNX Runtime cannot load the graph.", model, error, report) from error


def run_onnx(
    session: Session, model: ir.Model, cases: Sequence[Case], report: Report, runner: str = ONNX_RUNTIME
) -> None:
    for case in cases:
        try:
            case.outputs[runner] = case.run(session.run)
        except Exception as error:
            baked = "" if case is cases[0] else case.clue
            raise _refusal(
                f"ONNX Runtime cannot run {case}, which {case.reference} can.", model, error, report, baked
            ) from error


def _refusal(what: str, model: ir.Model, error: Exception, report: Report, baked: str = "") -> VerificationError:
    return report.error(
        what,
        source.of_message(model.graph, str(error)),
        summarize(error),
        f"The example runs, so a size may be baked in:\n{baked}" if baked else None,
        remedy="Write that line with other operators" + (", or keep that axis fixed." if baked else "."),
    )
