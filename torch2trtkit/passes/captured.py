"""Lowers the graph of a captured model for a target."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..spec.nms import NmsSpec
from ..spec.precisions import BF16, FP16, FP32, INT8, NumberFormat
from ..spec.shapes import ShapeSpace, TensorSpec
from ..spec.targets import Target
from . import lower
from .interface import name_interface
from .nms import lower_nms
from .quantized import is_quantized, lower_quantization
from .widen import widen, widen_bfloat16


@dataclass(frozen=True)
class Lowered:
	"""Holds what lowering found out about a graph."""

	own: NumberFormat
	"""The lowest precision in the model itself."""
	outputs: tuple[TensorSpec, ...]
	"""The model's, and those that NMS adds."""
	nms: list[NmsSpec]
	notes: list[str]


def lower_captured(
	graph: ir.Model,
	target: Target,
	opset: int,
	space: ShapeSpace,
	outputs: tuple[TensorSpec, ...],
	problems: Sequence[str],
) -> Lowered:
	"""Rewrites `graph` into a float32 one for `target`, with the manifest's names. `problems` are those of capture."""
	had_bfloat16 = widen_bfloat16(graph)
	had_half = widen(graph)
	own = BF16 if had_bfloat16 else FP16 if had_half else FP32
	notes: list[str] = []
	if held := [spec.name for spec in (*space.inputs, *outputs) if spec.model_dtype]:
		notes.append(f"the files hold the bfloat16 of {', '.join(held)} as float32; the loaded module converts")
	if is_quantized(graph):
		own = BF16 if had_bfloat16 else INT8
		notes += lower_quantization(graph, target)
	nms, outputs = lower_nms(graph, target, space.inputs, outputs)
	lower(graph, target, opset, problems)
	name_interface(graph, space, outputs)
	return Lowered(own, outputs, nms, notes)
