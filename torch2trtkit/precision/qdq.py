"""Places QuantizeLinear and DequantizeLinear where TensorRT fuses them into its layers.

A layer gets a pair on its data and one on its weights. Its bias and its result get none, so that it fuses with the
residual addition and the activation that follow. The other side of that addition gets one, or the fused layer could
not write 8 bits. So does the pooling between the last such addition and a classifier.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant, operand, weight_of
from ..passes.quantized import pair
from ..spec.precisions import FP8, NumberFormat
from .calibrate import Calibration
from .layers import as_scale, correct_bias

AFTER_ADD = {"Clip", "LeakyRelu", "MaxPool", "Relu"}
"""The operators that may stand between a residual addition and the next quantizer."""


def weight_axis(node: ir.Node) -> int | None:
	"""Returns the axis of the output channels in a layer's weights. None for a node that is no layer to quantize."""
	if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or constant(operand(node)) is not None:
		return None
	weight = constant(operand(node, 1))
	if weight is None or weight.dtype != np.float32:
		return None
	if node.op_type == "Conv":
		return 0
	if node.op_type == "ConvTranspose":
		return 1 if attribute(node, "group", 1) == 1 else None
	return 1 - attribute(node, "transB", 0) if weight.ndim == 2 else None


def residual_additions(graph: ir.Graph, layers: Collection[str]) -> dict[ir.Node, int]:
	"""Returns the residual additions between two of these layers, each with the input that does not fuse."""
	depths: dict[ir.Node | None, int] = {None: 0}
	found = {}
	for node in graph:
		sources = [value.producer() for value in node.inputs if value is not None]
		depths[node] = 1 + max((depths[source] for source in sources), default=0)
		if node.op_type != "Add" or any(constant(value) is not None for value in node.inputs):
			continue
		convolutions = [
			(depths[source], index)
			for index, source in enumerate(sources)
			if source and source.op_type == "Conv" and source.name in layers and len(source.outputs[0].uses()) == 1
		]
		if convolutions and _feeds(node, layers):
			found[node] = 1 - max(convolutions)[1]
	return found


def _feeds(node: ir.Node, layers: Collection[str]) -> bool:
	users = node.outputs[0].consumers()
	return any(
		user.name in layers or _is_last_pool(user) or (user.op_type in AFTER_ADD and _feeds(user, layers))
		for user in users
	)


def final_pools(additions: Collection[ir.Node], graph: ir.Graph) -> list[ir.Node]:
	"""Returns the global average pools between one of these additions and a classifier of any precision."""
	found = (node for node in graph if _is_last_pool(node))
	return [node for node in found if edit.behind(operand(node), AFTER_ADD).producer() in additions]


def _is_last_pool(node: ir.Node) -> bool:
	if node.op_type == "ReduceMean":
		axes = attribute(node, "axes", constant(argument(node, 1)))
		if axes is None or sorted(axes) not in ([2, 3], [-2, -1]):
			return False
	elif node.op_type != "GlobalAveragePool":
		return False
	if len(operand(node).uses()) > 1:
		return False
	while len(users := node.outputs[0].consumers()) == 1 and users[0].op_type in ("Flatten", "Reshape", "Squeeze"):
		node = users[0]
	return any(weight_axis(user) is not None for user in users)


def activations(graph: ir.Graph, layers: Collection[str]) -> list[str]:
	"""Returns the values to calibrate, whichever of these layers end up quantized."""
	additions = residual_additions(graph, layers)
	values = [operand(node) for node in graph if node.name in layers]
	values += map(operand, final_pools(additions, graph))
	values += [operand(node, index) for node in additions for index in (0, 1)]
	return list(dict.fromkeys(str(value.name) for value in values))


def quantize(
	model: ir.Model, layers: Collection[str], narrow: Collection[str], measured: Calibration, precision: NumberFormat
) -> list[ir.Node]:
	"""Adds Q/DQ pairs on the data and weights of `layers`, and returns the new nodes.

	A residual addition or a final pool gets one only if it is in `narrow`, as only then does it fuse.
	"""
	code = ir.DataType[precision.onnx_type]
	largest = precision.largest_code
	assert largest is not None
	limits = measured.limits
	additions = residual_additions(model.graph, layers)
	averages = final_pools(additions, model.graph)
	pairs = dict[ir.Value, ir.Value]()
	added = list[ir.Node]()

	def through_pair(node: ir.Node, index: int, limit: float | np.ndarray, axis: int | None) -> None:
		value = operand(node, index)
		if constant(value) is not None or value not in pairs:
			op = Builder(node)
			op.metadata.pop(edit.KEEP_FP32, None)
			pairs[value] = pair(op, value, as_scale(np.divide(limit, largest)), axis, code)
			last = pairs[value].producer()
			assert last is not None
			added.extend([last, *last.predecessors()])
		node.replace_input_with(index, pairs[value])

	for node in list(model.graph):
		if node.name in layers:
			weight = weight_of(node)
			axis = None if precision is FP8 else weight_axis(node)  # only late releases scale fp8 by channel
			name = str(operand(node).name)
			through_pair(node, 0, limits[name], None)
			peaks = np.abs(weight).max(tuple(n for n in range(weight.ndim) if n != axis), keepdims=True)
			if name in measured.means:
				# Rounded here, the weights get the codes that the bias counts on, whatever their type is later.
				step = as_scale(peaks / largest)
				rounded = measured.patches.rounded(str(node.name), weight, step, measured.gains.get(name))
				node.replace_input_with(1, Builder(node).number(rounded))
				correct_bias(node, weight - rounded, measured.means[name])
			through_pair(node, 1, peaks.item() if axis is None else peaks.ravel(), axis)
		elif node in averages and node.name in narrow:
			through_pair(node, 0, limits[str(operand(node).name)], None)
		elif node in additions and node.name in narrow:
			through_pair(node, additions[node], limits[str(operand(node, additions[node]).name)], None)
	return added
