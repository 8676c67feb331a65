"""Brings a file of any opset to the one that the passes are written for."""

import onnx
import onnx.version_converter
import onnx_ir as ir

from ..errors import ExportError, summarize
from ..graph import edit
from ..graph.edit import FLOAT, Builder, argument, attribute, constant
from ..operators.from_onnx import IN_TORCH
from ..passes.definitions import ASIDE, inline_definitions
from ..passes.downgrade import fit_schema
from ..spec.targets import EXPORTER_OPSET, ir_version
from .attributes import OLD_RESIZE
from .axes import along_any

_SMALL = 1024


def to_exporter_opset(model: ir.Model) -> ir.Model:
	"""Returns the model converted up or down to `EXPORTER_OPSET`. `model` itself may be changed."""
	opset = model.opset_imports[""]
	if opset < EXPORTER_OPSET:
		model = _up(model, opset)
	elif opset > EXPORTER_OPSET:
		_down(model, opset)
	model.opset_imports[""] = EXPORTER_OPSET
	inline_definitions(model, _is_unread, data_prop=True)
	model.ir_version = ir_version(EXPORTER_OPSET)
	for node in model.graph.all_nodes():
		node.version = None
	return model


def _up(model: ir.Model, opset: int) -> ir.Model:
	"""Converts upward with ONNX's converter, which gets the large weights as inputs: a protobuf holds only 2 GiB."""
	graph = model.graph
	edit.apply(model, {"Scan": _scan_one} if opset == 8 else {})
	lines = {node.name: dict(node.metadata_props) for node in graph.all_nodes()}
	tensors = {name: value.const_value for name, value in graph.initializers.items()}
	weights = {name: tensor for name, tensor in tensors.items() if tensor is not None and tensor.size > _SMALL}
	for name in weights:
		graph.inputs.append(graph.initializers.pop(name))
	for node in graph.all_nodes():
		if not onnx.defs.has(node.op_type, opset):  # some exporters use operators ahead of their opset
			node.domain = ASIDE
			model.opset_imports[ASIDE] = 1
	model.ir_version = ir_version(EXPORTER_OPSET)
	try:
		model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), EXPORTER_OPSET))
	except Exception as error:
		raise ExportError(
			f"the file cannot be converted from opset {opset}.",
			summarize(error),
			remedy="Export it again at opset 13 or later.",
		) from error
	model.opset_imports.pop(ASIDE, None)
	for value in [value for value in model.graph.inputs if value.name in weights]:
		model.graph.inputs.remove(value)
		value.const_value = weights[str(value.name)]
		model.graph.register_initializer(value)
	for node in model.graph.all_nodes():
		node.domain = ""
		node.metadata_props.update(lines.get(node.name, {}))
		if node.op_type == "Resize" and opset < 11:  # which the converter overlooks
			for name, setting in OLD_RESIZE.items():
				edit.set_attribute(node, name, setting)
	return model


def _scan_one(node: ir.Node, op: Builder) -> list[ir.Value]:
	"""Scan had a batch axis, which the converter strikes only from the shapes."""
	inputs = [node.inputs[0], *(op("Squeeze", x, axes=[0]) for x in node.inputs[1:])]
	return [op("Unsqueeze", y, axes=[0]) for y in op.node("Scan", inputs, node.attributes, len(node.outputs)).outputs]


def _down(model: ir.Model, opset: int) -> None:
	edit.apply(model, {"BitCast": _bit_cast, "Mod": _mod})
	inline_definitions(model, _is_new, data_prop=True)
	edit.apply(model, {"DFT": _dft, "GridSample": _grid_sample} if opset >= 20 else {})
	for node in model.graph.all_nodes():
		if node.op_type not in IN_TORCH or "Linear" in node.op_type:
			fit_schema(node, opset, EXPORTER_OPSET)


def _is_new(node: ir.Node) -> bool:
	"""Returns whether the exporter's opset lacks the operator or means another by it, and torch has none."""
	is_lacking = not onnx.defs.has(node.op_type, EXPORTER_OPSET) and node.op_type not in IN_TORCH
	return is_lacking or node.op_type in ("GroupNormalization", "HammingWindow")


def _is_unread(node: ir.Node) -> bool:
	return node.op_type.endswith(("Window", "DynamicQuantizeLinear")) and constant(node.inputs[0]) is None


def _bit_cast(node: ir.Node, op: Builder) -> ir.Value | None:
	has_floats = any(not v.dtype or v.dtype.is_floating_point() for v in (edit.operand(node), *node.outputs))
	return None if has_floats else op("Cast", *node.inputs, **node.attributes)


def _mod(node: ir.Node, op: Builder) -> ir.Value | None:
	"""From opset 28, a remainder of floats can have the divisor's sign."""
	if attribute(node, "fmod") or (b := edit.operand(node, 1)).dtype != FLOAT:
		return None
	rest = op("Mod", *node.inputs, fmod=1)
	return op("Where", op("Less", op("Mul", op("Sign", rest), b), op.number(0)), op("Add", rest, b), rest)


def _grid_sample(node: ir.Node, op: Builder) -> None:
	mode = attribute(node, "mode", "linear")
	edit.set_attribute(node, "mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


def _dft(node: ir.Node, op: Builder) -> ir.Value:
	def along(axis: int) -> ir.Value:
		return op("DFT", *node.inputs[:2], axis=axis, **node.attributes)

	rank = edit.rank(node)
	if (axis := constant(argument(node, 2) or op.constant(-2))) is not None:
		return along(int(axis) % rank)
	if argument(node, 1) or attribute(node, "onesided"):
		raise edit.refusal(node, "changes the length of an axis that is computed at run time")
	return along_any(op, edit.operand(node, 2), rank, rank - 1, along)
