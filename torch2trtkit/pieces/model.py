"""Writes a piece as a model for the pipeline, with its weights inside and a line of source for each node."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from ..errors import ExportError

_FILE = "<piece>"


class PieceModel:
	"""A piece as an nn.Module that takes only the tensors at the places `fed` among `args`.

	The other tensors become its weights, and the numbers its constants. `sizes` has the numbers that it reads from a
	shape instead, each with the place of that tensor and the axis.
	"""

	def __init__(
		self, piece: fx.Graph, args: Sequence[Any], fed: Collection[int], sizes: Mapping[int, tuple[int, int]]
	) -> None:
		graph = fx.Graph()
		given = {place: graph.placeholder(f"input_{place}") for place in fed}
		copies: dict[fx.Node, Any] = {}
		weights = {}
		for place, (node, value) in enumerate(zip(piece.nodes, args)):
			if place in given:
				copies[node] = given[place]
			elif place in sizes:
				copies[node] = graph.call_method("size", (given[sizes[place][0]], sizes[place][1]))
			elif torch.is_tensor(value):
				weight = value.detach().clone(memory_format=torch.contiguous_format)
				weights[name := f"weight_{place}"] = nn.Parameter(weight, requires_grad=False)
				copies[node] = graph.get_attr(name)
			else:
				copies[node] = value
		graph.output(graph.graph_copy(piece, copies))
		code = graph.python_code("self")
		exec(compile(code.src, _FILE, "exec"), code.globals)
		self.module = type("Piece", (nn.Module,), {"forward": code.globals["forward"]})().eval()
		for name, weight in weights.items():
			self.module.register_parameter(name, weight)
		lines = dict(zip(reversed(graph.nodes), range(code.src.rstrip().count("\n") + 1, 0, -1)))
		self._nodes = {lines[copies[node]]: node for node in piece.nodes if node.op.startswith("call")}

	def blamed(self, error: ExportError) -> dict[fx.Node, str]:
		"""Returns the nodes of the piece that a refusal names, each with the cause."""
		parts = error.parts or [error]
		named = ((int(line), part) for part in parts for line in re.findall(rf"{_FILE}:(\d+)", str(part)))
		return {self._nodes[line]: part.cause for line, part in named if line in self._nodes}
