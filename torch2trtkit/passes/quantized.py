"""Writes the quantization that a model carries in the one form that TensorRT takes: int8 with a zero point of 0."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import ExportError
from ..graph import edit
from ..graph.edit import FLOAT, Builder, argument, attribute, constant, operand
from ..provenance import source
from ..spec.nms import DOMAIN
from ..spec.precisions import INT8
from ..spec.targets import Target
from .folding import fold_constants

QUANTIZE = "QuantizeLinear"
DEQUANTIZE = "DequantizeLinear"
HALF_SCALES = 19
"""The opset from which Q/DQ takes half scales, and fp8."""
_FAKE = "FakeQuantize"


def is_quantized(model: ir.Model) -> bool:
	"""Returns whether the graph holds Q/DQ or fake quantization."""
	return any(node.op_type in (DEQUANTIZE, _FAKE) for node in model.graph.all_nodes())


def is_unpaired(node: ir.Node) -> bool:
	"""Returns whether a Q or a DQ has its scale from an input, or has codes that lie between no pair."""
	if node.op_type not in (QUANTIZE, DEQUANTIZE):
		return False
	is_last = node.op_type == QUANTIZE and not any(n.op_type in (DEQUANTIZE, "Clip") for n in node.successors())
	return is_last or any(value and value.is_graph_input() for value in node.inputs[node.op_type == QUANTIZE :])


def pair(op: Builder, x: ir.Value, scale: np.ndarray, axis: int | None, code: ir.DataType) -> ir.Value:
	"""Adds a Q/DQ pair on `x`, and returns its result.

	The axis is always written, as TensorRT's default is not ONNX's.
	"""
	settings = op.number(scale), op.constant(np.zeros(np.shape(scale)), code)
	codes = op(QUANTIZE, x, *settings, axis=axis or 0)
	result = op(DEQUANTIZE, codes, *settings, axis=axis or 0)
	codes.dtype = code
	result.dtype = FLOAT
	return result


def lower_quantization(model: ir.Model, target: Target) -> list[str]:
	"""Rewrites the model's own quantization as symmetric int8 Q/DQ.

	What has no such form becomes float arithmetic with the same result, and a note on that is returned.
	"""
	fold_constants(model)
	spelled = []
	for node in list(model.graph.all_nodes()):
		if (node.domain, node.op_type) not in ((DOMAIN, _FAKE), ("", DEQUANTIZE)):
			continue
		op = Builder(node)
		scale = constant(operand(node, 1))
		zero = constant(argument(node, 2) or op.constant(0))
		if scale is None or zero is None:
			raise _refusal(node, "computes its scale at run time")
		axis = attribute(node, "axis", 1) % edit.rank(node) if scale.size > 1 else None
		shape = [] if axis is None else [-1] + [1] * (edit.rank(node) - axis - 1)
		scale, zero = (np.broadcast_to(array.ravel(), scale.size).reshape(shape) for array in (scale, zero))
		x, low, high = _unquantized(node, op, scale, zero.astype(np.float32))
		low = low - zero.astype(np.float32)
		high = high - zero.astype(np.float32)
		if (weight := constant(x)) is not None:  # a channel's largest weight is often a tie, which torch rounds so
			x = op.number(np.rint(weight * (1 / scale)).clip(low, high) * scale)
		per_tensor_or_weights = axis is None or _is_weight(x)
		if INT8 in target.precisions and per_tensor_or_weights and low.min() >= -128 and high.max() <= 127:
			if low.max() > -128 or high.min() < 127:
				x = _clipped(op, x, low * scale, high * scale)
			result = pair(op, x, scale if axis is None else scale.ravel(), axis, ir.DataType.INT8)
		else:
			op.metadata[edit.KEEP_FP32] = "quantization that is spelled out"
			steps = op("Round", op("Mul", x, op.number(1 / scale)))
			result = op("Mul", _clipped(op, steps, low, high), op.number(scale))
			spelled.append(source.of_node(node).splitlines()[-1])
		edit.replace(node, [result])
	ir.passes.common.RemoveUnusedNodesPass()(model)
	note = f"{target} has no kernels for {len(spelled)} of the model's quantizers, which need to be symmetric int8"
	return [f"{note}; they are computed in float32. The first: {spelled[0]}"] if spelled else []


def _unquantized(node: ir.Node, op: Builder, scale: np.ndarray, zero: np.ndarray) -> tuple[ir.Value, Any, Any]:
	"""The floats that go into this quantization, and its lowest and highest code."""
	if node.op_type == _FAKE:
		return operand(node), attribute(node, "low"), attribute(node, "high")
	codes = operand(node)
	if (stored := constant(codes)) is not None:
		centred = stored.astype(np.float32) - zero
		fits = centred.min() >= -128 and centred.max() <= 127
		return op.number(centred * scale), zero + (-128 if fits else centred.min()), zero + max(127, centred.max())
	bounds = np.iinfo(codes.dtype.numpy()) if codes.dtype is not None and codes.dtype.is_integer() else None
	low: Any = bounds and bounds.min
	high: Any = bounds and bounds.max
	producer = codes.producer()
	if producer is not None and producer.op_type == "Clip":
		low = constant(argument(producer, 1))
		high = constant(argument(producer, 2))
		producer = operand(producer).producer()
	if producer is not None and producer.op_type == QUANTIZE and low is not None and high is not None:
		ours, theirs = ([constant(argument(end, index)) for index in (1, 2)] for end in (node, producer))
		if all(np.array_equal(*both) for both in zip(ours, theirs)):  # type: ignore[arg-type]
			return operand(producer), low, high
	raise _refusal(node, "computes on quantized values")


def _is_weight(value: ir.Value) -> bool:
	node = value.producer()
	inputs = [] if node is None else [value for value in node.inputs if value is not None]
	return constant(value) is not None or (bool(inputs) and all(map(_is_weight, inputs)))


def _clipped(op: Builder, x: ir.Value, low: np.ndarray, high: np.ndarray) -> ir.Value:
	if (array := constant(x)) is not None:
		return op.number(array.clip(low, high))
	if low.size == 1:
		return op("Clip", x, op.number(low.item()), op.number(high.item()))
	return op("Min", op("Max", x, op.number(low)), op.number(high))


def _refusal(node: ir.Node, problem: str) -> ExportError:
	return ExportError(
		f"the model {problem}, and TensorRT takes only pairs of quantize and dequantize with fixed scales.",
		source.of_node(node),
		remedy='Export the model while it is fake-quantized, or the float model with precision="int8".',
	)
