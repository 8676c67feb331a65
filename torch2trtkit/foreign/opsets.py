"""Brings a file of any opset to the one that the passes are written for."""

import onnx
import onnx.version_converter
import onnx_ir as ir

from ..errors import ExportError, summarize
from ..graph import edit
from ..graph.edit import Builder, argument, attribute, constant
from ..passes.definitions import ASIDE, inline_definitions
from ..passes.downgrade import fit_schema
from ..spec.targets import EXPORTER_OPSET, ir_version
from .attributes import OLD_RESIZE
from .interface import infer

_SMALL = 1024


def to_exporter_opset(model: ir.Model) -> ir.Model:
	"""Returns the model converted up or down to `EXPORTER_OPSET`. `model` itself may be changed."""
	opset = model.opset_imports[""]
	if opset < EXPORTER_OPSET:
		model = _up(model, opset)
	elif opset > EXPORTER_OPSET:
		_down(model, opset)
	model.opset_imports[""] = EXPORTER_OPSET
	model.ir_version = ir_version(EXPORTER_OPSET)
	for node in model.graph.all_nodes():
		node.version = None
	return model


def _up(model: ir.Model, opset: int) -> ir.Model:
	"""Converts upward with ONNX's converter, which gets the large weights as inputs: a protobuf holds only 2 GiB."""
	graph = model.graph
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


def _down(model: ir.Model, opset: int) -> None:
	inline_definitions(model, _is_new, infer)
	edit.apply(model, {"DFT": _dft, "GridSample": _grid_sample} if opset >= 20 else {})
	for node in model.graph.all_nodes():
		fit_schema(node, opset, EXPORTER_OPSET)


def _is_new(node: ir.Node) -> bool:
	"""Returns whether the exporter's opset lacks the node's operator.

	GroupNormalization of opset 18 was withdrawn, and means something else.
	"""
	return not onnx.defs.has(node.op_type, EXPORTER_OPSET) or node.op_type == "GroupNormalization"


def _grid_sample(node: ir.Node, op: Builder) -> None:
	mode = attribute(node, "mode", "linear")
	edit.set_attribute(node, "mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


def _dft(node: ir.Node, op: Builder) -> None:
	axis = -2 if argument(node, 2) is None else constant(argument(node, 2))
	if axis is None:
		raise edit.refusal(node, "has an axis that is computed at run time")
	edit.set_attribute(node, "axis", int(axis) % edit.rank(node))
	node.resize_inputs(min(len(node.inputs), 2))
