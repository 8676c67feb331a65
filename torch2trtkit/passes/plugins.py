"""The nodes that stand for a user's TensorRT plugin.

Such a node reads the plugin's inputs, and then the results of the user's translation. In the ONNX file it is a function
that passes those results on. In the copy that TensorRT gets, it is the plugin, and the translation is gone.
"""

import json

import onnx_ir as ir

from ..graph import edit
from .tidy import tidy

DOMAIN = "torch2trtkit.plugins"


def _calls(model: ir.Model) -> list[ir.Node]:
	return [node for node in model.graph.all_nodes() if node.domain == DOMAIN]


def define(model: ir.Model) -> None:
	"""Defines the ONNX function that each plugin node calls, so that ONNX Runtime can run the graph."""
	for node in _calls(model):
		count = len(node.outputs)
		node.op_type = f"Plugin{len(node.inputs) - count}to{count}"
		inputs = [ir.val(f"input{number}") for number in range(len(node.inputs))]
		nodes = [ir.node("Identity", [value], outputs=[ir.val(f"{value.name}.out")]) for value in inputs[-count:]]
		body = ir.Graph(inputs, [n.outputs[0] for n in nodes], nodes=nodes, opset_imports={"": model.opset_imports[""]})
		call = ir.Attr("call", ir.AttributeType.STRING, None)
		function = ir.Function(DOMAIN, node.op_type, graph=body, attributes=[call])
		model.functions[function.identifier()] = function
		model.ir_version = max(model.ir_version, 8)


def for_tensorrt(model: ir.Model) -> ir.Model:
	"""Returns a copy in which the plugin nodes call the real plugins, or `model` itself if it has none."""
	if not _calls(model):
		return model
	model = model.clone()
	for node in _calls(model):
		call = json.loads(edit.attribute(node, "call"))
		name = call.pop("name")
		fields = call.pop("fields")
		plugin = edit.Builder(node).node(name, node.inputs[: -len(node.outputs)], fields | call, len(node.outputs))
		plugin.domain = "TRT"
		plugin.name = node.name
		edit.replace(node, plugin.outputs)
	model.opset_imports["TRT"] = 1
	tidy(model)
	return model
