"""Raises a graph's opset to the one that a precision's types need."""

import onnx_ir as ir

from ..errors import ExportError
from ..passes.quantized import HALF_SCALES
from ..spec.precisions import BF16, FP32, NumberFormat
from ..spec.targets import Target, ir_version

_BF16_CONVOLUTIONS = 22
_CHANGED = ("DFT", "GridSample", "GroupNormalization")
"""All else that opset 18 has means the same up to 22."""


def raise_opset(
	model: ir.Model, target: Target, precision: NumberFormat, quantized: bool, requested: bool
) -> str | None:
	"""Raises the graph's opset if the precision needs a later one, and then returns the reason.

	An opset that the user `requested` stays.
	"""
	opset = model.opset_imports[""]
	wanted = 0
	reason = ""
	if quantized and precision is not FP32 and target.strongly_typed:
		wanted = HALF_SCALES
		reason = "Q/DQ with half scales needs 19"
		if requested and opset < wanted:
			raise ExportError(
				f"opset {opset} cannot hold this {precision} graph: {reason}.", remedy="Leave `opset` out."
			)
	operators = {node.op_type for node in model.graph.all_nodes()}
	fits = target.max_opset >= _BF16_CONVOLUTIONS and operators.isdisjoint(_CHANGED)
	if precision is BF16 and fits and not operators.isdisjoint(("Conv", "ConvTranspose")):
		wanted = _BF16_CONVOLUTIONS
		reason = "convolutions in bf16 need 22"
	if requested or opset >= wanted:
		return None
	model.opset_imports[""] = wanted
	model.ir_version = ir_version(wanted)
	return f"{target} reads up to opset {target.max_opset}; {reason}"
