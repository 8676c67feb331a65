"""Compares the results of `modules.NMS`, each against the candidates that PyTorch gave to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..artifact.vectors import Case
from ..errors import VerificationError
from ..spec.nms import NmsSpec
from .candidates import BOX, IMAGE, Judge, malformed, score_scale, worst
from .criteria import Criteria


@dataclass(frozen=True)
class Match:
	"""The comparison of one call of NMS on one case: its error, and the candidates that each runner kept."""

	error: float | None
	detail: str
	rows: int
	picks: list[tuple[list[int], list[int]]]
	"""For each image, the candidates that the reference kept and those that the other runner kept, in order."""


def match(spec: NmsSpec, cases: Sequence[Case], pair: tuple[str, str]) -> list[Match]:
	"""Checks both runners' results for one call of NMS against its candidates. Returns a `Match` for each case."""
	scale = score_scale([case.candidates[spec.name] for case in cases])
	matches = []
	for case in cases:
		expected, actual = (case.outputs[runner] for runner in pair)
		hit = spec.limit and spec.limit_hit(actual[spec.limit].tolist())
		findings = list(malformed(spec.own_outputs, expected, actual, hit))
		table = _full_table(spec, case.candidates[spec.name])
		picks = []
		for runner in () if findings else pair:
			judge = Judge(spec.iou_threshold, spec.class_agnostic, scale)
			kept = []
			for image in range(len(expected[spec.outputs["count"]])):
				result = {role: case.outputs[runner][name][image] for role, name in spec.outputs.items()}
				kept.append(judge.examine(image, table[table[:, IMAGE] == image], result))
			picks.append(kept)
			findings += [(error, f"{runner}: {detail}") for error, detail in judge.findings]
		rows = expected[spec.outputs["scores"]].shape[1]
		matches.append(Match(*worst(findings), rows, list(zip(*picks))))
	return matches


def _full_table(spec: NmsSpec, stored: np.ndarray) -> np.ndarray:
	"""Adds the columns that the stored table of candidates lacks.

	NMS has one threshold, and neither clips boxes nor drops small ones.
	"""
	table = stored.astype(np.float64)
	with np.errstate(invalid="ignore"):
		span = np.abs(table[:, BOX][:, 2:] - table[:, BOX][:, :2]).max(1)
	return np.column_stack([table, *np.broadcast_arrays(spec.score_threshold, span, 1, np.inf, 1)])


def align(expected: np.ndarray, actual: np.ndarray, sources: Sequence[Match]) -> tuple[np.ndarray, bool]:
	"""Reorders an output that is computed from detections to follow the reference, if it has a row for each.

	Also returns whether it must then match. Rows that only one runner has are taken from the reference.
	"""
	if all(ours == theirs for source in sources for ours, theirs in source.picks):
		return actual, True
	last = sources[-1]
	if actual.shape != expected.shape or actual.shape[:2] != (len(last.picks), last.rows):
		return actual, False
	aligned = actual.copy()
	for image, (ours, theirs) in enumerate(last.picks):
		aligned[image, : max(len(ours), len(theirs))] = expected[image, : max(len(ours), len(theirs))]
		for row, candidate in enumerate(ours):
			if candidate in theirs:
				aligned[image, row] = actual[image, theirs.index(candidate)]
	return aligned, True


def require_detections(cases: Sequence[Case], criteria: Criteria) -> None:
	"""Raises if the reference finds nothing on any input, as then nothing would be compared."""
	empty = [
		spec.line for spec in criteria.nms if not any(case.expected[spec.outputs["count"]].any() for case in cases)
	]
	if empty or (criteria.judge and not criteria.judge.has_evidence(cases)):
		raise VerificationError(
			"nothing was compared: the model finds no detections on any input.",
			*empty[:1],
			remedy="Load trained weights, and pass images with objects in them as `args` or `samples`.",
		)


def limit_error(cases: Sequence[Case], runner: str, criteria: Criteria) -> VerificationError | None:
	"""Returns the error for the first case on which the runner's NMS hit a limit, if there is one."""
	for case in cases:
		for spec in criteria.nms:
			if spec.limit and (problem := spec.limit_hit(case.outputs[runner][spec.limit].tolist())):
				return VerificationError(f"NMS hits a limit on {case}: {problem}.", spec.line)
		if criteria.judge and (problem := criteria.judge.limit_hit(case.outputs[runner])):
			return VerificationError(f"NMS hits a limit on {case}: {problem}.")
	return None
