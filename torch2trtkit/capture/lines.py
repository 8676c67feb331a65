"""Notes the model line behind each graph node while torch.export traces, and watches the model's calls of torch.

Left to itself torch keeps only frames called `forward` for a node.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..provenance import source
from ..provenance.handlers import Caught, traced_by
from ..torch_compat.symbols import traced_value
from ..torch_compat.tracing import node_of, traced_nodes
from .sizes.guard_log import VIEW_OR_COPY, GuardLog


class NodeLines(TorchFunctionMode):
	"""A mode that gives each new node its model line, and tells the guard log which operator runs.

	It sees each of the model's calls before any other mode does.
	"""

	def __init__(self, guards: GuardLog, caught: Caught) -> None:
		super().__init__()
		self._guards = guards
		self._caught = caught
		self._made_contiguous: list[torch.Tensor] = []

	def __exit__(self, *error: Any) -> None:
		super().__exit__(*error)
		self._guards.guard_copies(only_written=True)

	def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		kwargs = kwargs or {}
		if torch.compiler.is_dynamo_compiling():  # inside torch.cond and the like
			return func(*args, **kwargs)
		name = getattr(func, "__name__", "").partition(".")[0]  # an operator's name ends in its overload
		with traced_by(None):  # `Caught` would slow torch down
			self._caught.note_call(name, args)
			nodes = traced_nodes()
			before = len(nodes)
			if name == "squeeze" and args:
				args = (_with_fixed_ones(*args, **kwargs), *args[1:])
			if name in ("as_strided", "stride"):
				self._guards.guard_copies()
			if name == "stride" and any(args[0] is tensor for tensor in self._made_contiguous):
				func = _strides_from_sizes
			first = args[0] if args else kwargs.get("input")
			try:
				with self._guards.in_operator(name, first):
					result = func(*args, **kwargs)
			except Exception:  # if the model goes on, the graph must not keep the call
				for node in list(nodes)[before:]:
					if not node.users and node.op == "call_function" and "val" not in node.meta:
						node.graph.erase_node(node)
				raise
			if name in VIEW_OR_COPY:
				self._guards.note_view_or_copy(first, result)
			if name == "contiguous":
				self._made_contiguous.append(result)
			if len(nodes) > before and (frames := source.model_stack()):
				for _, node in zip(range(len(nodes) - before), reversed(nodes)):
					node.meta["stack_trace"] = source.format_trace(frames)
		return result


def squeezed_axes(input: torch.Tensor, dim: Any = None, axis: Any = None) -> list[tuple[int, Any]]:
	"""Returns the dynamic axes that a call of `squeeze` drops if they are 1, each with its size."""
	dim = axis if dim is None else dim
	axes = range(input.ndim) if dim is None or not input.ndim else [dim] if isinstance(dim, int) else dim
	return [(index, input.shape[index]) for index in axes if isinstance(input.shape[index], torch.SymInt)]


def _with_fixed_ones(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
	"""Makes a constant of each size to squeeze that is 1 in this trace, under a guard. torch would keep that axis."""
	for axis, size in squeezed_axes(tensor, *args, **kwargs):
		if traced_value(size) == 1 and size == 1:
			tensor = tensor.select(axis, 0).unsqueeze(axis)
	return tensor


def _strides_from_sizes(tensor: torch.Tensor, dim: int | None = None) -> Any:
	"""Returns `tensor.stride(dim)` as products of sizes where those agree, since an ONNX graph has no strides."""
	products = (math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim))
	pairs = list(zip(products, tensor.stride()))
	is_plain = all(len({n if isinstance(n, int) else traced_value(n) for n in pair}) == 1 for pair in pairs)
	strides = tuple(product if is_plain else own for product, own in pairs)
	return strides if dim is None else strides[dim]


def line_behind(tensor: torch.Tensor) -> str | None:
	"""Returns the model line that made a tensor in the running trace, if that is known."""
	node = node_of(tensor)
	return None if node is None else source.of_meta(node.meta)
