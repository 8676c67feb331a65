"""Extremes that pass a NaN on, as PyTorch's do, where the model goes on to test for one. ONNX leaves that open."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from .arithmetic import as_tensors
from .basics import as_floats
from .rules import RULES, Context, aten, rewrite

_TESTS = ("fmax", "fmin", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "nan")
_LAYERS = ("conv", "linear")
"""How the names of such operators start."""


def _name(node: Node) -> str:
	return getattr(node.target, "__name__", "")


def _is_test(node: Node) -> bool:
	if _name(node).startswith(("eq.", "ne.")):
		return node.args[1] is node.args[0] or node.args[1] in (math.inf, -math.inf)
	return _name(node).startswith(_TESTS)


def before_tests(program: ExportedProgram) -> set[str | None]:
	"""Returns the stack traces of the operators whose results reach a test for NaN or inf.

	A layer of weights ends the search.
	"""
	reaching: set[Node] = set()
	for node in reversed(program.graph.nodes):
		if _is_test(node) or (node in reaching and not _name(node).startswith(_LAYERS)):
			reaching.update(node.all_input_nodes)
	return {node.meta.get("stack_trace") for node in reaching if node.op == "call_function"}


def masked_pools(program: ExportedProgram) -> set[str | None]:
	"""Returns the stack traces of the max pools that read a -inf which the model wrote, with no weights between.

	ONNX Runtime's MaxPool gives the lowest finite float for a window that holds nothing else.
	"""
	masked: set[Node] = set()
	for node in program.graph.nodes:
		writes = any(isinstance(arg, float) and arg == -math.inf for arg in (*node.args, *node.kwargs.values()))
		if writes or not (masked.isdisjoint(node.all_input_nodes) or _name(node).startswith((*_LAYERS, "softmax"))):
			masked.add(node)
	return {node.meta.get("stack_trace") for node in masked if _name(node).startswith("max_pool")}


def _nan_if_any(result: Tensor, x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
	"""`result`, which reduces `x` over `axes`, with NaN where one went into it."""
	return result + torch.where(x == x, 0, x).sum(list(axes), keepdim)


def _extreme(op: Any, context: Context, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor | None:
	"""`amax` or `amin`. torch's translation also needs the axes to be listed, and takes no booleans."""
	if not x.ndim:
		return x
	if x.dtype == torch.bool:
		return op(x.int(), dim, keepdim) > 0
	if dim and not context.keeps_nan(x):
		return None
	axes = list(dim or range(x.ndim))
	result = context.unchanged(op, x, axes, keepdim)
	return _nan_if_any(result, x, axes, keepdim) if context.keeps_nan(x) else result


def _of_all(op: Any, context: Context, x: Tensor) -> Tensor | None:
	return op(x) if context.keeps_nan(x) else None


def _elementwise(op: Any, context: Context, *args: Any, **options: Any) -> Tensor | None:
	x, *bounds = args
	kinds = set(map(type, bounds))
	if kinds == {float, int}:  # torch's exporter would make a tensor of only one of them
		return op(as_floats(x), *map(float, bounds))
	if op is aten.clamp.default and kinds & {torch.SymInt, torch.SymFloat}:
		for extreme, bound in zip((torch.maximum, torch.minimum), bounds):
			x = x if bound is None else extreme(*as_tensors(x, bound))
		return x
	operands = [x for x in (*args, *options.values()) if isinstance(x, Tensor) and context.keeps_nan(x)]
	if not operands:
		return None
	return reduce(lambda y, x: torch.where(x == x, y, x), operands, context.unchanged(op, *args, **options))


@rewrite(aten.sign.default)
def sign(context: Context, x: Tensor) -> Tensor | None:
	"""Writes `sign` as comparisons where a NaN may arrive, as PyTorch gives NaN the sign 0."""
	return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if context.keeps_nan(x) else None


for _along, _whole in ((aten.amax.default, aten.max.default), (aten.amin.default, aten.min.default)):
	RULES[_along] = partial(_extreme, _along)
	RULES[_whole] = partial(_of_all, _along)
for _elementary in ("clamp", "clamp_max", "clamp_min", "hardtanh", "maximum", "minimum", "relu", "relu6"):
	_packet = getattr(aten, _elementary)
	for _overload in {"default", "Tensor"}.intersection(_packet.overloads()):
		RULES[getattr(_packet, _overload)] = partial(_elementwise, getattr(_packet, _overload))
