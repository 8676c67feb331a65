"""Gives the graph's inputs, outputs and dynamic axes the names that the manifest uses."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from ..spec.shapes import ShapeSpace, TensorSpec


def name_interface(model: ir.Model, space: ShapeSpace, outputs: Sequence[TensorSpec]) -> None:
	"""Renames the graph's inputs, outputs and dynamic axes as in the manifest.

	It also drops the exporter's other shape annotations, which ONNX Runtime would trust even where they are stale.
	"""
	graph = model.graph
	for index, value in enumerate(graph.outputs):
		if value.is_initializer():  # TensorRT's outputs must come from a layer
			graph.outputs[index] = ir.val(f"{value.name}.output", type=value.type, shape=value.shape)
			graph.append(ir.node("Identity", [value], outputs=[graph.outputs[index]]))
	axes: dict[object, str] = {}
	for value, spec in zip(graph.inputs, space.inputs, strict=True):
		axes.update((size, name) for size, name in zip(value.shape or (), spec.shape) if isinstance(name, str))
		value.shape = ir.Shape(spec.shape)
	for value, spec in zip(graph.outputs, outputs, strict=True):
		value.shape = ir.Shape(
			[size if isinstance(size, int) else axes.get(size) for size in value.shape or spec.shape]
		)
	for node in graph.all_nodes():
		for value in node.outputs:
			if not value.is_graph_output():
				value.shape = None

	rename_interface(model, [spec.name for spec in (*space.inputs, *outputs)])


def rename_interface(model: ir.Model, names: Sequence[str]) -> None:
	"""Gives the graph's inputs and then its outputs these names, and renames any other value that has one of them."""
	graph = model.graph
	for value in list(graph.initializers.values()):
		while value.name in names:
			value.name = f"weight.{value.name}"
	for value, name in zip((*graph.inputs, *graph.outputs), names):
		value.name = name
	common.NameFixPass()(model)  # inputs and outputs keep their names in a collision
