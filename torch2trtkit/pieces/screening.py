"""Reads from a graph of Dynamo's what no piece may hold, before anything runs."""

import operator
import re
from typing import Any

import torch
from torch import fx

from ..operators import extend
from ..torch_compat.operators import namespace_of, single_overload
from ..torch_compat.pytree import tree_leaves
from ..torch_compat.tracing import is_plain_fake
from .log import stays

SIZES = "torch2trtkit.sizes"
"""In a node's `meta`: the formula of each symbolic size of its tensor, by axis, or under None that of its number."""
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_READS_SIZES = re.compile(r"size|numel|nelement|dim|getattr|len|sym_size.*")
_BEYOND_VALUES = re.compile(r"as_strided.*|requires_grad_|register_hook|record_stream|pin_memory")
_LIBRARIES = re.compile(r"_operator|builtins|math|einops.*|torch(?!\.(_dynamo|_functorch|cuda|distributed)).*")
_PRODUCTS = re.compile(r"conv|linear|matmul|mm\b|attention|einsum|tensordot")
_FEWEST_NODES = 8
"""Of a piece with no matrix product or convolution. The call of an engine costs as much as a few kernels."""


def name_of(node: fx.Node) -> str:
	"""Returns the name of the function or method that a node calls."""
	return getattr(node.target, "__name__", str(node.target))


def screen(graph: fx.Graph) -> set[fx.Node]:
	"""Returns the nodes that must stay in PyTorch, and notes the symbolic sizes of all under `SIZES`."""
	values = {node: node.meta.get("example_value") for node in graph.nodes}
	devices = [leaf.device for leaf in tree_leaves(list(values.values())) if torch.is_tensor(leaf) and leaf.is_cuda]
	device = devices[0] if devices else torch.device("cpu")

	def is_plain(value: Any) -> bool:
		leaves = tree_leaves(list(value) if isinstance(value, torch.Size) else value)
		return all(isinstance(leaf, _NUMBERS) or (is_plain_fake(leaf) and leaf.device == device) for leaf in leaves)

	def may_go(node: fx.Node) -> bool:
		inputs = [values[other] for other in node.all_input_nodes]
		if not (_is_pure(node) and is_plain(inputs)):
			return False
		if node.target is operator.setitem:
			return True
		reads_values = _has_tensor(inputs) and not (_has_tensor(values[node]) or _READS_SIZES.fullmatch(name_of(node)))
		return is_plain(values[node]) and not reads_values

	for node, value in values.items():
		sizes = enumerate(value.shape) if is_plain_fake(value) else [(None, value)]
		formulas = {axis: str(size) for axis, size in sizes if isinstance(size, torch.SymInt)}
		node.meta[SIZES] = {axis: formula for axis, formula in formulas.items() if not formula.isdigit()}
	return {node for node in graph.nodes if not may_go(node)}


def _has_tensor(value: Any) -> bool:
	return any(map(torch.is_tensor, tree_leaves(value)))


def _is_pure(node: fx.Node) -> bool:
	"""Whether a call only computes on its arguments. An export repeats it, on copies that are laid out anew."""
	if _BEYOND_VALUES.fullmatch(name_of(node)) or node.kwargs.get("requires_grad"):
		return False
	if node.op != "call_function":
		return node.op == "call_method"
	if (namespace := namespace_of(node.target)) is None:
		return bool(_LIBRARIES.fullmatch(getattr(node.target, "__module__", None) or "torch"))
	if namespace in ("aten", "torchvision", "torch2trtkit") or single_overload(node.target) in extend.rules():
		return True
	stays([node], f"{node.target} is a custom operator. register_translation lets an engine hold it.")
	return False


def is_too_small(graph: fx.Graph) -> bool:
	"""Returns whether a piece does too little to be worth an engine."""
	names = [name_of(node) for node in graph.nodes if node.op.startswith("call")]
	return len(names) < _FEWEST_NODES and not any(map(_PRODUCTS.search, names))
