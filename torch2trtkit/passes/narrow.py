"""Writes fp16 or bf16 into a float32 graph. Inputs and outputs keep their types."""

from collections.abc import Collection, Iterable, Sequence

import onnx
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import FLOAT, floats, subgraphs
from .quantized import DEQUANTIZE, HALF_SCALES, QUANTIZE
from .widen import HALF, to_float32

_MAY_BE_HALF = "pkg.torch2trtkit.may_be_half"


def can_narrow(node: ir.Node, dtype: ir.DataType, opset: int) -> bool:
	"""Returns whether ONNX allows the node to compute in the 16-bit `dtype` at `opset`."""
	return bool(_convertible_inputs(node, dtype, opset))


def allow_half(nodes: Iterable[ir.Node]) -> None:
	"""Marks float32 nodes that a weakly typed TensorRT may run in fp16."""
	for node in nodes:
		node.metadata_props[_MAY_BE_HALF] = "1"


def allowed_half(model: ir.Model) -> set[ir.Node]:
	"""Returns the nodes that `allow_half` marked."""
	return {node for node in model.graph if _MAY_BE_HALF in node.metadata_props}


def to_narrow(model: ir.Model, nodes: Collection[ir.Node], dtype: ir.DataType) -> None:
	"""Converts `nodes` to the 16-bit `dtype`, with casts where they meet float32.

	It leaves casts that nothing uses, for `tidy` to remove.
	"""
	graph = model.graph
	halves: dict[ir.Value, ir.Value] = {}

	def half(value: ir.Value, op: edit.Builder) -> ir.Value:
		if value not in halves:
			producer = value.producer()
			array = edit.constant(value)
			if array is not None:
				halves[value] = op("Constant", value=ir.tensor(array.astype(dtype.numpy())))
				halves[value].name = f"{value.name}.half"
				halves[value].dtype = dtype
			elif producer is not None and producer.op_type == "Cast" and edit.operand(producer).dtype == dtype:
				halves[value] = edit.operand(producer)
			else:
				halves[value] = op.cast(value, dtype)
		return halves[value]

	# Each converted node is followed by a cast back to float32. The next converted node looks through that cast.
	for node in list(graph):
		indices = _convertible_inputs(node, dtype, model.opset_imports[""]) if node in nodes else []
		if not indices:
			continue
		op = edit.Builder(node)
		inputs = [half(value, op) if value and index in indices else value for index, value in enumerate(node.inputs)]
		converted = op.node(node.op_type, inputs, node.attributes, len(node.outputs))
		converted.name = node.name
		results = []
		for old, new in zip(node.outputs, converted.outputs):
			new.type = ir.TensorType(dtype) if old.dtype == FLOAT else old.type
			results.append(op.cast(new, FLOAT) if old.dtype == FLOAT else new)
		edit.replace(node, results)


def without_half(model: ir.Model) -> ir.Model:
	"""Returns a copy with float32 in place of half, in the inputs and outputs too."""
	model = model.clone()
	to_float32(model.graph, (HALF,))
	for node in model.graph:
		node.metadata_props.pop(_MAY_BE_HALF, None)
		if node.op_type == "Cast" and edit.operand(node).dtype == node.outputs[0].dtype:
			for user, index in node.outputs[0].uses():
				user.replace_input_with(index, node.inputs[0])
	return model


def _convertible_inputs(node: ir.Node, dtype: ir.DataType, opset: int) -> list[int]:
	"""The inputs to make half, or none if the operator's float outputs would not all follow them."""
	untyped = any(value is not None and value.dtype is None for value in node.inputs)
	if node.domain != "" or subgraphs(node) or untyped or node.op_type == "CastLike":
		return []
	schema = onnx.defs.get_schema(node.op_type, HALF_SCALES if node.op_type in (QUANTIZE, DEQUANTIZE) else opset)
	wanted = f"tensor({dtype.name.lower()})"
	allows_half = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}

	def variable(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
		return formals[min(index, len(formals) - 1)].type_str  # the last one may be variadic

	indices = [
		index
		for index, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs)
		if floats([value]) and variable(schema.inputs, index) in allows_half
	]
	converted = {variable(schema.inputs, index) for index in indices}
	follows = all(
		variable(schema.outputs, index) in converted
		for index, value in enumerate(node.outputs)
		if value.dtype in (FLOAT, HALF, None) and (value.uses() or value.is_graph_output())
	)
	return indices if follows else []


def value_types(model: ir.Model) -> dict[str, bool] | None:
	"""Returns, for each named value, whether float32 arithmetic makes it.

	Returns None for a graph with no half value at all.
	"""
	loose = allowed_half(model)
	values = edit.all_values(model.graph)
	if not loose and all(value.dtype != HALF for value in values):
		return None

	def is_fp32(value: ir.Value) -> bool:
		node = value.producer()
		if loose and (node in loose if node is not None else loose.issuperset(value.consumers())):
			return False
		return value.dtype == FLOAT or (node is not None and value.dtype != HALF and bool(floats(node.inputs)))

	return {value.name: is_fp32(value) for value in values if value.name}
