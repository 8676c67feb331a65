"""Tries schemes on the CPU, with the rounding of their types."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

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
from .excerpt import has_rows, worst_rows
from .writer import Scheme, Writer

_FLOAT32 = Scheme(frozenset())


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
		self._in_float32 = cases = baseline.decisions.with_scores(baseline.cases)
		self._cases = [replace(case, outputs={case.reference: case.expected}) for case in cases]
		self._pair = baseline.cases[0].reference, ONNX_RUNTIME
		self._spreads = output_spreads([case.cut() for case in cases], criteria)
		self._outcomes: dict[Scheme, Outcome] = {}
		self._screens: dict[int, Case] = {}
		"""The cases, or rows of them, on which schemes have failed worst."""
		self._errors: dict[tuple[Scheme, int], float] = {}
		self._excerpts: dict[tuple[Scheme, int], Case] = {}
		self._rows: list[Case] = []
		"""Every excerpt that was tried. Cases go by their `id` here, so none may be freed."""
		self._last_run: dict[int, Scheme] = {}
		"""For each case, the scheme whose results it holds."""
		self._opened: tuple[Scheme, Session] | None = None

	def outcome(self, scheme: Scheme) -> Outcome:
		"""Returns the results of the scheme on every case."""
		if scheme not in self._outcomes:
			self._outcomes[scheme] = self._with_score(self._cases, self._run(scheme, self._cases))
		return self._outcomes[scheme]

	def passes(self, scheme: Scheme, goal: float) -> bool:
		"""Returns whether the scheme's error is within `goal`, and the user's metric, if any, accepts it."""
		if scheme in self._outcomes:
			return self._meets(self._outcomes[scheme], goal)
		if scheme == _FLOAT32:  # which has run already
			return self._meets(self._with_score(self._in_float32, self._judge(self._in_float32)), goal)
		return self.may_pass(scheme, goal) and self._meets(self.outcome(scheme), goal)

	def may_pass(self, scheme: Scheme, goal: float) -> bool:
		"""Returns whether the scheme is within `goal` on the few inputs that have been the hardest so far."""
		return goal == math.inf or all(self.error(scheme, case) <= goal for case in self._screens.values())

	def screen_by(self, scheme: Scheme) -> None:
		"""Adds the input on which the scheme does worst to those of `may_pass`."""
		hardest, _ = max(self._errors_by_case(scheme), key=lambda found: found[1])
		excerpt = self._excerpt(scheme, hardest)
		self._screens = {id(excerpt): excerpt} | self._screens

	def error(self, scheme: Scheme, case: Case) -> float:
		"""Returns the scheme's error on one case."""
		if (key := (scheme, id(case))) not in self._errors:
			self._errors[key] = worst_error(self._run(scheme, [case]))
		return self._errors[key]

	def probe(self, scheme: Scheme) -> tuple[Case, float]:
		"""Returns the smallest input that shows the scheme's error, and the part of that error which it shows."""
		self.screen_by(scheme)
		errors = self._errors_by_case(scheme)
		worst = max(error for _, error in errors)
		case, error = min((found for found in errors if found[1] >= worst / 2), key=lambda found: found[0].size)
		return self._excerpt(scheme, case), error / worst if 0 < worst < math.inf else 1

	def require(self, scheme: Scheme, tolerance: float) -> Outcome:
		"""Returns the scheme's outcome under `tolerance`. Raises if a check fails."""
		outcome = self.outcome(scheme)
		self._opened = None  # the builder will need its memory
		if self._meets(outcome, tolerance):
			return replace(outcome, checks=[replace(check, tolerance=tolerance) for check in outcome.checks])
		criteria = replace(self._criteria, tolerance=tolerance)
		self._last_run.clear()
		run_onnx(self._open(scheme), self._writer.graph, self._cases)
		checks = compare_all(self._cases, self._pair, tolerance, criteria, spreads=self._spreads)
		require_match(self._cases, checks, criteria)
		scorer = self._baseline.scorer
		return Outcome(
			checks, scorer.require(self._cases, ONNX_RUNTIME, criteria.precision, checks) if scorer else None
		)

	def _meets(self, outcome: Outcome, goal: float) -> bool:
		metric = self._baseline.settings.metric
		holds = metric is None or (outcome.score is not None and metric.accepts(outcome.score))
		return holds and outcome.error <= goal and outcome.error < math.inf

	def _errors_by_case(self, scheme: Scheme) -> list[tuple[Case, float]]:
		outcome = self.outcome(scheme)
		scorer = self._baseline.scorer
		cases = self._cases[scorer.real] if scorer and outcome.error < math.inf else self._cases
		return [(case, worst_error([check for check in outcome.checks if check.case == str(case)])) for case in cases]

	def _excerpt(self, scheme: Scheme, case: Case) -> Case:
		"""Returns the rows of the case that hold the scheme's error, if they show it alone too, or else the case."""
		if (key := (scheme, id(case))) not in self._excerpts:
			self._excerpts[key] = case
			if self._baseline.scorer or self._criteria.has_detections or not has_rows(case, self._cases):
				return case
			if self._last_run.get(id(case)) != scheme:
				self._run(scheme, [case])
			if self._last_run.get(id(case)) == scheme and (rows := worst_rows(case, self._error_held)):
				self._rows.append(rows)
				error = self._error_held(rows)
				if self.error(scheme, rows) >= error / 2 and self.error(_FLOAT32, rows) < error / 4:
					self._excerpts[key] = rows
		return self._excerpts[key]

	def _error_held(self, case: Case) -> float:
		return worst_error(self._judge([case]))

	@cached_property
	def _for_many_tries(self) -> tuple[Writer, Files]:
		"""A writer whose weights lie in a file, which spares each try writing and reading those that it leaves."""
		files = Files(Path(tempfile.mkdtemp(dir=self._files.main.parent), "trial.onnx"), has_engine=False)
		graph = self._writer.graph.clone()
		ir.external_data.unload_from_model(graph, files.main.parent, "weights", size_threshold_bytes=4096)
		return replace(self._writer, graph=graph), files

	def _open(self, scheme: Scheme) -> Session:
		if self._opened is None or self._opened[0] != scheme:
			self._opened = None
			writer, files = self._for_many_tries if self._outcomes else (self._writer, self._files)
			graph = writer.write(scheme)
			self._baseline.decisions.show_scores(graph)
			outputs = self._baseline.outputs
			session = open_onnx(graph, files, outputs, self._criteria.nms, rounded=True, limits=self._criteria.limits)
			self._opened = scheme, session
		return self._opened[1]

	def _run(self, scheme: Scheme, cases: Sequence[Case]) -> list[Check]:
		for case in (case for case in cases if self._last_run.get(id(case)) != scheme):
			session = self._open(scheme)
			try:
				case.outputs[ONNX_RUNTIME] = case.run(session.run)
			except Exception as error:  # a NaN can become an index. `require` reports it if it lasts
				require_memory(error, f"running ONNX Runtime on {case}")
				return [Check(self._pair, str(case), "", 0, None)]
			self._last_run[id(case)] = scheme
		return self._judge(cases)

	def _judge(self, cases: Sequence[Case]) -> list[Check]:
		return compare_all(cases, self._pair, 0, self._criteria, among=self._cases, spreads=self._spreads)

	def _with_score(self, cases: Sequence[Case], checks: list[Check]) -> Outcome:
		scorer = self._baseline.scorer
		return Outcome(checks, scorer.score(cases, ONNX_RUNTIME) if scorer and worst_error(checks) < math.inf else None)
