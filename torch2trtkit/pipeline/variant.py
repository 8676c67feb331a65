"""A prepared export in one precision."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.report import Report
from ..artifact.vectors import ENGINE, ONNX_RUNTIME, save_cases
from ..graph.edit import HEAVY, floats
from ..graph.onnx_file import save_onnx
from ..passes.quantized import HALF_SCALES, is_quantized
from ..precision import QUANTIZED
from ..precision.choose import PINNED, first_scheme
from ..precision.opsets import raise_opset
from ..precision.trial import Trial, worst_error
from ..precision.tuner import Tuner
from ..precision.writer import Writer
from ..provenance import source
from ..verify.onnx import open_onnx, run_onnx
from .prepared import Prepared

NO_TF32 = "some layers are float32 for their accuracy, so the build must not use TF32"
_METRIC_ROOM = 2
"""Under a metric, the engine's error may be this many times the one that passed on the CPU."""


class Variant:
    def __init__(self, prepared: Prepared, precision: str, files: Files, *, tf32: bool = False) -> None:
        """Tunes the precision on the CPU. `tf32` says whether an engine will be built with it."""
        self.prepared = prepared
        self.files = files
        request = prepared.request
        target = prepared.target
        graph = prepared.graph.clone()
        self._report = report = copy.deepcopy(prepared.manifest.report)
        report.precision = precision
        # All of "best"'s candidates are held to one standard.
        standard = "fp16" if request.precision == "best" else precision
        report.tolerance = request.tolerance_for(prepared.own, standard, "tf32" if tf32 else "fp32")
        quantized = precision in QUANTIZED or is_quantized(graph)
        if not prepared.final and (reason := raise_opset(graph, target, precision, quantized, bool(request.opset))):
            report.opset = graph.opset_imports[""]
            report.ir_version = graph.ir_version
            report.opset_reason = reason
        self._writer = Writer(graph, precision, typed=not quantized or report.opset >= HALF_SCALES)
        self._tuner: Tuner | None = None
        self._has_tf32 = tf32 and not request.pins
        self._missed = NO_TF32 in report.notes
        if precision != "fp32" and not prepared.final:
            scheme, self._kept = first_scheme(prepared, self._writer, files, report)
            self._trial = Trial(prepared, self._writer, files, report)
            self._tuner = Tuner(self._writer, self._trial, scheme, math.inf if request.metric else report.tolerance)
            with report.timed("precision"):
                self._tuner.fit()

    @property
    def is_reduced(self) -> bool:
        """Whether any layer has the precision that was asked for, or the graph has none that could."""
        counts = self._writer.count(self._tuner.scheme) if self._tuner else {}
        return not counts or self._writer.precision in counts

    @property
    def needs_exact_fp32(self) -> bool:
        """TF32 rounds as fp16 does, and so would undo keeping a layer in float32 for its accuracy."""
        if self._tuner is None:
            return bool(self.prepared.request.pins) or self._missed
        held = {*self._tuner.held, *(name for name, why in self._kept.items() if why == PINNED)}
        return any(node.op_type in HEAVY and node.name in held for node in self._writer.graph.graph)

    def write(self) -> tuple[ir.Model, Manifest]:
        """Writes the ONNX file and the test vectors."""
        prepared = self.prepared
        report = copy.deepcopy(self._report)
        graph = self._writer.graph if self._tuner is None else self._reduced(self._tuner, report)
        if self.needs_exact_fp32 and NO_TF32 not in report.notes:
            report.notes.append(NO_TF32)
        if report.precision == "fp16" and not prepared.final:  # as `load_onnx` runs it
            session = open_onnx(graph, self.files, prepared.manifest.outputs, report)
            run_onnx(session, graph, [replace(prepared.cases[0], outputs={})], report)
        elif prepared.request.precision != "fp32" or prepared.final:
            save_onnx(graph, self.files)
        if prepared.scorer and self._tuner is None:
            prepared.scorer.require(prepared.cases, ONNX_RUNTIME, report)
        save_cases(self.files.vectors, prepared.cases)
        return graph, replace(prepared.manifest, report=report)

    def note(self, text: str) -> None:
        self._report.notes.append(text)

    def tighten(self, failed: Report, *, last: bool) -> bool:
        """Gives up more of the precision after an engine failed. Returns False if there is no more to give."""
        checks = [check for check in failed.checks if ENGINE in check.pair]
        error = worst_error(checks)
        self._report.seconds = failed.seconds
        if self._tuner is None:  # all that float32 can give up is TF32
            changed = self._has_tf32 and not self._missed
            self._missed = True
        else:
            with self._report.timed("precision"):
                changed = self._tuner.tighten(error, failed.tolerance, last=last)
        faults = [f"on {check.output} ({check.detail})" for check in checks if check.error is None]
        how = faults[0] if faults else f"with an error of {error:.2g}"
        self._report.notes.append(f"an earlier engine failed {how}, so more was kept exact")
        return changed

    def warn_unless_reduced(self, depth: int) -> None:
        """Not where only rules keep an fp16 export's layers exact, as for the products inside NMS."""
        by_rule = self._writer.precision == "fp16" and not (self._tuner and self._tuner.held)
        if not (self.is_reduced or by_rule):
            text = f"no layer is in {self._writer.precision}; the report's notes, kept_fp32 and not_quantized say why."
            warnings.warn(text, stacklevel=depth)

    def _reduced(self, tuner: Tuner, report: Report) -> ir.Model:
        if self.prepared.request.metric and (error := self._trial.outcome(tuner.scheme).error) < math.inf:
            report.tolerance = max(report.tolerance, float(f"{_METRIC_ROOM * error:.2g}"))
        self._trial.record(tuner.scheme, report, report.tolerance)
        report.layers = self._writer.count(tuner.scheme)
        kept: dict[str, str] = {}
        for place, why in self._places(tuner.held | self._kept):
            kept.setdefault(place, why)
        report.kept_fp32 = [f"{place}: {why}" for place, why in kept.items()]
        report.not_quantized = [f"{place}: {why}" for place, why in self._places(tuner.fell_back)]
        if count := len(self._writer.equalized(tuner.scheme)):
            report.notes.append(f"the channels of {count} activations were scaled closer in range, for accuracy")
        return self._writer.write(tuner.scheme)

    def _places(self, reasons: Mapping[str, str]) -> list[tuple[str, str]]:
        nodes = {node.name: node for node in self._writer.graph.graph if floats(node.outputs)}
        return [
            (source.of_node(nodes[name], "the model").splitlines()[-1], why)
            for name, why in reasons.items()
            if name in nodes
        ]
