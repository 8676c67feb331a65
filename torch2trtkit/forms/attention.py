"""Writes self-attention with one projection or three, and with the fewest changes of layout."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.edit import Builder, argument, attribute, constant, operand
from .match import Linear, before, linear, made_by, peel, write_linear

_VIEWS = ("Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_SWAP = (1, 0, 2)
_ORDERS = ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
"""Of the query's, the key's and the value's axes, from [batch, token, head, width]."""


def project(node: ir.Node, op: Builder, *, joined: bool, scaled: str) -> ir.Value | None:
	"""Rewrites the attention that ends in the product `node`. `scaled` is "query", "scores" or "weights"."""
	softmax = made_by(operand(node), "Softmax")
	product = _scores(operand(softmax)) if softmax is not None else None
	shape = operand(product).shape if product is not None else None
	if product is None or shape is None or len(shape) != 4:
		return None
	heads = shape[1]
	width = shape[3]
	if not (isinstance(heads, int) and isinstance(width, int)):
		return None
	query, scale = peel(operand(product), "Mul")
	scale = np.ones((), np.float32) if scale is None else scale
	sources = zip((query, operand(product, 1), operand(node, 1)), _ORDERS)
	layers = [layer for value, order in sources if (layer := _projection(value, order, heads, width))]
	if len(layers) != 3 or len({layer.x for layer in layers}) != 1 or scale.ndim:
		return None
	if not joined and scaled == "query" and len({layer.node for layer in layers}) == 3:
		return None  # as it is written

	early = Builder(product, op.opset)
	if scaled == "weights":
		layers[0] = layers[0]._replace(weight=layers[0].weight * scale, bias=layers[0].bias * scale)
	if joined:
		weight, bias = (np.concatenate(arrays, -1) for arrays in zip(*((one.weight, one.bias) for one in layers)))
		whole = write_linear(early, layers[0]._replace(weight=weight, bias=bias))
		flat = list(
			early.node("Split", [whole], {"axis": 2} | ({"num_outputs": 3} if op.opset > 17 else {}), 3).outputs
		)
	else:
		flat = [write_linear(early, layer) for layer in layers]
	early.metadata = dict(product.metadata_props)
	sizes = early.constant([0, 0, heads, width])
	q, k, v = (early("Transpose", early("Reshape", x, sizes), perm=order) for x, order in zip(flat, _ORDERS))
	scores = early("MatMul", early("Mul", q, early.number(scale)) if scaled == "query" else q, k)
	scores = early("Mul", scores, early.number(scale)) if scaled == "scores" else scores
	product.outputs[0].replace_all_uses_with(scores)
	return op("MatMul", operand(node), v)


def _scores(value: ir.Value, depth: int = 3) -> ir.Node | None:
	"""Returns the product of two activations behind a scale and a mask."""
	if (node := made_by(value, "Add", "Div", "Mul")) is not None and depth:
		return _scores(operand(node), depth - 1)
	return None if value.is_graph_output() else made_by(value, "MatMul")


def _regroup(names: str, sizes: Mapping[str, Any], shape: Sequence[Any]) -> list[str] | None:
	"""Returns the named axes that each axis of a view holds. One axis may be of an unknown size, and gets the rest."""

	def fits(group: str, size: Any) -> bool:
		factors = [sizes[name] for name in group]
		if all(isinstance(factor, int) for factor in factors):
			return bool(math.prod(factors) == size)
		return factors == [size] and size != ir.SymbolicDim(None)

	if len(shape) < 2:
		return [names] if shape else None
	for count in range(len(names) + 1):
		rest = len(names) - count
		if fits(names[:count], shape[0]):
			return (others := _regroup(names[count:], sizes, shape[1:])) and [names[:count], *others]
		if fits(names[rest:], shape[-1]):
			return (others := _regroup(names[:rest], sizes, shape[:-1])) and [*others, names[rest:]]
	return None


def _part(node: ir.Node, result: ir.Value, parts: int) -> tuple[int, int]:
	"""Returns the axis that `node` cuts, and which of that many equal parts its `result` is, or else -1."""
	first, *rest = [constant(value) for value in node.inputs[1:]] or [None]
	axis = attribute(node, "axis", 0)
	if node.op_type == "Slice":
		if len(rest) < 2 or any(one is None or one.size != 1 for one in (first, *rest)) or rest[2:] not in ([], [1]):
			return 0, -1
		axis = np.asarray(rest[1]).item()
	whole = operand(node).shape
	if whole is None or result.shape is None or not isinstance(size := whole[axis], int) or size % parts:
		return 0, -1
	if node.op_type == "Split":
		is_even = len(node.outputs) == parts and all(one.shape == result.shape for one in node.outputs)
		return axis, node.outputs.index(result) if is_even else -1
	length = (1 if first is not None and not first.ndim else 0) if node.op_type == "Gather" else result.shape[axis]
	if first is None or length != size // parts or not -size <= first.item() < size:
		return 0, -1
	part, offset = divmod(first.item() % size, size // parts)
	return axis, -1 if offset else part


def _projection(value: ir.Value, order: tuple[int, ...], heads: int, width: int) -> Linear | None:
	"""Returns the columns of a linear layer that `value` holds as [batch, token, head, width] in that `order`.

	It follows each of those axes through the views between the two, so the answer holds at every size.
	"""
	steps = []
	while (node := made_by(value, *_VIEWS)) is not None:
		steps.append((node, value))
		value = operand(node)
	layer = linear(value)
	if layer is None or len(layer.bias) % (heads * width):
		return None
	x = before(layer.x, _SWAP) or layer.x
	if len(given := x.shape or ()) != 3:
		return None
	parts = len(layer.bias) // (heads * width)
	sizes = dict(zip("bthwp", (*given[:2], heads, width, parts)))

	def real(names: str) -> str:
		return "".join(name for name in names if sizes[name] != 1)

	axes = [*map(real, "bt" if x is layer.x else "tb"), real("phw")]
	part = 0
	for node, result in reversed(steps):
		if node.op_type == "Transpose":
			axes = [axes[index] for index in attribute(node, "perm", range(len(axes))[::-1])]
			continue
		if node.op_type in ("Gather", "Slice", "Split"):
			axis, part = _part(node, result, parts)
			if part < 0 or not axes[axis].startswith("p"):
				return None
			axes[axis] = axes[axis][1:]
		if not (axes := _regroup("".join(axes), sizes, tuple(result.shape or ())) or []):
			return None
	if axes != [real("bthw"[index]) for index in order]:
		return None
	columns = slice(part * heads * width, (part + 1) * heads * width)
	return Linear(x, layer.weight[:, columns], layer.bias[columns], layer.node)


def keep_batch_first(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes the last projection of `nn.MultiheadAttention` without its detour through [token, batch, channel]."""
	unfold = made_by(before(node.outputs[0], _SWAP), "Reshape")
	gemm = made_by(operand(unfold), "Gemm") if unfold is not None else None
	fold = made_by(operand(gemm), "Reshape") if gemm is not None else None
	mixed = before(operand(fold), (2, 0, 1, 3)) if fold is not None else None
	if gemm is None or mixed is None or len(sizes := tuple(mixed.shape or ())) != 4:
		return None
	weight, bias = (constant(argument(gemm, index)) for index in (1, 2))
	settings = [attribute(gemm, *pair) for pair in (("alpha", 1), ("beta", 1), ("transA", 0), ("transB", 0))]
	if weight is None or bias is None or settings != [1, 1, 0, 1] or bias.shape != weight.shape[:1]:
		return None
	batch, heads, tokens, width = sizes
	if not (isinstance(heads, int) and isinstance(width, int)) or heads * width != weight.shape[1]:
		return None
	if tuple(operand(node).shape or ()) != (tokens, batch, len(bias)):
		return None
	x = op("Reshape", op("Transpose", mixed, perm=_ORDERS[0]), [0, 0, weight.shape[1]])
	return write_linear(op, Linear(x, weight.T, bias, gemm))
