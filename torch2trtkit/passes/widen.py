"""Makes every float in a graph float32, so that the other passes meet one kind of graph.

Inputs and outputs stay half if they were. Doubles become float32 there too, as TensorRT has no double. So
does bfloat16, which TensorRT 8 and NumPy lack.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ExportError
from ..graph import edit
from ..graph.edit import FLOAT
from ..provenance import source

HALF = ir.DataType.FLOAT16
BFLOAT16 = ir.DataType.BFLOAT16
NARROW = (HALF, BFLOAT16)
_OTHER_FLOATS = (HALF, ir.DataType.DOUBLE)


def widen(model: ir.Model) -> bool:
	"""Converts half and double to float32, and returns whether the model computed anything in half.

	Such a model has rounding errors of its own. One that still has bfloat16 is refused.
	"""
	common.InlinePass()(model)
	common.OutputFixPass()(model)
	graph = model.graph
	half_inputs = [value for value in graph.inputs if value.dtype == HALF]
	half_outputs = [index for index, value in enumerate(graph.outputs) if value.dtype == HALF]

	for node in graph.all_nodes():
		if any(value.dtype == BFLOAT16 for value in node.outputs):
			raise ExportError(
				"the graph computes in bfloat16, which ONNX Runtime cannot run as a reference.",
				source.of_node(node),
				remedy='Export the model itself, or give a float32 file with precision="bf16".',
			)
	had_half = bool(half_inputs) or _computes_in(graph, HALF)
	to_float32(graph, _OTHER_FLOATS)

	for value in half_inputs:
		uses = value.uses()
		value.type = ir.TensorType(HALF)
		wide = edit.Builder(graph[0]).cast(value, FLOAT)
		for node, index in uses:
			node.replace_input_with(index, wide)
	for index in half_outputs:
		wide = graph.outputs[index]
		narrow = ir.val(f"{wide.name}.half", HALF, wide.shape)
		graph.append(ir.node("Cast", [wide], {"to": int(HALF)}, outputs=[narrow]))
		graph.outputs[index] = narrow
	return had_half


def widen_bfloat16(model: ir.Model) -> bool:
	"""Converts bfloat16 to float32, in the inputs and outputs too, and returns whether the model had any."""
	common.InlinePass()(model)
	graph = model.graph
	had_any = any(value.dtype == BFLOAT16 for value in graph.inputs) or _computes_in(graph, BFLOAT16)
	to_float32(graph, (BFLOAT16,))
	return had_any


def _computes_in(graph: ir.Graph, dtype: ir.DataType) -> bool:
	return any(value.dtype == dtype for node in graph.all_nodes() for value in node.outputs)


def to_float32(graph: ir.Graph, dtypes: tuple[ir.DataType, ...]) -> None:
	"""Converts each value of these `dtypes` to float32."""
	values = [value for g in (graph, *graph.subgraphs()) for value in (*g.inputs, *g.initializers.values())]
	for node in graph.all_nodes():
		values.extend(node.outputs)
		for name, attribute in list(node.attributes.items()):
			if name in ("to", "dtype") and attribute.value in dtypes:
				edit.set_attribute(node, name, int(FLOAT))
			elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in dtypes:
				edit.set_attribute(node, name, _widened(attribute.value))
	for value in values:
		if value.const_value is not None and value.const_value.dtype in dtypes:
			value.const_value = _widened(value.const_value)
		if value.dtype in dtypes:
			value.dtype = FLOAT


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
	array = tensor.numpy()
	largest = np.finfo(np.float32).max
	if array.dtype == np.float64:
		array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
	return ir.tensor(np.asarray(array, np.float32), name=tensor.name)
