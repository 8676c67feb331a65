"""Watches the decisions of a graph, so that its checks and its search can judge them by their scores."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..artifact.vectors import Arrays, Case
from ..graph import edit
from ..graph.decisions import Decision, Tail, find_tails
from ..simulate.margins import measure_margins


class Decisions:
	"""Gives test cases their margins from a run of the float32 graph, and remembers the scores of that run."""

	def __init__(self, model: ir.Model, *, keeps_scores: bool) -> None:
		self._model = model
		self._keeps_scores = keeps_scores
		self._graded: dict[str, Decision] = {}
		self._scores: list[Arrays] = []
		self.tails: list[Tail] = []

	@contextmanager
	def watching(self, outputs: Collection[str], cases: Sequence[Case]) -> Iterator[Callable[[Arrays], None]]:
		"""Adds to the graph, for the block, the outputs that the margins of `outputs` are made from.

		Yields a function to call with the graph's outputs for each of the cases, in their order.
		"""
		graph = self._model.graph
		self.tails = find_tails(graph, outputs)
		self._graded = _graded(self.tails) if self._keeps_scores else {}
		given = dict.fromkeys(value for tail in self.tails for value in tail.given)
		constants = {value: array for value in given if (array := edit.constant(value)) is not None}
		shown = {f"torch2trtkit.given{n}": value for n, value in enumerate(given) if value not in constants}
		nodes = [_show(graph, name, "Identity", value, {}) for name, value in shown.items()]
		remaining = iter(cases)

		def observe(run: Arrays) -> None:
			self._observe(next(remaining), run, constants | {value: run[name] for name, value in shown.items()})

		try:
			yield observe
		finally:
			for _ in nodes:
				graph.outputs.pop()
			graph.remove(nodes, safe=True)

	def _observe(self, case: Case, run: Arrays, arrays: dict[ir.Value, np.ndarray]) -> None:
		opset = self._model.opset_imports[""]
		for tail in self.tails:
			if (output := run[name := str(tail.output.name)]).size:
				case.margins[name] = measure_margins(tail, arrays, output.shape, opset)
		scores = {name: arrays[decision.scores] for name, decision in self._graded.items()}
		self._scores.append(scores)
		self._graded = {name: one for name, one in self._graded.items() if _is_comparable(scores[name])}

	def with_scores(self, cases: Sequence[Case]) -> list[Case]:
		"""Returns the watched cases with the float32 graph's scores as further outputs of every runner.

		A search then sees an error grow, whether or not it flips anything on these inputs.
		"""
		scores = [{name: arrays[name] for name in self._graded} for arrays in self._scores]
		return [
			replace(case, outputs={runner: arrays | more for runner, arrays in case.outputs.items()})
			for case, more in zip(cases, scores, strict=True)
		]

	def show_scores(self, model: ir.Model) -> None:
		"""Adds those outputs to a copy of the graph in another precision."""
		nodes = {node.name: node for node in model.graph}
		for name, decision in self._graded.items():
			scores = edit.operand(nodes[decision.reader.name], decision.index)
			_show(model.graph, name, "Cast", scores, {"to": int(ir.DataType.FLOAT)})


def _graded(tails: Sequence[Tail]) -> dict[str, Decision]:
	"""Names each tensor of scores after the first output that follows from it."""
	found: dict[ir.Value, tuple[str, Decision]] = {}
	for tail in tails:
		for number, decision in enumerate(tail.graded, 1):
			name = f"the scores of {tail.output.name}" + (f" ({number})" if len(tail.graded) > 1 else "")
			found.setdefault(decision.scores, (name, decision))
	return dict(found.values())


def _is_comparable(scores: np.ndarray) -> bool:
	"""A NaN matches nothing, and the mask of attention may be given another value."""
	least = scores.min(initial=0)
	return not np.isnan(least) and least != edit.MASKED


def _show(graph: ir.Graph, name: str, op_type: str, value: ir.Value, attributes: dict[str, int]) -> ir.Node:
	"""Adds a node that reads `value`, and makes its result an output."""
	dtype = ir.DataType(attributes["to"]) if attributes else value.dtype
	node = ir.node(op_type, [value], attributes, outputs=[ir.val(name, dtype)], name=name)
	graph.append(node)
	graph.outputs.append(node.outputs[0])
	return node
