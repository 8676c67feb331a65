"""Replaces operators with the functions by which ONNX defines them."""

from collections.abc import Callable

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ExportError
from ..graph.edit import infer_shapes
from ..provenance import source
from ..spec.targets import EXPORTER_OPSET

ASIDE = "torch2trtkit.aside"
_FUNCTION_DEPTH = 4


def inline_definitions(model: ir.Model, wanted: Callable[[ir.Node], bool], *, data_prop: bool = False) -> None:
	"""Replaces each node that is `wanted`, also inside a definition. `data_prop` is for inferring the new values."""
	for _ in range(_FUNCTION_DEPTH):
		if not (nodes := list(filter(wanted, model.graph.all_nodes()))):
			break
		for number, node in enumerate(nodes):
			_call_definition(model, node, model.opset_imports[""], f"{node.op_type}{number}")
		common.InlinePass()(model)
		model.opset_imports.pop(ASIDE, None)
		infer_shapes(model, data_prop)


def _call_definition(model: ir.Model, node: ir.Node, opset: int, name: str) -> None:
	"""Makes the node a call of the function by which ONNX defines its operator."""
	schema = onnx.defs.get_schema(node.op_type, opset)
	for key, formal in schema.attributes.items():
		if key not in node.attributes and formal.default_value.name:
			node.attributes[key] = ir.serde.deserialize_attribute(formal.default_value)
	try:
		if schema.has_context_dependent_function:  # type: ignore[attr-defined]
			types = [ir.serde.serialize_value(value).type if value else onnx.TypeProto() for value in node.inputs]
			body = schema.get_context_dependent_function(  # type: ignore[attr-defined]
				ir.serde.serialize_node(node).SerializeToString(), [kind.SerializeToString() for kind in types]
			)
			proto = onnx.FunctionProto.FromString(body)
		else:
			proto = schema.function_body
	except Exception:
		proto = onnx.FunctionProto()
	if not proto.node:
		raise ExportError(
			f"{node.op_type} of opset {opset} cannot be written in opset {EXPORTER_OPSET}.",
			source.of_node(node),
			remedy=f"Export the file again at opset {EXPORTER_OPSET}.",
		)
	proto.domain = node.domain = ASIDE
	proto.name = node.op_type = name
	del proto.output[len(node.outputs) :]
	del proto.opset_import[:]
	function = ir.serde.deserialize_function(proto)
	for inner in function.all_nodes():
		inner.metadata_props.update(node.metadata_props)
	model.functions[function.identifier()] = function
	model.opset_imports[ASIDE] = 1
