"""Follows values through a graph."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

import onnx_ir as ir

from .edit import subgraphs

_Item = TypeVar("_Item")


def closure(start: Iterable[_Item], step: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
	"""Returns `start`, and all that repeated steps lead to from there."""
	found = set(start)
	pending = list(found)
	while pending:
		pending += (new := set(step(pending.pop())) - found)
		found |= new
	return found


def reads(node: ir.Node) -> list[ir.Value]:
	"""Returns the values that a node reads, with those that the bodies of an If or a Loop take from outside."""
	inner = [value for body in subgraphs(node) for one in body.all_nodes() for value in one.inputs]
	return [value for value in (*node.inputs, *inner) if value is not None and value.graph is node.graph]


def downstream(graph: ir.Graph, start: Iterable[ir.Value], stops: Collection[str] = ("Shape", "Size")) -> set[ir.Value]:
	"""Returns `start`, and the values that depend on it by way of no operator in `stops`."""
	found = set(start)
	for node in graph:
		if node.op_type not in stops and not found.isdisjoint(reads(node)):
			found.update(node.outputs)
	return found
