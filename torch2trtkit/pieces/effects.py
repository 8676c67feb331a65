"""Finds what a piece does that an engine would not: an engine writes to no input, and returns only new tensors."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx

from ..inputs.random_state import random_state
from ..torch_compat.eager import write_count
from ..torch_compat.pytree import tree_leaves, tree_map_only
from .graphs import is_item


class Effects(fx.Interpreter):
	"""Runs a piece once on copies of `args`, and notes what each node writes to and shares memory with."""

	def __init__(self, module: fx.GraphModule, args: Sequence[Any], layout: torch.memory_format) -> None:
		super().__init__(module)
		self.extra_traceback = False
		self._makers: WeakKeyDictionary[torch.UntypedStorage, fx.Node] = WeakKeyDictionary()
		self.writes: dict[fx.Node, set[fx.Node]] = {}
		"""For each node that writes, the nodes that made that memory."""
		self.relaid: set[fx.Node] = set()
		"""The nodes that change a tensor's shape or strides in place."""
		self.views: set[fx.Node] = set()
		"""The nodes that only make a view, or work on sizes."""
		self.returns: dict[fx.Node, fx.Node] = {}
		"""For each node that writes in place, the argument that it returns."""
		with random_state():
			results = self.run(*tree_map_only(Tensor, lambda t: t.detach().clone(memory_format=layout), args))
		self.orders = [t.dim_order() if torch.is_tensor(t) and not t.is_contiguous() else None for t in results]
		"""The order of each result's axes in memory, or None for the usual one."""

	def run_node(self, node: fx.Node) -> Any:
		"""Runs one node, and notes its effects."""
		read = {other: value for other in node.all_input_nodes if torch.is_tensor(value := self.env[other])}
		before = {other: (write_count(t), t.shape, t.stride()) for other, t in read.items()}
		# Batch normalisation writes its statistics without counting that.
		saved = {other: t.clone() for other, t in read.items() if self._maker(t).op == "placeholder"}
		result = super().run_node(node)
		for other, tensor in read.items():
			count, *layout = before[other]
			if layout != [tensor.shape, tensor.stride()]:
				self.relaid.add(node)
			elif count != write_count(tensor) or not (other not in saved or _equal(saved[other], tensor)):
				self.writes.setdefault(node, set()).add(self._maker(tensor))
				if result is tensor:
					self.returns[node] = other
		tensors = filter(torch.is_tensor, tree_leaves(result))
		makers = [self._makers.setdefault(tensor.untyped_storage(), node) for tensor in tensors]
		if node not in makers and node not in self.writes and (not is_item(node) or node.args[0] in self.views):
			self.views.add(node)
		return result

	def _maker(self, tensor: Tensor) -> fx.Node:
		return self._makers[tensor.untyped_storage()]

	def writers(self, contiguous: "Effects") -> set[fx.Node]:
		"""Returns the nodes whose writes an engine would lose. An export sees the effects on `contiguous` inputs."""
		return self.relaid | {
			node
			for node in self.writes | contiguous.writes
			if self.writes.get(node) != contiguous.writes.get(node)
			or any(maker.op == "placeholder" for maker in self.writes[node])
		}

	def with_views_last(self) -> tuple[fx.GraphModule, set[fx.Node]] | None:
		"""Returns a copy of the piece that ends by making the views among its results, and those last nodes.

		PyTorch runs them, so that the results share memory as they did. Returns None if no result is a view.
		"""
		results = [self._returned(node) for node in self.graph.output_node().all_input_nodes]
		if self.views.isdisjoint(results) and len(set(results)) == len(results):
			return None
		graph = fx.Graph()
		copies: dict[fx.Node, fx.Node] = {}
		graph.graph_copy(self.graph, copies)
		last = set()

		@cache
		def again(node: fx.Node) -> fx.Node:
			if node not in self.views:
				return copies[node]
			last.add(view := graph.node_copy(node, lambda other: again(self._returned(other))))
			return view

		graph.output(tuple(map(again, results)))
		for node, copy in reversed(copies.items()):
			if node in self.views and not copy.users:
				graph.erase_node(copy)
		return fx.GraphModule({}, graph), last

	def _returned(self, node: fx.Node) -> fx.Node:
		return self._returned(self.returns[node]) if node in self.returns else node


def _equal(first: Tensor, second: Tensor) -> bool:
	return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
