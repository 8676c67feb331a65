"""The scheme that a precision starts from: everything reduced, but for what a rule or the user keeps."""

from __future__ import annotations

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.report import Report
from ..errors import ExportError, summarize
from ..graph.edit import HEAVY, attribute, constant, operand
from ..passes.narrow import can_narrow
from ..passes.quantized import is_quantized
from ..pipeline.prepared import Prepared
from ..provenance import source
from ..spec.detector import EXACT_OUTPUTS
from ..verify.onnx import open_onnx
from . import QUANTIZED, qdq
from .calibrate import Calibration, Histograms
from .keep import nodes_to_keep
from .pins import pinned_nodes
from .writer import Scheme, Writer

PINNED = "named in keep_fp32"


def first_scheme(prepared: Prepared, writer: Writer, files: Files, report: Report) -> tuple[Scheme, dict[str, str]]:
    """Also returns the nodes kept in float32, with reasons. Calibrates `writer` if the scheme needs it."""
    model = writer.graph
    precision = writer.precision
    ranges = None if precision == "bf16" else prepared.ranges
    exact = EXACT_OUTPUTS if report.detector else ()
    kept = {str(node.name): why for node, why in nodes_to_keep(prepared.graph.graph, ranges, exact).items()}
    pinned, notes = pinned_nodes(model.graph, prepared.request.pins, "detector." if report.detector else "")
    report.notes += notes
    kept |= dict.fromkeys(sorted(pinned), PINNED)

    nodes = []
    for node in model.graph:
        if precision == "bf16" and node.op_type in prepared.target.without_bf16:
            kept.setdefault(str(node.name), f"{prepared.target} has no {node.op_type} in bf16")
        elif node.op_type in prepared.target.only_fp32:
            kept.setdefault(str(node.name), f"{prepared.target} has no sound {node.op_type} in {writer.half}")
        elif node.name not in kept and can_narrow(node, writer.dtype, model.opset_imports[""]):
            nodes.append(node)
        elif node.op_type in HEAVY and precision == "bf16":
            kept.setdefault(str(node.name), f"opset {model.opset_imports['']} has no {node.op_type} in bf16")
    narrow = frozenset(str(node.name) for node in nodes)
    if precision not in QUANTIZED or is_quantized(model):
        return Scheme(narrow), kept
    layers = frozenset(str(node.name) for node in nodes if _has_kernel(node, prepared, precision))
    if others := [node for node in nodes if node.op_type in HEAVY and node.name not in layers]:
        report.notes.append(
            f"{len(others)} layers are fp16, as they have no weights or {prepared.target} has no {precision} kernel "
            f"for them. The first: {source.of_node(others[0]).splitlines()[-1]}"
        )
    if layers:
        with report.timed("calibration"):
            writer.calibration = _calibrate(prepared, layers, precision, files, report)
    return Scheme(narrow, layers), kept


def _has_kernel(node: ir.Node, prepared: Prepared, precision: str) -> bool:
    if qdq.weight_axis(node) is None:
        return False
    if node.op_type in ("Gemm", "MatMul"):
        return True
    if precision == "int8":
        return prepared.target.int8_convolutions
    weight = constant(operand(node, 1))
    assert weight is not None
    dense = node.op_type == "Conv" and attribute(node, "group", 1) == 1 and weight.ndim == 4
    return prepared.target.fp8_convolutions and dense and not any(size % 16 for size in weight.shape[:2])


def _calibrate(prepared: Prepared, layers: frozenset[str], precision: str, files: Files, report: Report) -> Calibration:
    graph = prepared.graph.graph
    histograms = Histograms(prepared.graph, qdq.activations(graph, layers), layers if precision == "int8" else ())
    session = open_onnx(histograms.probed, files, (), report)
    for number, inputs in enumerate(prepared.request.store or ()):
        try:
            outputs = session.run(inputs)
        except Exception as error:
            raise ExportError(
                f"ONNX Runtime cannot run sample {number}.", summarize(error), remedy="Check that the model can."
            ) from error
        if not histograms.observe(outputs):
            raise ExportError(
                f"sample {number} leads to NaN or an infinity inside the model, so it cannot be calibrated on.",
                remedy="Leave that sample out.",
            )
    if precision == "fp8":
        return histograms.for_fp8()
    pools = qdq.pools(qdq.skips(graph, layers), graph)  # an average cancels rounding, but not clipping
    return histograms.for_int8(unclipped={str(operand(node).name) for node in pools})
