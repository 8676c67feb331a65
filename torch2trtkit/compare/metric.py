"""Applies the user's own metric to a runner's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..artifact.report import Check
from ..artifact.vectors import Case
from ..errors import ExportError, VerificationError, summarize
from ..provenance import source
from ..spec import nesting
from ..spec.options import Metric
from ..spec.precisions import NumberFormat
from .criteria import FamilyJudge


@dataclass(frozen=True)
class Scorer:
	"""Applies the user's `Metric` to the outputs of a runner, restored to the form in which the model returns them."""

	metric: Metric
	real: slice
	"""The cases that are the user's samples, or the example if there are none."""
	result: nesting.Layout
	judge: FamilyJudge | None

	def score(self, cases: Sequence[Case], runner: str) -> float:
		"""Returns the metric's mean over the real cases, each weighted by the length of its first input."""
		weights = [(*next(iter(case.inputs.values())).shape, 1)[0] for case in cases[self.real]]
		return float(np.average([self._of(case, runner) for case in cases[self.real]], weights=weights))

	def require(
		self, cases: Sequence[Case], runner: str, precision: NumberFormat, checks: Sequence[Check] = ()
	) -> float:
		"""Returns the score if it passes. Otherwise raises, with the runner's other `checks`."""
		if not self.metric.accepts(score := self.score(cases, runner)):
			raise VerificationError(
				f"{runner} misses the metric ({precision} export).",
				f"{self.metric}: it is {score:.4g} on {len(cases[self.real])} inputs",
				f"{cases[0].reference} against itself has {self.score(cases, cases[0].reference):.4g}",
				remedy="Check the metric and its bound, or choose a higher precision.",
			).after(checks)
		return score

	def _of(self, case: Case, runner: str) -> float:
		expected, actual = (self._restored(case, name) for name in (case.reference, runner))
		try:
			with torch.no_grad():
				return float(self.metric.function(expected, actual))
		except Exception as error:
			raise ExportError(
				f"the metric fails on {case}.",
				source.of_exception(error),
				summarize(error),
				remedy="It must take two results of the model, PyTorch's and the export's, and return one number.",
			) from error

	def _restored(self, case: Case, runner: str) -> Any:
		tensors = {name: torch.tensor(array) for name, array in case.outputs[runner].items()}
		return self.judge.result_of(tensors, case.inputs) if self.judge else nesting.restore(self.result, tensors)
