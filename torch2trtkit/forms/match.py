"""Recognises linear layers and norms by the value that they make, and writes them."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.edit import KEEP_FP32, Builder, argument, attribute, constant, operand

POINTWISE = ("Add", "Div", "Erf", "Mul", "Pow", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh")
TO_LAST = (0, 2, 3, 1)
TO_FIRST = (0, 3, 1, 2)


class Linear(NamedTuple):
	"""`x @ weight + bias`, and the node of the product."""

	x: ir.Value
	weight: np.ndarray
	bias: np.ndarray
	node: ir.Node


class Norm(NamedTuple):
	"""A LayerNorm over the last axis of `x`. `node` is the whole of it, or its division."""

	x: ir.Value
	epsilon: float
	scale: np.ndarray | None
	bias: np.ndarray | None
	node: ir.Node


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
	"""Returns the node that makes `value`, if it is one of the `operators`."""
	node = value.producer() if value else None
	return node if node is not None and node.domain == "" and node.op_type in operators else None


def before(value: ir.Value | None, order: tuple[int, ...]) -> ir.Value | None:
	"""Returns the input of the Transpose that makes `value`, if it has that `order`."""
	node = made_by(value, "Transpose")
	return operand(node) if node is not None and tuple(attribute(node, "perm", ())) == order else None


def peel(value: ir.Value, operator: str) -> tuple[ir.Value, np.ndarray | None]:
	"""Returns the two operands of the `operator` that makes `value` with a constant, or else `value` and None."""
	if (node := made_by(value, operator)) is not None:
		for index in (1, 0) if operator in ("Add", "Mul") else (1,):
			if (array := constant(operand(node, index))) is not None:
				return operand(node, 1 - index), array
	return value, None


def linear(value: ir.Value) -> Linear | None:
	"""Returns the linear layer that makes `value`."""
	product, bias = peel(value, "Add")
	x, weight = peel(product, "MatMul")
	node = product.producer()
	if node is None or weight is None or weight.ndim != 2 or weight.dtype != np.float32:
		return None
	bias = np.zeros(weight.shape[1], np.float32) if bias is None else bias
	return Linear(x, weight, bias, node) if bias.shape == weight.shape[1:] else None


def norm(value: ir.Value) -> Norm | None:
	"""Returns the LayerNorm, whole or in parts, that makes `value`."""
	if (node := made_by(value, "LayerNormalization")) is not None:
		scale, bias = (constant(argument(node, index)) for index in (1, 2))
		if scale is None or (bias is None and argument(node, 2)) or not _is_last(node, attribute(node, "axis", -1)):
			return None
		found = Norm(operand(node), attribute(node, "epsilon", 1e-5), scale, bias, node)
	else:
		value, bias = peel(value, "Add")
		value, scale = peel(value, "Mul")
		if (node := made_by(value, "Div")) is None:
			return None
		centring = made_by(operand(node), "Sub")
		root = made_by(operand(node, 1), "Sqrt")
		if centring is None or root is None or _averaged(operand(centring, 1)) is not operand(centring):
			return None
		variance, epsilon = peel(operand(root), "Add")
		square = made_by(_averaged(variance), "Mul", "Pow")
		if epsilon is None or epsilon.ndim or square is None or operand(square) is not operand(node):
			return None
		other = operand(square, 1)
		if not (other is operand(node) if square.op_type == "Mul" else is_number(constant(other), 2)):
			return None
		found = Norm(operand(centring), epsilon.item(), scale, bias, node)
	return found if all(array is None or array.ndim == 1 for array in (scale, bias)) else None


def is_number(array: np.ndarray | None, number: float) -> bool:
	"""Returns whether `array` is that one number."""
	return array is not None and array.ndim == 0 and bool(array == np.float32(number))


def _is_last(node: ir.Node, axis: int) -> bool:
	return axis in (-1, len(operand(node).shape or ()) - 1)


def _averaged(value: ir.Value) -> ir.Value | None:
	if (node := made_by(value, "ReduceMean")) is None or not attribute(node, "keepdims", 1):
		return None
	axes = attribute(node, "axes", constant(argument(node, 1)))
	return operand(node) if axes is not None and len(axes) == 1 and _is_last(node, axes[0]) else None


def write_linear(op: Builder, layer: Linear) -> ir.Value:
	"""Adds a linear layer, with the source line of its node."""
	op.metadata = dict(layer.node.metadata_props)
	product = op("MatMul", layer.x, op.number(np.ascontiguousarray(layer.weight)))
	return op("Add", product, op.number(layer.bias))


def write_norm(op: Builder, layer: Norm, axis: int, shape: tuple[int, ...]) -> ir.Value:
	"""Adds a norm over `axis` in parts, with its statistics in float32. Its scale and bias get the `shape`."""
	op.metadata = {**layer.node.metadata_props, KEEP_FP32: "normalization statistics"}
	centred = op("Sub", layer.x, op.reduce("ReduceMean", layer.x, [axis]))
	variance = op.reduce("ReduceMean", op("Mul", centred, centred), [axis])
	y = op("Div", centred, op("Sqrt", op("Add", variance, op.number(layer.epsilon))))
	for operator, array in (("Mul", layer.scale), ("Add", layer.bias)):
		y = y if array is None else op(operator, y, op.number(array.reshape(shape)))
	return y
