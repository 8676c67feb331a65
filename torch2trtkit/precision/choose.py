"""The scheme that a precision starts from: everything reduced, but for what a rule or the user keeps."""

from dataclasses import dataclass

import onnx_ir as ir

from ..artifact.files import Files
from ..errors import ExportError, summarize
from ..graph.edit import HEAVY, attribute, operand, weight_of
from ..passes.narrow import can_narrow
from ..passes.quantized import is_quantized
from ..provenance import source
from ..spec.precisions import BF16, FP8, INT8, NumberFormat
from ..verify.onnx import open_onnx
from . import qdq
from .baseline import Baseline
from .calibrate import Calibration, Histograms
from .keep import nodes_to_keep
from .pins import pinned_nodes
from .writer import Scheme, Writer


@dataclass(frozen=True)
class FirstScheme:
	"""Holds the scheme that the search starts from, and why it leaves some nodes out."""

	scheme: Scheme
	layers: frozenset[str]
	"""The nodes to quantize, which need calibration."""
	kept: dict[str, str]
	"""The nodes left in float32, each with the reason."""
	pinned: set[str]
	"""Those of them that the user named."""
	notes: list[str]


def first_scheme(baseline: Baseline, writer: Writer) -> FirstScheme:
	"""Returns the scheme that reduces every node which no rule and no user keeps in float32."""
	model = writer.graph
	precision = writer.precision
	ranges = baseline.ranges if precision.can_overflow else None
	traits = baseline.criteria.traits
	kept = {
		str(node.name): why for node, why in nodes_to_keep(baseline.graph.graph, ranges, traits.exact_outputs).items()
	}
	pinned, notes = pinned_nodes(model.graph, baseline.settings.pins, traits.module_prefix)
	kept |= dict.fromkeys(sorted(pinned), "named in keep_fp32")
	nodes = []
	for node in model.graph:
		if precision is BF16 and node.op_type in baseline.target.without_bf16:
			kept.setdefault(str(node.name), f"{baseline.target} has no {node.op_type} in bf16")
		elif node.op_type in baseline.target.only_fp32:
			kept.setdefault(str(node.name), f"{baseline.target} has no sound {node.op_type} in {precision.half}")
		elif node.name not in kept and can_narrow(node, writer.dtype, model.opset_imports[""]):
			nodes.append(node)
		elif node.op_type in HEAVY and precision is BF16:
			kept.setdefault(str(node.name), f"opset {model.opset_imports['']} has no {node.op_type} in bf16")
	narrow = frozenset(str(node.name) for node in nodes)
	if not precision.is_quantized or is_quantized(model):
		return FirstScheme(Scheme(narrow), frozenset(), kept, pinned, notes)
	layers = frozenset(str(node.name) for node in nodes if _has_kernel(node, baseline, precision))
	if others := [node for node in nodes if node.op_type in HEAVY and node.name not in layers]:
		notes.append(
			f"{len(others)} layers are fp16, as they have no weights or {baseline.target} has no {precision} kernel "
			f"for them. The first: {source.of_node(others[0]).splitlines()[-1]}"
		)
	return FirstScheme(Scheme(narrow, layers), layers, kept, pinned, notes)


def _has_kernel(node: ir.Node, baseline: Baseline, precision: NumberFormat) -> bool:
	if qdq.weight_axis(node) is None:
		return False
	if node.op_type in ("Gemm", "MatMul"):
		return True
	if precision is INT8:
		return baseline.target.int8_convolutions
	weight = weight_of(node)
	dense = node.op_type == "Conv" and attribute(node, "group", 1) == 1 and weight.ndim == 4
	return baseline.target.fp8_convolutions and dense and not any(size % 16 for size in weight.shape[:2])


def calibrate(baseline: Baseline, layers: frozenset[str], precision: NumberFormat, files: Files) -> Calibration:
	"""Measures the inputs of `layers` on every sample, and chooses their scales."""
	graph = baseline.graph.graph
	histograms = Histograms(baseline.graph, qdq.activations(graph, layers), layers if precision is INT8 else ())
	session = open_onnx(histograms.probed, files, (), baseline.criteria.nms)
	for number, inputs in enumerate(baseline.settings.store or ()):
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
	if precision is FP8:
		return histograms.for_fp8()
	# An average cancels rounding, but not clipping.
	pools = qdq.final_pools(qdq.residual_additions(graph, layers), graph)
	return histograms.for_int8(unclipped={str(operand(node).name) for node in pools})
