"""Takes nodes out of a reduced precision until the result is close enough."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..graph.edit import HEAVY
from ..spec.precisions import INT8
from .borders import slower_than_fp16
from .search import fewest, rank
from .trial import Trial
from .writer import Scheme, Writer

_GOAL_SHARE = 0.8
"""A search aims at this share of the tolerance, since an engine rounds in other places than the CPU."""
_GOAL_SHARE_8_BITS = 0.9
"""Those an engine rounds where the graph says, so its error is within a few percent of the CPU's."""
_QUICK_SEARCHES = 3
_STANDS_OUT = 3
_MATTERS = 6
"""A layer has its input equalized if its error is that many times the median, and within that factor of the worst."""
_EXPLAINED = 3
"""An engine's error of up to this many times the CPU's is taken for the same kind of rounding."""
_COMPOUND = ("Reduce", "Softmax", "LogSoftmax", "Softplus", "Global", "AveragePool", "Lp", "Normalization")
"""Parts of the names of operators with sums or exponentials inside, which only a GPU may hold in half."""
_SLOWER_THAN_FP16 = "a layer after it fell back, so it would write floats, which is slower than fp16"


class Tuner:
	"""Changes `scheme` until it meets the tolerance, and records why each node left its precision."""

	def __init__(self, writer: Writer, trial: Trial, scheme: Scheme, tolerance: float) -> None:
		"""`tolerance` is infinite where a metric decides."""
		self._writer = writer
		self._graph = writer.graph.graph
		self._trial = trial
		self._tolerance = tolerance
		self._may_shift = writer.precision is INT8 and any(node.op_type == "Relu" for node in self._graph)
		self.scheme = scheme
		self.held: dict[str, str] = {}
		"""The nodes put back in float32, each with the reason."""
		self.fell_back: dict[str, str] = {}
		"""The layers that are no longer quantized."""

	def fit(self) -> None:
		"""Tightens the scheme if it misses the tolerance or the metric on the CPU."""
		if not self._trial.passes(self.scheme, self._tolerance):
			self._repair(self._tolerance * _GOAL_SHARE)

	def tighten(self, engine_error: float, tolerance: float, *, last: bool) -> bool:
		"""Tightens the scheme after an engine missed `tolerance` or the metric, and the CPU did not.

		Returns whether anything changed.
		"""
		before = self.scheme
		error = self._trial.outcome(self.scheme).error
		if engine_error <= _EXPLAINED * error:
			self._repair(error * _GOAL_SHARE * min(tolerance / engine_error if engine_error else 1, _GOAL_SHARE))
		if self.scheme.shifted and (self.scheme == before or last):  # it counts on how the engine saturates
			self.scheme = replace(self.scheme, shifted=False)
			self._may_shift = False
		if self.scheme == before or last:
			light = [node for node in self._graph if node.name in self.scheme.narrow and node.op_type not in HEAVY]
			compound = [node for node in light if any(part in node.op_type for part in _COMPOUND)]
			# Quantized layers would lose their fusion with the nodes between them.
			suspects = compound if (compound and not last) or self.scheme.quantized else light
			reason = "the engine missed the tolerance where the CPU did not"
			self._keep_fp32(dict.fromkeys((str(node.name) for node in suspects), reason))
		if self.scheme != before:
			self.fit()
		return self.scheme != before

	def _repair(self, goal: float) -> None:
		self._keep_fp32(self._nodes_to_drop(replace(self.scheme, quantized=frozenset()), "narrow", goal))
		goal *= _GOAL_SHARE_8_BITS / _GOAL_SHARE
		self._shift(goal)
		self._equalize(goal)
		dropped = self._nodes_to_drop(self.scheme, "quantized", goal)
		self.fell_back |= dropped
		self.scheme = replace(self.scheme, quantized=self.scheme.quantized.difference(dropped))

	def _shift(self, goal: float) -> None:
		"""This and equalizing keep every layer in int8, so they come before any falls back."""
		if self._may_shift and self.scheme.quantized and not self._trial.passes(self.scheme, goal):
			self._take_if_better(replace(self.scheme, shifted=True))

	def _take_if_better(self, scheme: Scheme) -> None:
		if self._trial.outcome(scheme).error < self._trial.outcome(self.scheme).error:
			self.scheme = scheme

	def _equalize(self, goal: float) -> None:
		trial = self._trial
		before = self.scheme
		if before.equalized or not self._writer.can_equalize(before.quantized) or trial.passes(before, goal):
			return
		errors, _ = self._rank(before, "quantized", goal)
		most = max(errors.values())
		least = min(max(_STANDS_OUT * statistics.median(errors.values()), most / _MATTERS), most)
		worst = [name for name, error in errors.items() if error >= least]
		self._take_if_better(replace(before, equalized=self._writer.can_equalize(worst)))

	def _keep_fp32(self, nodes: dict[str, str]) -> None:
		self.held |= nodes
		self.scheme = replace(
			self.scheme, narrow=self.scheme.narrow.difference(nodes), quantized=self.scheme.quantized.difference(nodes)
		)

	def _nodes_to_drop(self, scheme: Scheme, field: str, goal: float) -> dict[str, str]:
		"""The fewest nodes to take out of one of the scheme's sets, worst first, each with the reason."""
		trial = self._trial
		parts = getattr(scheme, field)

		def only(nodes: Iterable[str]) -> Scheme:
			return _with(scheme, field, nodes)

		if not parts or trial.passes(scheme, goal):
			return {}
		if not trial.passes(only(()), goal):  # the model's own rounding leaves no room to aim lower
			if goal < self._tolerance:
				return self._nodes_to_drop(scheme, field, self._tolerance)
			return {str(node.name): "nothing passes" for node in self._graph if node.name in parts}
		errors, case = self._rank(scheme, field, goal)
		order = list(errors)
		if field == "quantized":  # first those that lose the most error for the least speed
			costs = self._writer.estimated_cost(parts)
			order.sort(key=lambda name: -(errors[name] ** 2) / costs[name])

		def followers(nodes: Iterable[str]) -> frozenset[str]:
			if field != "quantized":
				return frozenset()
			return slower_than_fp16(self._graph, parts, parts.difference(nodes))

		dropped = self._fewest(order, lambda nodes: only(parts.difference(nodes, followers(nodes))), goal)
		reasons = {name: _reason(errors[name], case) for name in errors if name in dropped}
		more = followers(dropped)
		return reasons | {name: _SLOWER_THAN_FP16 for name in errors if name in more}

	def _fewest(self, order: list[str], without: Callable[[Iterable[str]], Scheme], goal: float) -> list[str]:
		"""Searches on the hardest inputs and confirms on all. An input that then fails joins the next search."""
		trial = self._trial
		for _ in range(_QUICK_SEARCHES if goal < math.inf else 0):
			dropped = fewest(order, lambda nodes: trial.may_pass(without(nodes), goal))
			if trial.passes(without(dropped), goal):
				return dropped
			trial.screen_by(without(dropped))
		return fewest(order, lambda nodes: trial.passes(without(nodes), goal))

	def _rank(self, scheme: Scheme, field: str, goal: float) -> tuple[dict[str, float], str]:
		"""The error that each node of one of the scheme's sets adds, and the name of the case that shows it."""
		case, share = self._trial.probe(scheme)

		def error(nodes: Iterable[str]) -> float:
			alone = _with(scheme, field, nodes)
			if field == "quantized" and len(alone.quantized) < 2:  # the others' fp16 is slow to simulate
				alone = replace(alone, narrow=alone.quantized)
			return self._trial.error(replace(alone, equalized=self._writer.equalized(alone)), case)

		parts = [str(node.name) for node in self._graph if node.name in getattr(scheme, field)]
		floor = error(())
		aim = goal * share if goal < math.inf else 0
		return rank(parts, error, floor if floor < math.inf else 0, aim), case.name


def _with(scheme: Scheme, field: str, nodes: Iterable[str]) -> Scheme:
	chosen = frozenset(nodes)
	return replace(scheme, narrow=chosen) if field == "narrow" else replace(scheme, quantized=chosen)


def _reason(error: float, case: str) -> str:
	effect = f"adds an error of {error:.2g}" if error < math.inf else "gives NaN, an infinity or other integers"
	return f"its rounding {effect} on {case}"
