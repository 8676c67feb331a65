"""Tries schemes on the CPU, with the rounding of their types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..artifact.files import Files
from ..artifact.report import Check
from ..artifact.spill import require_memory
from ..artifact.vectors import ONNX_RUNTIME, Case
from ..compare.criteria import Criteria
from ..compare.outputs import output_spreads, require_match
from ..simulate.session import Session
from ..verify.onnx import open_onnx, run_onnx
from ..verify.parts import compare_all
from .baseline import Baseline
from .writer import Scheme, Writer


@dataclass(frozen=True)
class Outcome:
    """Holds the results of one scheme on every test case."""

    checks: list[Check]
    score: float | None
    """Of the user's metric."""

    @property
    def error(self) -> float:
        """Returns the largest error of the checks."""
        return worst_error(self.checks)


def worst_error(checks: Sequence[Check]) -> float:
    """Returns the largest error of `checks`. One that could not be measured counts as infinite."""
    return max((math.inf if check.error is None else check.error for check in checks), default=0)


class Trial:
    """Runs schemes on ONNX Runtime and compares them with the reference. It remembers each outcome."""

    def __init__(self, baseline: Baseline, writer: Writer, files: Files, criteria: Criteria) -> None:
        self._baseline = baseline
        self._writer = writer
        self._files = files
        self._criteria = criteria
        cases = baseline.decisions.with_scores(baseline.cases)
        self._cases = [replace(case, outputs={case.reference: case.expected}) for case in cases]
        self._pair = baseline.cases[0].reference, ONNX_RUNTIME
        self._spreads = output_spreads([case.cut() for case in cases], criteria)
        self._outcomes: dict[Scheme, Outcome] = {}
        self._hardest: Case | None = None

    def outcome(self, scheme: Scheme) -> Outcome:
        """Returns the results of the scheme on every case."""
        if scheme not in self._outcomes:
            self._finish(scheme, self._open(scheme))
        return self._outcomes[scheme]

    def passes(self, scheme: Scheme, goal: float) -> bool:
        """Returns whether the scheme's error is within `goal`, and the user's metric, if any, accepts it."""
        if scheme not in self._outcomes:
            session = self._open(scheme)
            first = [self._hardest] if self._hardest and goal < math.inf else []
            if first and goal < worst_error(self._run(session, first)):
                return False
            self._finish(scheme, session, done=first)
        outcome = self._outcomes[scheme]
        metric = self._baseline.settings.metric
        holds = metric is None or (outcome.score is not None and metric.accepts(outcome.score))
        return holds and outcome.error <= goal and outcome.error < math.inf

    def error(self, scheme: Scheme, case: Case) -> float:
        """Returns the scheme's error on one case."""
        return worst_error(self._run(self._open(scheme), [case]))

    def probe(self, scheme: Scheme) -> tuple[Case, float]:
        """Returns the smallest case that shows the scheme's error, and the part of that error which it shows.

        One item of a batch would be cheaper, but its errors are too noisy to rank by: MiniLM then loses nine products.
        """
        outcome = self.outcome(scheme)
        scorer = self._baseline.scorer
        cases = self._cases[scorer.real] if scorer and outcome.error < math.inf else self._cases
        errors = [worst_error([check for check in outcome.checks if check.case == str(case)]) for case in cases]
        worst = max(errors)
        self._hardest = cases[errors.index(worst)]
        case, error = min(
            ((case, error) for case, error in zip(cases, errors) if error >= worst / 2),
            key=lambda found: sum(array.size for array in found[0].inputs.values()),
        )
        return case, error / worst if 0 < worst < math.inf else 1

    def require(self, scheme: Scheme, tolerance: float) -> Outcome:
        """Returns the scheme's outcome under `tolerance`. Raises if a check fails."""
        outcome = self.outcome(scheme)
        if outcome.error <= tolerance and self.passes(scheme, tolerance):
            return replace(outcome, checks=[replace(check, tolerance=tolerance) for check in outcome.checks])
        criteria = replace(self._criteria, tolerance=tolerance)
        run_onnx(self._open(scheme), self._writer.graph, self._cases)
        checks = compare_all(self._cases, self._pair, tolerance, criteria, spreads=self._spreads)
        require_match(self._cases, checks, criteria)
        scorer = self._baseline.scorer
        return Outcome(
            checks, scorer.require(self._cases, ONNX_RUNTIME, criteria.precision, checks) if scorer else None
        )

    def _open(self, scheme: Scheme) -> Session:
        graph = self._writer.write(scheme)
        self._baseline.decisions.show_scores(graph)
        return open_onnx(graph, self._files, self._baseline.outputs, self._criteria.nms, rounded=True)

    def _run(self, session: Session, cases: Sequence[Case], done: Sequence[Case] = ()) -> list[Check]:
        for case in (case for case in cases if not any(case is other for other in done)):
            try:
                case.outputs[ONNX_RUNTIME] = case.run(session.run)
            except Exception as error:  # a NaN can become an index. `require` reports it if it lasts
                require_memory(error, f"running ONNX Runtime on {case}")
                return [Check(self._pair, str(case), "", 0, None)]
        return compare_all(cases, self._pair, 0, self._criteria, among=self._cases, spreads=self._spreads)

    def _finish(self, scheme: Scheme, session: Session, done: Sequence[Case] = ()) -> None:
        checks = self._run(session, self._cases, done)
        scorer = self._baseline.scorer
        score = scorer.score(self._cases, ONNX_RUNTIME) if scorer and worst_error(checks) < math.inf else None
        self._outcomes[scheme] = Outcome(checks, score)
