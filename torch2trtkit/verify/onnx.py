"""Checks an ONNX file against PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from .. import onnx_file, source
from ..errors import summarize
from ..files import Files
from ..report import Report
from ..shapes import TensorSpec
from .compare import compare, require_match
from .vectors import ONNX_RUNTIME, PYTORCH, Arrays, Case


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
    onnx_file.save(model, files)
    case = None
    try:
        session = onnx_file.Session(files.onnx, outputs, report.nms)
        for case in cases:
            arrays = session.run(case.inputs)
            observe(arrays)
            case.outputs[runner] = {spec.name: arrays[spec.name] for spec in outputs}
    except Exception as error:
        baked = case is not None and case is not cases[0] and case.clue
        raise report.error(
            f"ONNX Runtime cannot run {case}, which PyTorch can." if case else "ONNX Runtime cannot load the graph.",
            source.of_message(model.graph, str(error)),
            summarize(error),
            f"The example runs, so a size may be baked in:\n{baked}" if baked else None,
            remedy="Write that line with other operators" + (", or keep that axis fixed." if baked else "."),
        ) from error
    compare(cases, (PYTORCH, runner), tolerance, report)
    require_match(cases, report)
