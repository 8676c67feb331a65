"""The stage that gives the checked graph one precision."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..artifact.files import Files
from ..artifact.report import Check
from ..artifact.vectors import ONNX_RUNTIME, save_cases
from ..graph.edit import HEAVY, floats
from ..graph.onnx_file import save_onnx
from ..passes.nms.marks import marked_calls
from ..passes.nms.poison import add_poison
from ..passes.quantized import HALF_SCALES, is_quantized
from ..precision.choose import calibrate, first_scheme
from ..precision.opsets import raise_opset
from ..precision.trial import Trial, worst_error
from ..precision.tuner import Tuner
from ..precision.writer import Writer
from ..provenance import source
from ..spec.precisions import BEST, FP16, FP32, TF32, NumberFormat
from ..verify.onnx import open_onnx, run_onnx
from ..verify.parts import for_storage
from .rename import renamed
from .results import Opset, Results, Tuned

_METRIC_ROOM = 2
"""Under a metric, the engine's error may be this many times the one that passed on the CPU."""


class Variant:
	"""A checked export in one precision, which can give up more of that precision after its engine fails."""

	def __init__(self, results: Results, precision: NumberFormat, files: Files, *, tf32: bool = False) -> None:
		"""Tunes the precision on the CPU. `tf32` says whether an engine will be built with it."""
		assert results.baseline is not None
		self.files = files
		self._baseline = baseline = results.baseline
		settings = results.settings
		graph = baseline.graph.clone()
		standard = BEST if settings.precision is BEST else precision
		tolerance = settings.tolerance_for(baseline.own, standard, TF32 if tf32 else FP32)
		opset = results.converted.opset
		quantized = precision.is_quantized or is_quantized(graph)
		if not results.stored and (
			why := raise_opset(graph, results.target, precision, quantized, bool(settings.opset))
		):
			opset = Opset(graph.opset_imports[""], graph.ir_version, why)
		start = results.stored or Tuned(graph, precision, opset, tolerance, metric=settings.metric_name)
		self._start = replace(start, graph=graph, tolerance=tolerance)
		self._results = replace(results, tuned=self._start)
		self._writer = Writer(graph, precision, typed=not quantized or opset.number >= HALF_SCALES)
		self._tuner: Tuner | None = None
		self._notes: list[str] = []
		self._has_tf32 = tf32 and not settings.pins
		self._without_tf32 = start.exact_fp32
		if precision is not FP32 and not results.stored:
			with self._results.reporting():
				self._tune()

	def _tune(self) -> None:
		baseline = self._baseline
		stopwatch = self._results.stopwatch
		self._first = first = first_scheme(baseline, self._writer)
		self._notes += first.notes
		if first.layers:
			with stopwatch.timing("calibration"):
				self._writer.calibration = calibrate(baseline, first.layers, self._writer.precision, self.files)
		self._trial = Trial(baseline, self._writer, self.files, self._results.criteria())
		goal = math.inf if baseline.settings.metric else self._start.tolerance
		self._tuner = Tuner(self._writer, self._trial, first.scheme, goal)
		with stopwatch.timing("precision"):
			self._tuner.fit()

	@property
	def is_reduced(self) -> bool:
		"""Whether any layer has the precision that was asked for, or the graph has none that could."""
		counts = self._writer.count(self._tuner.scheme) if self._tuner else {}
		return not counts or self._writer.precision.name in counts

	def write(self) -> Results:
		"""Writes the ONNX file and the test vectors, and returns the results with this stage's added."""
		with self._results.stopwatch.timing("write"):
			return self._write()

	def _write(self) -> Results:
		baseline = self._baseline
		with self._results.reporting():
			tuned = self._start if self._tuner is None else self._reduced(self._tuner)
			if baseline.scorer and self._tuner is None:
				score = baseline.scorer.require(baseline.cases, ONNX_RUNTIME, tuned.precision)
				tuned = replace(tuned, scores={ONNX_RUNTIME: score})
		tuned = replace(tuned, exact_fp32=self._needs_exact_fp32(), notes=[*self._notes, *tuned.notes])
		results = _poisoned(renamed(replace(self._results, tuned=tuned)))
		self._save(results)
		return results

	def _save(self, results: Results) -> None:
		assert results.tuned is not None and results.baseline is not None
		graph = results.tuned.graph
		converted = results.converted
		is_stored = results.stored is not None
		if results.tuned.precision is FP16 and not is_stored:  # as `load_onnx` runs it
			with self._results.reporting():
				session = open_onnx(graph, self.files, converted.outputs, converted.nms)
				run_onnx(session, graph, [replace(converted.cases[0], outputs={})])
		elif (
			results.settings.precision is not FP32
			or is_stored
			or self._results.converted.names
			or results.tuned.truncated
		):
			save_onnx(graph, self.files)
		real = converted.real if results.baseline.scorer else None
		save_cases(self.files.vectors, for_storage(converted.cases, results.baseline.criteria, real))

	def note(self, text: str) -> None:
		"""Adds a note to the results of each later `write`."""
		self._notes.append(text)

	def tighten(self, checks: Sequence[Check], tolerance: float, *, last: bool) -> bool:
		"""Gives up more of the precision after an engine failed its `checks`. Returns False if there is no more."""
		error = worst_error(checks)
		if self._tuner is None:  # all that float32 can give up is TF32
			changed = self._has_tf32 and not self._without_tf32
			self._without_tf32 = True
		else:
			with self._results.reporting(), self._results.stopwatch.timing("precision"):
				changed = self._tuner.tighten(error, tolerance, last=last)
		faults = [f"on {check.output} ({check.detail})" for check in checks if check.error is None]
		how = faults[0] if faults else f"with an error of {error:.2g}"
		self.note(f"an earlier engine failed {how}, so more was kept exact")
		return changed

	def warn_unless_reduced(self, depth: int) -> None:
		"""Warns if no layer ended up in the precision that was asked for. `depth` is the warning's stack level.

		An fp16 export gets no warning if only fixed rules kept its layers in float32, as inside NMS.
		"""
		by_rule = self._writer.precision is FP16 and not (self._tuner and self._tuner.held)
		if not (self.is_reduced or by_rule):
			text = f"no layer is in {self._writer.precision}; the report's notes, kept_fp32 and not_quantized say why."
			warnings.warn(text, stacklevel=depth)

	def _needs_exact_fp32(self) -> bool:
		"""Returns whether the build must not use TF32.

		TF32 rounds as fp16 does, and so would undo keeping a layer in float32 for its accuracy.
		"""
		if self._tuner is None:
			return bool(self._baseline.settings.pins) or self._without_tf32
		held = {*self._tuner.held, *self._first.pinned}
		return any(node.op_type in HEAVY and node.name in held for node in self._writer.graph.graph)

	def _reduced(self, tuner: Tuner) -> Tuned:
		tolerance = self._start.tolerance
		if self._baseline.settings.metric and (error := self._trial.outcome(tuner.scheme).error) < math.inf:
			tolerance = max(tolerance, float(f"{_METRIC_ROOM * error:.2g}"))
		outcome = self._trial.require(tuner.scheme, tolerance)
		kept: dict[str, str] = {}
		for place, why in self._places(tuner.held | self._first.kept):
			kept.setdefault(place, why)
		count = len(self._writer.equalized(tuner.scheme))
		return replace(
			self._start,
			graph=self._writer.write(tuner.scheme),
			tolerance=tolerance,
			checks=outcome.checks,
			scores={} if outcome.score is None else {ONNX_RUNTIME: outcome.score},
			layers=self._writer.count(tuner.scheme),
			kept_fp32=[f"{place}: {why}" for place, why in kept.items()],
			not_quantized=[f"{place}: {why}" for place, why in self._places(tuner.fell_back)],
			notes=[f"the channels of {count} activations were scaled closer in range, for accuracy"] if count else [],
		)

	def _places(self, reasons: Mapping[str, str]) -> list[tuple[str, str]]:
		nodes = {node.name: node for node in self._writer.graph.graph if floats(node.outputs)}
		return [
			(source.of_node(nodes[name], "the model").splitlines()[-1], why)
			for name, why in reasons.items()
			if name in nodes
		]


def _poisoned(results: Results) -> Results:
	"""Returns the results with a graph whose outputs look invalid when NMS hits a limit."""
	assert results.tuned is not None
	if not (results.criteria().limits and marked_calls(results.tuned.graph)):  # an older export has no marks
		return results
	graph = results.tuned.graph.clone()
	truncated = add_poison(graph, results.criteria().limits)
	return replace(results, tuned=replace(results.tuned, graph=graph, truncated=truncated))
