"""Cuts a torch.fx graph into pieces. Each is a run of neighbouring nodes, so that all effects keep their order."""

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import fx, nn

from ..torch_compat.pytree import tree_leaves


def partition(
	module: fx.GraphModule, kept: Collection[fx.Node], make_piece: Callable[[fx.GraphModule], nn.Module]
) -> Callable[..., Any]:
	"""Returns a function that computes `module`: the nodes in `kept` in PyTorch, and those between them in pieces."""
	kept = _with_their_tuples(kept)
	graph = fx.Graph()
	copies: dict[fx.Node, fx.Node] = {}
	held = {}
	nodes = list(module.graph.nodes)  # whose own iterator starts again once it has ended
	for is_kept, run in itertools.groupby(nodes, lambda n: n in kept or not n.op.startswith("call")):
		if is_kept:
			for node in run:
				copies[node] = graph.node_copy(node, copies.__getitem__)
				if node.op in ("get_attr", "call_module"):
					held[node.target] = operator.attrgetter(node.target)(module)
			continue
		piece, inputs, outputs = _cut_out(list(run))
		held[name := f"piece_{len(held)}"] = make_piece(piece)
		call = graph.call_module(name, tuple(copies[node] for node in inputs))
		for place, node in enumerate(outputs):
			copies[node] = graph.call_function(operator.getitem, (call, place))
	return fx.GraphModule(held, graph).forward


def _cut_out(nodes: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
	"""Returns a module of `nodes`, the nodes that it reads, and those of its own that others read."""
	inside = set(nodes)
	inputs = list(dict.fromkeys(other for node in nodes for other in node.all_input_nodes if other not in inside))
	outputs = [node for node in nodes if not inside.issuperset(node.users)]
	graph = fx.Graph()
	copies = {node: graph.placeholder(node.name) for node in inputs}
	for node, placeholder in copies.items():
		placeholder.meta = dict(node.meta)
	for node in nodes:
		copies[node] = graph.node_copy(node, copies.__getitem__)
	graph.output(tuple(copies[node] for node in outputs))
	return fx.GraphModule({}, graph), inputs, outputs


def is_item(node: fx.Node) -> bool:
	"""Returns whether a node takes a tensor out of the tuple that an operator has returned."""
	if node.target is not operator.getitem or not isinstance(whole := node.args[0], fx.Node):
		return False
	value = whole.meta.get("example_value")
	return isinstance(value, tuple | list) and any(hasattr(leaf, "shape") for leaf in tree_leaves(value))


def _with_their_tuples(kept: Collection[fx.Node]) -> set[fx.Node]:
	"""A tuple and its items stay together, so that only tensors and numbers pass between pieces."""
	wholes = {*kept, *(node.all_input_nodes[0] for node in kept if is_item(node))}
	return wholes | {user for node in wholes for user in node.users if is_item(user)}
