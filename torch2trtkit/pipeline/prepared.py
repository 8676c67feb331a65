"""What the stages before precision hand on, and the check that they end with."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.report import Report
from ..artifact.vectors import ONNX_RUNTIME, Case
from ..compare.metric import Scorer
from ..inputs.settings import Settings
from ..precision.masks import shrink_masks
from ..precision.probes import has_real_samples, probes
from ..precision.ranges import Ranges
from ..spec.shapes import TensorSpec
from ..spec.targets import Target
from ..verify.onnx import check_onnx, open_onnx


@dataclass(frozen=True)
class Prepared:
    """A float32 graph for the target that has matched its reference. Each precision starts from a copy."""

    request: Settings
    target: Target
    graph: ir.Model
    manifest: Manifest
    cases: list[Case]
    own: str
    """The lowest precision in the model itself, whose rounding errors the reference has."""
    ranges: Ranges
    """Measured unless the export is fp32."""
    scorer: Scorer | None
    final: bool = False
    """Whether the graph has its precision already, as that of an earlier export does."""


def check_graph(
    request: Settings,
    own: str,
    graph: ir.Model,
    files: Files,
    outputs: Sequence[TensorSpec],
    cases: Sequence[Case],
    report: Report,
) -> Ranges:
    """Checks the float32 graph on ONNX Runtime, and readies it for the precision."""
    report.tolerance = request.tolerance_for(own, "fp16" if request.precision == "best" else request.precision)
    check = partial(check_onnx, graph, files, outputs, cases, report)
    ranges = Ranges(graph)
    if request.precision == "fp32":
        check(request.tolerance_for(own))
    else:  # a reduced precision's tolerance could hide a small fault, and its search would try to mend one
        with ranges:
            check(request.tolerance_for(own), runner := f"{ONNX_RUNTIME} (fp32 graph)", ranges.observe)
            # torchvision's detectors are defined on pictures from 0 to 1.
            if request.precision != "bf16" and not (has_real_samples(cases) or report.detector):
                session = open_onnx(graph, files, outputs, report)
                for inputs in probes(cases):
                    with suppress(Exception):  # the model need not take them: a float may become an index
                        ranges.observe_probe(session.run(inputs))
        for case in cases:
            case.outputs[ONNX_RUNTIME] = case.outputs.pop(runner)
    if request.precision not in ("fp32", "bf16"):
        shrink_masks(graph.graph, ranges)
    return ranges
