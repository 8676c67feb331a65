"""Narrows a fault down to one node of a graph, by trying the graph up to that node."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..graph.flow import reads
from ..passes.quantized import DEQUANTIZE, QUANTIZE
from ..provenance import source
from ..simulate import pieces


class Bisection:
	"""A binary search for the first faulty node among those that lead from the graph's inputs to `ends`."""

	def __init__(self, model: ir.Model, ends: Sequence[ir.Value]) -> None:
		self._model = model
		self._ends = ends
		self.nodes = pieces.ancestors(model.graph, ends)
		self.good = 0
		self.bad = len(self.nodes)
		"""The first `good` nodes are known to be free of the fault, and the first `bad` to have it."""

	def crossing(self, cut: int) -> list[ir.Value]:
		"""Returns the values of the first `cut` nodes that a later node reads, or that are among the ends."""
		wanted = {*self._ends, *(value for node in self.nodes[cut:] for value in reads(node))}
		return [value for node in self.nodes[:cut] for value in node.outputs if value in wanted]

	def can_cut(self, cut: int) -> bool:
		"""Returns whether the first `cut` nodes can be run as a graph of their own.

		A quantized value can be no output, and a layer is quantized only together with its pair.
		"""
		return self.nodes[cut - 1].op_type not in (QUANTIZE, DEQUANTIZE) and all(
			value.dtype != ir.DataType.INT8 for value in self.crossing(cut)
		)

	def narrow(self, is_faulty: Callable[[ir.Model], bool | None], tries: int) -> str:
		"""Bisects for at most `tries` steps, and returns the words that name the node or the nodes left.

		`is_faulty` gets the graph up to a cut. It returns None if that tells nothing.
		"""
		cuts = [cut for cut in range(1, self.bad) if self.can_cut(cut)]
		made = 0
		while made < tries and (left := [cut for cut in cuts if self.good < cut < self.bad]):
			cut = left[len(left) // 2]
			made = made + 1
			if (faulty := is_faulty(pieces.piece(self._model, self.crossing(cut)))) is None:
				cuts.remove(cut)
			elif faulty:
				self.bad = cut
			else:
				self.good = cut
		suspects = self.nodes[self.good : self.bad]
		first, last = (f"{n.op_type} node {n.name}: {source.of_node(n)}" for n in (suspects[0], suspects[-1]))
		return f"at\n  {first}" if len(suspects) == 1 else f"in {len(suspects)} nodes\n  from {first}\n  to {last}"
