"""Puts one graph inside another."""

import re
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from ..provenance import source


def inserted(model: ir.Model, place: ir.Node, name: str, path: str) -> list[ir.Value]:
	"""Moves a graph's nodes and weights in before `place`, whose inputs they then read. Returns its outputs."""
	assert place.graph is not None
	graph = common.InlinePass()(model).model.graph
	outputs = list(graph.outputs)
	graph.outputs.clear()
	for own, given in zip(graph.inputs, filter(None, place.inputs)):
		own.replace_all_uses_with(given)
	for weight in list(graph.initializers.values()):
		del graph.initializers[str(weight.name)]
		weight.name = f"{name}/{weight.name}"
		place.graph.register_initializer(weight)
	for node in graph.all_nodes():
		props = node.metadata_props
		props[source.STACK_TRACE] = place.metadata_props.get(source.STACK_TRACE, "") + props.get(source.STACK_TRACE, "")
		inner = [(path + own.removeprefix("detector")).lstrip(".") for own in source.modules_of(node)]
		props[source.NAME_SCOPES] = repr([*(f"model.{own}" for own in (*source.modules_of(place), *inner)), ""])
		for value in node.outputs:  # the two traces use the same symbols for different sizes
			value.shape = value.shape and ir.Shape([_renamed(size, name) for size in value.shape])
	graph.remove(nodes := list(graph))
	place.prepend(nodes)
	return outputs


def _renamed(size: Any, name: str) -> Any:
	return size if isinstance(size, int) else size.value and re.sub(r"\b[su]\d+\b", rf"\g<0>_{name}", size.value)
