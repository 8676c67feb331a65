"""Compares two runners' outputs. docs/verification.md explains the measure and the tolerances."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..artifact.report import Check
from ..artifact.vectors import ENGINE, Case
from ..errors import VerificationError
from ..spec.precisions import FP32
from ..spec.shapes import OVERFLOW
from . import detections
from .criteria import Criteria
from .decisions import find_flips, has_labels
from .difference import difference
from .scale import FEWEST_FOR_SCALE, rms
from .spread import Spread
from .stages import compare_call

_Error = tuple[float | None, str]
"""The smallest tolerance that passes, or None if none does, and its description."""


def compare(
	cases: Sequence[Case],
	pair: tuple[str, str],
	tolerance: float,
	criteria: Criteria,
	among: Sequence[Case] = (),
	spreads: Mapping[str, Spread] | None = None,
) -> list[Check]:
	"""Compares two runners, and returns a check for each output of each case. The first of `pair` is the reference.

	If these are only some of the cases, `among` has all, which set the usual size of an output. An output with one of
	`spreads` is judged against that too. An engine always is, unless it is held to float32's own tolerance.
	"""
	if criteria.judge:
		return criteria.judge.compare(cases, pair, tolerance)
	found: list[Check] = []
	is_engine = pair[1] == ENGINE
	if spreads is None:
		spreads = output_spreads(cases, criteria) if is_engine and tolerance > FP32.tolerance else {}
	slack = FP32.tolerance if is_engine else 0  # only on the CPU is float32's rounding measured
	calls = [spec for spec in criteria.nms if not spec.detector]
	matches = {spec.name: detections.match(spec, cases, pair) for spec in calls}
	for spec in calls:
		found += [
			Check(pair, str(case), f"{spec.name} detections", tolerance, match.error, match.detail)
			for case, match in zip(cases, matches[spec.name])
		]
	stages = [check for spec in criteria.nms if spec.detector for check in compare_call(spec, cases, pair, tolerance)]
	found += stages
	if stages and all(check.error is not None for check in stages):
		cases = [replayed(case, pair, criteria, tolerance or criteria.tolerance) for case in cases]
	for output in ordinary_outputs(cases, criteria):
		references = [case.outputs[pair[0]][output] for case in cases]
		is_float = references[0].dtype.kind == "f"
		usual = float(np.median([rms(case.outputs[pair[0]][output]) for case in among or cases])) if is_float else 0
		checks = []
		excused = []
		for number, (case, expected) in enumerate(zip(cases, references)):
			# An output that cancels to about zero, as a small one can by chance, keeps its usual rounding errors.
			floor = usual if expected.size < FEWEST_FOR_SCALE else usual / 10
			sources = [matches[spec.name][number] for spec in calls if output in spec.dependents]
			actual, comparable = detections.align(expected, case.outputs[pair[1]][output], sources)
			measure = _Measure(expected, floor, spreads.get(output), slack, criteria, case.margins.get(output))
			error, detail = measure.of(actual)
			if error and output == OVERFLOW.name:
				error = None
			checks.append(Check(pair, str(case), output, tolerance, error, detail))
			if not (comparable or checks[-1].passed):
				excused.append(checks[-1])
		# A result such as the best box follows any accepted difference in the detections. It must match somewhere.
		found += [check for check in checks if check not in excused] or checks
	return found


@dataclass(frozen=True)
class _Measure:
	"""Measures results against one output of one case."""

	expected: np.ndarray
	floor: float
	spread: Spread | None
	slack: float
	criteria: Criteria
	margins: np.ndarray | None

	def of(self, actual: np.ndarray) -> _Error:
		"""Returns the error. A decision that flipped counts as its margin, unless its plain difference is less."""
		plain = self._plain(actual)
		if plain[0] == 0 or self.margins is None or not self.expected.shape == actual.shape == self.margins.shape[:-1]:
			return plain
		if not (flips := find_flips(self.expected, actual, self.margins)):
			return plain
		return min(max(self._plain(flips.undone), (flips.error, flips.detail), key=_size), plain, key=_size)

	def _plain(self, actual: np.ndarray) -> _Error:
		labels = self.margins is not None and has_labels(self.margins)
		error, detail = difference(self.expected, actual, self.floor, by_share=self.criteria.has_metric, labels=labels)
		if error and self.spread and not labels:
			share = self.spread.error(self.expected, actual, self.slack)
			if (weighted := share / self.criteria.precision.spreads) > error:
				return weighted, f"{detail}; the differences are {share:.2g} times its spread across inputs"
		return error, detail


def _size(error: _Error) -> float:
	return math.inf if error[0] is None else error[0]


def output_spreads(cases: Sequence[Case], criteria: Criteria) -> dict[str, Spread]:
	"""Returns how much each float output varies across the cases, by name, if it varies at all."""
	return {name: spread for name in plain_outputs(cases, criteria) if (spread := Spread.of(cases, name))}


def plain_outputs(cases: Sequence[Case], criteria: Criteria) -> list[str]:
	"""Returns the ordinary outputs that do not follow from NMS, and so have a fixed order."""
	names = ordinary_outputs(cases, criteria)
	return [name for name in names if not any(name in nms.dependents for nms in criteria.nms)]


def ordinary_outputs(cases: Sequence[Case], criteria: Criteria) -> list[str]:
	"""Returns the outputs to compare element by element: all but those of NMS, and none under a family's judge."""
	names = () if criteria.judge else cases[0].expected
	return [name for name in names if not any(name in spec.own_outputs for spec in criteria.nms)]


def require_match(cases: Sequence[Case], checks: Sequence[Check], criteria: Criteria) -> None:
	"""Raises a `VerificationError` about the first pair of runners that disagrees, if one does."""
	if not (missed := [check for check in checks if not check.passed]):
		return
	pair = missed[0].pair
	if limit := detections.limit_error(cases, pair[1], criteria):
		raise limit.after(checks)
	failures = [check for check in missed if check.pair == pair]
	if overflow := next((check for check in failures if check.output == OVERFLOW.name), None):
		raise VerificationError(
			f"int64 arithmetic goes beyond int32 on {overflow.case}, and the target holds int64 as int32.",
			remedy="Subtract an offset first, or export for TensorRT 10 or later, which has int64.",
		).after(checks)
	lines = [
		f"{check.output} on {check.case}: {check.detail}"
		+ (f"; error {check.error:.2g}, tolerance {check.tolerance:g}" if check.error is not None else "")
		for check in failures[:5]
	]
	if len(failures) > 5:
		lines.append(f"and {len(failures) - 5} more, listed in the error's `report.failures`")
	failed = [case for case in cases if str(case) in {check.case for check in failures}] or cases
	if any(np.isnan(array.min(initial=0)) for array in failed[0].expected.values()):
		lines.append(f"The model itself gives NaN in {failed[0].reference}.")
	elif failed[0] is not cases[0] and failed[0].clue:
		lines.append(f"The example matches, so a size may be baked in, or the values matter. On {failed[0].name}:")
		lines.append(failed[0].clue)
	errors = [check.error for check in missed if check.error is not None]
	remedy = "No tolerance would pass: shapes, infinities and integers away from a tie must be equal, and NaN fails."
	if len(errors) == len(missed):
		digit = 10.0 ** (math.floor(math.log10(max(errors))) - 1)
		enough = max((max(errors) // digit + 1) * digit, criteria.tolerance)  # it will apply to the later stages too
		remedy = f"If that difference is acceptable, tolerance={enough:.2g} would pass."
		if max(errors) > 0.1:
			remedy += " One this large is a fault, though, not rounding."
	what = f"{pair[1]} differs from {pair[0]} ({criteria.precision} export)."
	raise VerificationError(what, *lines, remedy=remedy).after(checks)


def replayed(case: Case, pair: tuple[str, str], criteria: Criteria, tolerance: float) -> Case:
	"""Returns the case with what PyTorch computes from the runner's own detections, which `stages` has judged.

	That is the reference, as rounding may reorder detections, or move one across the model's own threshold. An output
	that follows from `NMS` too keeps its own.
	"""
	names = {name for spec in criteria.nms for name in spec.dependents}
	names.difference_update(*(spec.dependents for spec in criteria.nms if not spec.detector))
	if case.replay is None or case.earlier or not names:
		return case
	actual = case.outputs[pair[1]]
	expected = {name: array for name, array in case.replay(actual).items() if name in names}
	masks = [spec.outputs["masks"] for spec in criteria.nms if "masks" in spec.outputs]
	margin = tolerance / 2
	errors = {name: difference(expected[name], actual[name])[0] for name in names if masks}
	if missed := [name for name, error in errors.items() if error is None or error > margin]:
		# Pasting rounds too, so a pixel near a threshold such as `masks > 0.5` may fall on either side.
		ends = [case.replay(actual | {name: actual[name] * (1 + by) for name in masks}) for by in (-margin, margin)]
		for name in missed:
			first, second = (end[name] for end in ends)
			if first.shape == second.shape == actual[name].shape == expected[name].shape:
				low = np.minimum(first, second)
				high = np.maximum(first, second)
				jumps = high - low > 2 * tolerance * np.abs(high) if high.dtype.kind == "f" else True
				is_tie = jumps & (low <= actual[name]) & (actual[name] <= high)
				expected[name] = np.where(is_tie, actual[name], expected[name])
	return replace(case, outputs=case.outputs | {pair[0]: case.outputs[pair[0]] | expected})
