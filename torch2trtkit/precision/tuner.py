"""Takes nodes out of a reduced precision until the result is close enough."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from .keep import HEAVY
from .search import fewest, rank
from .trial import Trial
from .writer import Scheme, Writer

_AIM = 0.8
"""A search aims at this share of the tolerance, since an engine rounds in other places than the CPU."""
_EXPLAINED = 3
"""An engine's error of up to this many times the CPU's is taken for the same kind of rounding."""
_COMPOUND = ("Reduce", "Softmax", "LogSoftmax", "Softplus", "Global", "AveragePool", "Lp", "Normalization")
"""Parts of the names of operators with sums or exponentials inside, which only a GPU may hold in half."""


class Tuner:
    def __init__(self, writer: Writer, trial: Trial, scheme: Scheme, tolerance: float) -> None:
        """`tolerance` is infinite where a metric decides."""
        self._graph, self._trial, self._tolerance = writer.graph.graph, trial, tolerance
        self.scheme = scheme
        self.held: dict[str, str] = {}
        """The nodes put back in float32, each with the reason."""
        self.fell_back: dict[str, str] = {}
        """The layers that are no longer quantized."""

    def fit(self) -> None:
        if not self._trial.passes(self.scheme, self._tolerance):
            self._repair(self._tolerance * _AIM)

    def tighten(self, engine_error: float, tolerance: float, *, last: bool) -> bool:
        """After an engine missed `tolerance` or the metric, and the CPU did not. Returns whether anything changed."""
        before, error = self.scheme, self._trial.outcome(self.scheme).error
        if engine_error <= _EXPLAINED * error:
            self._repair(error * _AIM * min(tolerance / engine_error if engine_error else 1, _AIM))
        if self.scheme == before or last:
            light = [node for node in self._graph if node.name in self.scheme.narrow and node.op_type not in HEAVY]
            compound = [node for node in light if any(part in node.op_type for part in _COMPOUND)]
            # Quantized layers would lose their fusion with the nodes between them.
            suspects = compound if (compound and not last) or self.scheme.quantized else light
            reason = "the engine missed the tolerance where the CPU did not"
            self._hold(dict.fromkeys((str(node.name) for node in suspects), reason))
        if self.scheme != before:
            self.fit()
        return self.scheme != before

    def _repair(self, goal: float) -> None:
        self._hold(self._shed(replace(self.scheme, quantized=frozenset()), "narrow", goal))
        dropped = self._shed(self.scheme, "quantized", goal)
        self.fell_back |= dropped
        self.scheme = replace(self.scheme, quantized=self.scheme.quantized.difference(dropped))

    def _hold(self, nodes: dict[str, str]) -> None:
        self.held |= nodes
        self.scheme = Scheme(self.scheme.narrow.difference(nodes), self.scheme.quantized.difference(nodes))

    def _shed(self, scheme: Scheme, field: str, goal: float) -> dict[str, str]:
        """The fewest nodes to take out of one of the scheme's sets, worst first, each with the reason."""
        trial, parts = self._trial, [str(node.name) for node in self._graph if node.name in getattr(scheme, field)]

        def only(nodes: Iterable[str]) -> Scheme:
            return replace(scheme, **{field: frozenset(nodes)})

        if not parts or trial.passes(scheme, goal):
            return {}
        if not trial.passes(only(()), goal):  # the model's own rounding leaves no room to aim lower
            if goal < self._tolerance:
                return self._shed(scheme, field, self._tolerance)
            return dict.fromkeys(parts, "nothing passes")
        case, share = trial.probe(scheme)
        floor = trial.error(only(()), case)
        aim = goal * share if goal < math.inf else 0
        errors = rank(parts, lambda nodes: trial.error(only(nodes), case), floor if floor < math.inf else 0, aim)
        dropped = fewest(list(errors), lambda nodes: trial.passes(only(set(parts).difference(nodes)), goal))
        return {name: _reason(errors[name], case.name) for name in dropped}


def _reason(error: float, case: str) -> str:
    effect = f"adds an error of {error:.2g}" if error < math.inf else "gives NaN, an infinity or other integers"
    return f"its rounding {effect} on {case}"
