"""Digests of a graph that leave out what no engine depends on, such as source lines."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

_LAYERS = ("Conv", "ConvTranspose", "Gemm")
_ANY_INPUT = (*_LAYERS, "Add", "Concat", "Div", "LayerNormalization", "MatMul", "Mul", "PRelu", "Sub")
_FIRST_INPUT = ("Cast", "DequantizeLinear", "Expand", "Gather", "QuantizeLinear", "Reshape", "Slice", "Transpose")


def fingerprint(model: ir.Model) -> tuple[str, str]:
	"""Returns two digests: one of the graph without its weights' values, and one of those values."""
	structure = hashlib.sha256(repr(sorted(model.opset_imports.items())).encode())
	weights = hashlib.sha256()
	for part, is_weight in _parts(model.graph):
		if isinstance(part, ir.TensorProtocol):
			structure.update(repr((part.dtype, part.shape.numpy())).encode())
			(weights if is_weight else structure).update(hashlib.sha256(part.tobytes()).digest())
		else:
			structure.update(repr(part).encode())
	return structure.hexdigest(), weights.hexdigest()


def _is_weight(value: ir.Value) -> bool:
	"""Whether a refit can change it. TensorRT's parser makes settings of other constants, and of single numbers."""
	tensor = value.const_value
	assert tensor is not None
	numeric = tensor.dtype.is_floating_point() or tensor.dtype == ir.DataType.INT8
	as_data = all(
		node.op_type in _ANY_INPUT or (node.op_type in _FIRST_INPUT and index == 0) for node, index in value.uses()
	)
	is_bias = all(node.op_type in _LAYERS for node, _ in value.uses())
	return numeric and as_data and (is_bias or math.prod(tensor.shape.numpy()) > 1)


def _parts(graph: ir.Graph) -> Iterator[tuple[Any, bool]]:
	for values in (graph.inputs, graph.outputs):
		yield [(value.name, str(value.type), str(value.shape)) for value in values], False
	for name, value in sorted(graph.initializers.items()):
		yield name, False
		yield value.const_value, _is_weight(value)
	for node in graph:
		names = [[value and value.name for value in values] for values in (node.inputs, node.outputs)]
		yield (node.domain, node.op_type, node.name, names), False
		for name, attribute in sorted(node.attributes.items()):
			yield name, False
			several = attribute.type in (ir.AttributeType.GRAPHS, ir.AttributeType.TENSORS)
			for part in attribute.value if several else [attribute.value]:
				yield from _parts(part) if isinstance(part, ir.Graph) else [(part, False)]
