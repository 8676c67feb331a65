"""Compares an export with its model on a whole data set."""

import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..artifact.files import PathLike, user_path
from ..artifact.manifest import find_export
from ..artifact.report import table
from ..artifact.vectors import ENGINE, PYTORCH, Case, load_cases
from ..backend.options import BuildOptions
from ..backend.progress import display
from ..capture.model import borrowed, unwrap
from ..compare.criteria import Criteria
from ..compare.metric import Scorer
from ..compare.outputs import ordinary_outputs, output_spreads, plain_outputs
from ..compare.scale import rms
from ..engine.builder import read_options
from ..errors import ExportError, summarize
from ..inputs.settings import read_tolerance
from ..inputs.stream import each_sample
from ..pipeline.family import judge_of
from ..pipeline.turns import one_at_a_time
from ..spec.options import Metric
from ..spec.precisions import FP32
from ..verify.exact import has_detections
from ..verify.parts import compare_all
from .validate_runners import ExportRunner, Margins, ModelRunner

_HELD_BYTES = 2**27
_HELD = 512
"""The most that goes to an engine at once, as each time starts a worker."""
_PATIENCE = 100
"""If this many samples in a row cannot be compared from the start, the rest is not tried."""
_OTHER_MODEL = "the model does not give the results stored with the export, so its weights or code are not the same"


@dataclass(frozen=True)
class Miss:
	"""A sample by its position. `error` is the smallest tolerance that it passes, which is infinite if none would."""

	index: int
	error: float
	detail: str


@dataclass(repr=False)
class Validation:
	"""What `validate` found. Print it for the spread of the errors, the worst samples and what to do."""

	precision: str
	tolerance: float | Metric
	not_run: str | None
	"""Why the ONNX file ran in place of the engine. None if the engine ran."""
	same_model: bool
	errors: list[float] = field(default_factory=list)
	misses: list[Miss] = field(default_factory=list)
	skipped: list[Miss] = field(default_factory=list)
	"""The samples that could not be compared, which `count` leaves out."""
	score: float | None = None
	"""The mean of the `Metric`."""

	@property
	def count(self) -> int:
		"""How many samples were compared."""
		return len(self.errors)

	@property
	def spread(self) -> dict[str, float]:
		"""Some quantiles of the errors."""
		shares = {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
		return {name: float(np.quantile(self.errors, share, method="higher")) for name, share in shares.items()}

	@property
	def worst(self) -> list[Miss]:
		"""The misses, with the largest error first."""
		return sorted(self.misses, key=lambda miss: -miss.error)

	def missed(self, samples: Iterable[Any]) -> list[Any]:
		"""Returns the samples that missed, from the same samples in the same order."""
		indices = {miss.index for miss in self.misses}
		return [sample for index, sample in enumerate(_each(samples)) if index in indices]

	def describe(self, again: str, names: Sequence[str] = ()) -> str:
		"""Returns the result as a table. `again` says how to pass the misses to an export."""
		ran = f"the ONNX file on the CPU, rounded as {self.precision}: {self.not_run}" if self.not_run else "the engine"
		rows = [
			("ran", ran),
			("samples", f"{self.count} compared, {len(self.misses)} missed, {len(self.skipped)} skipped"),
			("tolerance", str(self.tolerance) + ("" if self.score is None else f": the mean is {self.score:.4g}")),
			("errors", ", ".join(f"{name} {error:.2g}" for name, error in self.spread.items())),
		]
		for label, found in (("miss", self.worst), ("skipped", self.skipped)):
			for miss in found[:5]:
				error = f"error {miss.error:.2g}, " * (label == "miss")
				rows.append((label, f"{names[miss.index] if names else f'sample {miss.index}'}: {error}{miss.detail}"))
		if not self.same_model:
			rows.append(("next", f"{_OTHER_MODEL}; load the export's weights, or export this model"))
		elif self.misses:
			rows.append(("next", f"export again with {again}"))
			rows.append(("", "keep the earlier samples too if they calibrate or set the shapes, and validate again"))
		return table(rows)

	def __repr__(self) -> str:
		return self.describe("samples=result.missed(data)")


@one_at_a_time()
def validate(
	path: PathLike,
	model: nn.Module,
	samples: Iterable[Any],
	*,
	tolerance: float | Metric | None = None,
	build: BuildOptions | None = None,
) -> Validation:
	"""Runs every sample through an export and its model, and compares them as the export did. Keeps no sample.

	Args:
		path: An engine, or an export's ONNX file. That file also stands in for an engine that cannot run here.
		model: Runs in eval mode with TF32 and autocast off, and is left as it was found.
		samples: In any form that an export takes, and read to the end. With state, they are calls in a row.
		tolerance: Replaces the export's. A `Metric` holds each sample to its bound.
		build: Can name the Python that has TensorRT, and turn off the progress.
	"""
	options = read_options(build)
	with display("Validating", options.progress) as update, borrowed(model := unwrap(model)):
		run = _Run(user_path(path), model, tolerance, options)
		result = run.result
		if not result.same_model:
			warnings.warn(_OTHER_MODEL, stacklevel=3)
		total = None if isinstance(samples, Mapping) else operator.length_hint(samples) or None
		for index, sample in enumerate(_each(samples)):
			update(("samples", index, total))
			run.add(index, sample, is_listed=isinstance(samples, list | tuple))
			if len(result.skipped) == index + 1 == _PATIENCE:
				break
		run.flush()
	problems = [f"sample {miss.index}: {miss.detail}" for miss in result.skipped[:3]]
	if not result.count:
		raise ExportError("no sample could be compared.", *problems or ["`samples` is empty, or was used up before."])
	if problems:
		warnings.warn(f"{len(result.skipped)} samples were skipped, the first being {problems[0]}", stacklevel=3)
	return result


def _each(samples: Any) -> Iterator[Any]:
	"""Yields every sample, or the exception from reading it. Only a source of known length goes on after that."""
	if hasattr(samples, "__getitem__") and hasattr(samples, "__len__") and not isinstance(samples, Iterable):
		source: Iterator[Any] = map(samples.__getitem__, range(len(samples)))
	elif isinstance(samples, Tensor | np.ndarray | Mapping | str | bytes) or not isinstance(samples, Iterable):
		source = each_sample(samples, 0)
	else:
		source = iter(samples)
	length = operator.length_hint(samples)
	for index in itertools.count():
		try:
			yield next(source)
		except StopIteration:
			return
		except Exception as error:
			yield error
			if index >= length:
				return


class _Run:
	"""Takes the samples one by one, and adds their verdicts to `result`."""

	def __init__(self, path: Path, model: nn.Module, tolerance: Any, options: BuildOptions) -> None:
		number, metric = read_tolerance(tolerance)
		self._files, self._manifest = files, manifest = find_export(path)
		manifest.check(files, "onnx", "weights", "vectors")
		report = manifest.report
		criteria = Criteria.of_report(report, judge_of(report))
		self._criteria = criteria = replace(criteria, has_metric=bool(metric or report.metric))
		self._tolerance = report.tolerance if number is None else number
		self._scorer = metric and Scorer(metric, slice(None), manifest.result, criteria.judge)
		stored = load_cases(files.vectors)
		self._model = ModelRunner(model, manifest, stored)
		self._export = ExportRunner(files, manifest, stored[0], options if path == files.engine else None)
		# The stored cases set the scales, as they did in the export: of the outputs, their spreads, and the scores.
		names = ordinary_outputs(stored, criteria)
		usual = {name: sorted((case.expected[name] for case in stored), key=rms)[len(stored) // 2] for name in names}
		self._usual = [Case("", 0, {}, {PYTORCH: usual})]
		first = next((case for case in stored if has_detections([case], criteria)), stored[0])
		first = replace(first, outputs=dict.fromkeys((PYTORCH, ENGINE), first.expected))
		self._anchors = [first] if criteria.has_detections else []
		self._spreads: dict[str, Any] = {}
		again = {PYTORCH: first.expected, ENGINE: self._model.record(first).expected}
		same = self._compare(replace(first, name="again", outputs=again))[0] <= max(report.tolerance, FP32.tolerance)
		if self._tolerance > FP32.tolerance:
			whole = list(map(self._model.record, stored)) if any(case.parts for case in stored) else stored
			self._spreads = output_spreads(whole, criteria)
		self._plain = plain_outputs(stored, criteria)
		self._pending: dict[int, list[Case]] = {}
		self._bytes = 0
		self._sums = np.zeros(2)
		self.result = Validation(report.precision, metric or self._tolerance, self._export.not_run, same)

	def add(self, index: int, sample: Any, *, is_listed: bool) -> None:
		"""Runs the model on a sample. The export follows at once on the CPU, and with the next few on an engine."""
		with self._skipping(index):
			if isinstance(sample, Exception):
				raise sample
			cases = list(self._model.cases(sample, f"sample {index}", is_listed=is_listed))
			self._pending[index] = cases
			self._bytes += sum(a.nbytes for c in cases for part in (c.inputs, c.expected) for a in part.values())
		if self._export.not_run or self._bytes > _HELD_BYTES or len(self._pending) == _HELD:
			self.flush()

	def flush(self) -> None:
		"""Runs the export on the samples that wait, and judges them."""
		self._export.run([case for cases in self._pending.values() for case in cases])
		for index, cases in self._pending.items():
			with self._skipping(index):
				self._count(index, cases)
		self._pending = {}
		self._bytes = 0

	@contextmanager
	def _skipping(self, index: int) -> Iterator[None]:
		try:
			yield
		except Exception as error:
			why = " ".join(str(error).split()) if isinstance(error, ExportError) else summarize(error)
			self.result.skipped.append(Miss(index, math.inf, why))

	def _count(self, index: int, cases: list[Case]) -> None:
		error, detail = max(map(self._judge, cases))
		passed = error <= self._tolerance
		if not passed and f": {PYTORCH}: " in detail:  # as where scores saturate; no export could pass
			raise ExportError("the model's own detections cannot be matched with its candidates.", detail)
		if self._scorer and error < math.inf:
			score = self._scorer.score(cases, ENGINE)
			self._sums += np.array([score, 1]) * sum((*next(iter(case.shapes.values())), 1)[0] for case in cases)
			self.result.score = float(self._sums[0] / self._sums[1])
			passed = self._scorer.metric.accepts(score)
			detail = f"the metric is {score:.4g}"
		self.result.errors.append(error)
		if not passed:
			self.result.misses.append(Miss(index, error, detail))

	@cached_property
	def _margins(self) -> Margins:
		return Margins(self._files, self._manifest, self._plain)

	def _judge(self, case: Case) -> tuple[float, str]:
		if ENGINE not in case.outputs:
			return math.inf, f"the export fails on it: {case.clue}"
		if (found := self._compare(case))[0] <= self._tolerance or not self._plain:
			return found
		self._margins.add(case)
		return self._compare(case) if case.margins else found

	def _compare(self, case: Case) -> tuple[float, str]:
		pair = PYTORCH, ENGINE
		checks = compare_all([case, *self._anchors], pair, self._tolerance, self._criteria, self._usual, self._spreads)
		return max(
			(
				math.inf if check.error is None else check.error,
				f"{check.output}: {check.detail.removeprefix('engine: ')}",
			)
			for check in checks
			if check.case.startswith(f"{case.name} (")
		)
