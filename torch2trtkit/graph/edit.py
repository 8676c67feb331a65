"""Small tools for rewriting a graph one node at a time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir.passes import common

from ..errors import ExportError
from ..provenance import source
from ..spec.targets import EXPORTER_OPSET

KEEP_FP32 = "pkg.torch2trtkit.keep_fp32"
"""Node metadata: why the fp16 pass must leave the node alone."""
COORDINATES = "pkg.torch2trtkit.coordinates"
"""Node metadata: the arithmetic that leads to the node's inputs must stay in float32 too."""
WRAPS = "pkg.torch2trtkit.wraps"
"""Node metadata: the node's integers may wrap around, and the result that they lead to is right all the same."""
MASKED = -(2.0**126)
"""What attention adds to a score that it hides. No model is likely to use this very number."""
BOOL = ir.DataType.BOOL
FLOAT = ir.DataType.FLOAT
INT32 = ir.DataType.INT32
INT64 = ir.DataType.INT64
INTEGERS = (INT32, INT64)
RECURRENT = ("GRU", "LSTM", "RNN")
HEAVY = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", *RECURRENT}


class Builder:
	"""Adds nodes just before the node `origin`, with its source line, or at the end of a graph."""

	def __init__(self, origin: ir.Node | ir.Graph, opset: int = EXPORTER_OPSET) -> None:
		self.origin: Any = origin
		self.opset = opset
		self.metadata = dict(origin.metadata_props) if isinstance(origin, ir.Node) else {}

	def node(
		self, op_type: str, inputs: Sequence[ir.Value | None], attributes: Mapping[str, Any], outputs: int
	) -> ir.Node:
		"""Adds a node with `outputs` outputs, and returns it."""
		node = ir.node(op_type, inputs, attributes, num_outputs=outputs, metadata_props=dict(self.metadata))
		(self.origin.prepend if isinstance(self.origin, ir.Node) else self.origin.append)(node)
		return node

	def __call__(self, op_type: str, *inputs: ir.Value | ArrayLike | None, **attributes: Any) -> ir.Value:
		"""Adds a node with one output, and returns that. An integer or an array of them becomes an int64 constant."""
		values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
		return self.node(op_type, values, attributes, 1).outputs[0]

	def constant(self, value: Any, dtype: ir.DataType | None = INT64) -> ir.Value:
		"""Adds a constant, which is int64 unless `dtype` says otherwise."""
		assert dtype is not None
		tensor = ir.tensor(np.array(value, dtype.numpy()))
		output = self("Constant", value=tensor)
		output.dtype = dtype
		output.shape = ir.Shape(np.shape(value))
		output.const_value = tensor
		return output

	def number(self, value: Any) -> ir.Value:
		"""Adds a float32 constant."""
		return self.constant(value, FLOAT)

	def indicator(self, condition: ir.Value) -> ir.Value:
		"""Turns a condition into 1.0 or 0.0. It uses Where, as TensorRT 7 cannot cast a boolean."""
		return self("Where", condition, self.number(1), self.number(0))

	def size(self, value: ir.Value, axis: int) -> ir.Value:
		"""Returns the size of an axis, as a scalar."""
		if value.shape is not None and isinstance(value.shape[axis], int):
			return self.constant(value.shape[axis])
		return self("Gather", self("Shape", value), axis)

	def places(self, count: ir.Value, trailing: int = 0) -> ir.Value:
		"""Returns 0 to `count` - 1, along an axis that has `trailing` axes of size 1 after it."""
		places = self("Range", 0, count, 1)
		return self("Reshape", places, [-1] + [1] * trailing) if trailing else places

	def reduce(self, op_type: str, value: ir.Value, axes: Sequence[int] | None, keepdims: int = 1) -> ir.Value:
		"""Adds a reduction in the form that the graph's opset has. With no axes, it reduces all."""
		if axes and self.opset >= (13 if op_type == "ReduceSum" else 18):
			return self(op_type, value, axes, keepdims=keepdims)
		return self(op_type, value, axes=axes or None, keepdims=keepdims)

	def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
		"""Adds a Cast whose result has its type and shape set."""
		output = self("Cast", value, to=int(dtype))
		output.dtype = dtype
		output.shape = value.shape
		return output


Rule = Callable[[ir.Node, Builder], ir.Value | Sequence[ir.Value] | None]
"""Returns the values that replace the node's outputs, or None if it left the node or changed it in place."""


def apply(model: ir.Model, rules: Mapping[str, Rule]) -> None:
	"""Runs the rule for each node's operator, in subgraphs too. The nodes that rules add are not visited."""
	for node in list(model.graph.all_nodes()):
		if node.domain == "" and node.op_type in rules:
			values = rules[node.op_type](node, Builder(node, model.opset_imports[""]))
			if values is not None:
				replace(node, [values] if isinstance(values, ir.Value) else values)


def replace(node: ir.Node, values: Sequence[ir.Value]) -> None:
	"""Removes `node`. The new values take over the names, types, shapes and uses of its outputs."""
	assert node.graph is not None
	for old, new in zip(node.outputs, values):
		new.name = old.name
		new.type = old.type
		new.shape = old.shape
		old.replace_all_uses_with(new, replace_graph_outputs=True)
	node.graph.remove(node, safe=True)


def argument(node: ir.Node, index: int) -> ir.Value | None:
	"""Returns an optional input of the node, or None if it is absent."""
	return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
	"""Returns an input that the operator requires."""
	value = node.inputs[index]
	assert value is not None
	return value


def predecessor(node: ir.Node | None, *operators: str, index: int = 0) -> ir.Node | None:
	"""Returns the node that makes an input of `node`, if it is one of `operators`. Calls can be chained on None."""
	found = operand(node, index).producer() if node else None
	return found if found and found.op_type in operators else None


def behind(value: ir.Value, operators: Collection[str]) -> ir.Value:
	"""Follows `value` back through the first inputs of `operators`, and returns the value before them."""
	node = value.producer()
	return behind(operand(node), operators) if node is not None and node.op_type in operators else value


def constant(value: ir.Value | None) -> np.ndarray | None:
	"""Returns the array of a constant or an initializer, or None for any other value."""
	tensor = ir.convenience.get_const_tensor(value) if value is not None else None
	return None if tensor is None else tensor.numpy()


def weight_of(layer: ir.Node) -> np.ndarray:
	"""Returns the second input of a layer whose weights are known to be constant."""
	weight = constant(operand(layer, 1))
	assert weight is not None
	return weight


def constant_axes(node: ir.Node, index: int = 1) -> list[int] | None:
	"""Returns the axes that an optional input lists, or None if it is absent. Raises unless they are constant."""
	if argument(node, index) is None:
		return None
	if (axes := constant(argument(node, index))) is None:
		raise refusal(node, "has axes that are computed at run time")
	return axes.reshape(-1).tolist()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
	"""Returns the value of the node's attribute, or `default`."""
	return node.attributes[name].value if name in node.attributes else default


def set_attribute(node: ir.Node, name: str, value: Any) -> None:
	"""Sets the node's attribute from a Python value."""
	node.attributes[name] = ir.convenience.convert_attribute(name, value)


def rank(node: ir.Node, index: int = 0) -> int:
	"""Returns the rank of an input of the node. Raises if it is unknown."""
	shape = operand(node, index).shape
	if shape is None:
		raise refusal(node, "has an input of unknown rank")
	return len(shape)


def refusal(node: ir.Node, problem: str) -> ExportError:
	"""Returns the error for a node that cannot be written for the target, with its model line."""
	return ExportError(
		f"{node.op_type} {problem}, so it cannot be written for this target.",
		source.of_node(node),
		remedy="Write that line with other operators, or choose a newer target or opset.",
	)


def subgraphs(node: ir.Node) -> list[ir.Graph]:
	"""Returns the branches of an If, or the body of a loop."""
	return [one.as_graph() for one in node.attributes.values() if one.type == ir.AttributeType.GRAPH]


def all_values(graph: ir.Graph) -> list[ir.Value]:
	"""Returns the graph's inputs and initializers, and the results of its nodes, in subgraphs too."""
	return [*graph.inputs, *graph.initializers.values(), *(v for node in graph.all_nodes() for v in node.outputs)]


def floats(values: Iterable[ir.Value | None]) -> list[ir.Value]:
	"""Returns those of the values that are float32."""
	return [value for value in values if value is not None and value.dtype == FLOAT]


def infer_shapes(model: ir.Model, data_prop: bool = True) -> ir.Model:
	"""Runs ONNX's shape inference in place, tolerating nodes at which it fails, and returns `model`."""
	return common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=data_prop)(model).model
