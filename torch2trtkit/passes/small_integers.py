"""Holds uint8, int8 and int16 in int32, as TensorRT computes in none of them.

uint8 inputs and outputs keep their type, which TensorRT casts only to and from floats. The others become int32.
"""

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import BOOL, FLOAT, INT32, Builder, operand
from .quantized import DEQUANTIZE, QUANTIZE
from .sizes import floor_modulo

_UINT8 = ir.DataType.UINT8
_SMALL = (_UINT8, ir.DataType.INT8, ir.DataType.INT16)
_MAY_OVERFLOW = {"Abs", "Add", "Cast", "CumSum", "MatMul", "Mul", "Neg", "Pow", "ReduceProd", "ReduceSum", "Sub"}


def has_small_integers(model: ir.Model) -> bool:
	"""Returns whether any node reads or writes uint8, int8 or int16."""
	values = (value for node in model.graph.all_nodes() for value in (*node.inputs, *node.outputs) if value)
	return any(value.dtype in _SMALL for value in values)


def widen_integers(model: ir.Model) -> None:
	"""Rewrites arithmetic on small integers in int32, with the same wrap-around. Quantized values are left alone."""
	graph = model.graph
	pairs = (node for node in graph.all_nodes() if node.op_type in (QUANTIZE, DEQUANTIZE))
	codes = {v for node in pairs for v in (*node.inputs, *node.outputs)}
	small = {value: value.dtype for value in edit.all_values(graph) if value.dtype in _SMALL and value not in codes}
	frames = [index for index, value in enumerate(graph.outputs) if small.get(value) == _UINT8]
	for value, dtype in small.items():
		if value.is_graph_input() and dtype == _UINT8:
			_read(value, Builder(graph[0]))
			continue
		value.type = ir.TensorType(INT32)
		if value.const_value is not None:
			value.const_value = _widened(value.const_value)
		if (node := value.producer()) is not None:
			_retype(node)
			if node.op_type in _MAY_OVERFLOW and dtype is not None:
				_wrap(node, dtype)
	for index in frames:
		for dtype in (FLOAT, _UINT8):
			value = graph.outputs[index]
			graph.outputs[index] = ir.val(f"{value.name}.{dtype}", dtype, value.shape)
			graph.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[graph.outputs[index]]))


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
	return ir.tensor(np.asarray(tensor.numpy(), np.int32), name=tensor.name)


def _read(frame: ir.Value, op: Builder) -> None:
	uses = [(node, index) for node, index in frame.uses() if node.op_type != "Shape"]
	if uses := [(node, index) for node, index in uses if node.op_type != "Cast" or node.outputs[0].dtype != FLOAT]:
		wide = op.cast(op.cast(frame, FLOAT), INT32)
		for node, index in uses:
			node.replace_input_with(index, wide)


def _retype(node: ir.Node) -> None:
	for name, attribute in list(node.attributes.items()):
		if name in ("to", "dtype"):
			edit.set_attribute(node, name, int(INT32))
		elif attribute.type == ir.AttributeType.TENSOR:
			edit.set_attribute(node, name, _widened(attribute.value))


def _wrap(node: ir.Node, dtype: ir.DataType) -> None:
	"""Keeps the low bits of the result, as the small type would."""
	if node.op_type == "Cast" and operand(node).dtype == BOOL:
		return
	op = Builder(node)
	low = int(dtype.min)
	result = op(node.op_type, *node.inputs, **node.attributes)
	result.dtype = INT32
	result.shape = node.outputs[0].shape
	above = op("Sub", result, op.constant(low, INT32)) if low else result
	wrapped = floor_modulo(op, above, op.constant(2**dtype.bitwidth, INT32), INT32)
	edit.replace(node, [op("Add", wrapped, op.constant(low, INT32)) if low else wrapped])
