"""Compares a detector's outputs with PyTorch's, stage by stage.

A rounding error can change which proposals are kept, and each proposal leads to boxes of its own. So a runner's
proposals are judged first, and then its detections against what PyTorch's heads make of just those proposals.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..artifact.report import Check
from ..artifact.vectors import ENGINE, PYTORCH, Arrays, Case
from ..spec.detector import DetectorSpec
from ..spec.nms import NmsSpec
from .candidates import (
	BOX,
	CLASS,
	IMAGE,
	INDEX,
	SCORE,
	SHARE,
	SLACK,
	SPAN,
	THRESHOLD,
	WEIGHT,
	Finding,
	Judge,
	Result,
	malformed,
	score_scale,
	worst,
)
from .measure import overall

FROM_AREA = 13
TO_AREA = 14
"""More columns of the detections' candidates: the areas of its proposal at which a candidate holds."""
BINS = 56
"""The bands along each side of a heatmap whose highest values are stored."""

_Verdict = tuple[dict[str, list[Finding]], list[list[int]]]
"""The findings by stage, and for each image the candidates that were kept."""


def compare_stages(cases: Sequence[Case], pair: tuple[str, str], tolerance: float, spec: DetectorSpec) -> list[Check]:
	"""Compares two runners' proposals, detections, masks and keypoints, and returns a check for each case and stage.

	Each runner is held against PyTorch's candidates, PyTorch's own result too.
	"""
	checks: list[Check] = []
	stages = ("detections",) if spec.proposal_iou_threshold is None else ("proposals", "detections")
	scales = {stage: score_scale([case.candidates[stage] for case in cases]) for stage in stages}
	extras = {stage: of for stage, of in (("masks", _masks), ("keypoints", _keypoints)) if stage in spec.keys}
	compared = set()
	for case in (_shared_rows(case, pair) for case in cases):
		expected, actual = (case.outputs[runner] for runner in pair)
		findings = {"detections": list(malformed(expected, expected, actual, spec.limit_hit(actual["limit"].tolist())))}
		if not findings["detections"]:
			verdicts = [_judge(spec, case, case.outputs[runner], scales, tolerance) for runner in pair]
			findings = {
				stage: [
					(e, f"{runner}: {text}") for runner, (found, _) in zip(pair, verdicts) for e, text in found[stage]
				]
				for stage in stages
			}
			for stage, compare in extras.items():
				own = (
					verdicts[0] if pair[0] == PYTORCH else _judge(spec, case, case.outputs[PYTORCH], scales, tolerance)
				)
				findings[stage] = compare(case, actual, _same_rows(own[1], verdicts[1][1]))
				compared |= {stage} if findings[stage] else set()
		checks += [Check(pair, str(case), stage, tolerance, *worst(found)) for stage, found in findings.items()]
	for stage in sorted(extras.keys() - compared):
		checks.append(Check(pair, "any input", stage, tolerance, None, "no detection is the same on both sides"))
	return checks


def compare_call(spec: NmsSpec, cases: Sequence[Case], pair: tuple[str, str], tolerance: float) -> list[Check]:
	"""Compares the stages of one call of a detector inside a model."""
	assert spec.detector is not None
	prefix = f"{spec.name}."
	own = [
		replace(
			case,
			outputs={
				runner: {role: arrays[name] for role, name in spec.roles.items()}
				for runner, arrays in case.outputs.items()
			},
			candidates={key.removeprefix(prefix): table for key, table in case.candidates.items()},
		)
		for case in cases
	]
	return [replace(c, output=f"{spec.name} {c.output}") for c in compare_stages(own, pair, tolerance, spec.detector)]


def _shared_rows(case: Case, pair: tuple[str, str]) -> Case:
	"""Cuts the outputs of PyTorch and the engine to the rows that ONNX Runtime ran, if that is one of the pair."""
	whole = {PYTORCH, ENGINE}
	if not case.cpu_rows or whole.issuperset(pair):
		return case
	cut = {
		runner: {name: array[: case.cpu_rows] for name, array in case.outputs[runner].items()}
		for runner in whole & case.outputs.keys()
	}
	return replace(case, outputs=case.outputs | cut)


def _judge(spec: DetectorSpec, case: Case, outputs: Arrays, scales: dict[str, float], tolerance: float) -> _Verdict:
	judges = {"detections": Judge(spec.iou_threshold, False, scales["detections"])}
	if spec.proposal_iou_threshold is not None:
		judges["proposals"] = Judge(spec.proposal_iou_threshold, False, scales["proposals"], proposals=True)
	picks = []
	for image in range(len(outputs["count"])):
		tables = {
			stage: (all_ := case.candidates[stage])[all_[:, IMAGE] == image].astype(np.float64) for stage in judges
		}
		table = tables["detections"]
		rows = np.arange(len(table))
		if "proposals" in judges:
			result = _result(outputs, image, "proposals.")
			floors = case.candidates["floors"][image]
			known = _with_ties(judges["proposals"], tables["proposals"], result, floors, tolerance)
			kept = np.array(judges["proposals"].examine(image, known, result), np.int64)
			areas = np.full(len(known) + 1, np.nan)  # the last is for those that are no candidate
			areas[kept] = (result["boxes"][: len(kept), 2:] - result["boxes"][: len(kept), :2]).prod(1)
			area = areas[table[:, INDEX].astype(np.int64)]
			rows = np.flatnonzero((table[:, FROM_AREA] <= area) & (area < table[:, TO_AREA]))
		found = judges["detections"].examine(image, table[rows], _result(outputs, image, ""))
		picks.append([int(rows[row]) if row >= 0 else -1 for row in found])
	return {stage: judge.findings for stage, judge in judges.items()}, picks


def _result(outputs: Arrays, image: int, prefix: str) -> Result:
	names = {"count": "count", "boxes": "boxes", "scores": "scores", "classes": "labels"}
	return {role: outputs[prefix + name][image] for role, name in names.items()}


def _with_ties(judge: Judge, table: np.ndarray, result: Result, floors: np.ndarray, tolerance: float) -> np.ndarray:
	"""On a flat background thousands of anchors tie, and only some are stored.

	A proposal that is none of those is taken for one of the rest, with the best score that they have on its level.
	"""
	count = int(np.clip(result["count"][0], 0, len(result["scores"])))
	_, moved, off = judge.identify(table, result, count)
	levels = result["classes"][:count].clip(0, len(floors) - 1)
	rows = np.flatnonzero((np.maximum(moved, off) > tolerance) & np.isfinite(floors[levels, 0]))
	more = np.zeros((len(rows), table.shape[1]))
	more[:, CLASS] = levels[rows]
	more[:, BOX] = result["boxes"][rows]
	more[:, SHARE] = 1
	more[:, SLACK] = np.inf
	more[:, WEIGHT] = 1
	more[:, SCORE], more[:, THRESHOLD] = floors[levels[rows]].T
	more[:, SPAN] = (result["boxes"][rows, 2:] - result["boxes"][rows, :2]).max(1)
	return np.concatenate([table, more])


def _same_rows(ours: list[list[int]], theirs: list[list[int]]) -> list[tuple[int, int, int]]:
	"""The image, PyTorch's row and the other runner's row of each candidate that both kept."""
	return [
		(image, row, found.index(candidate))
		for image, (expected, found) in enumerate(zip(ours, theirs))
		for row, candidate in enumerate(expected)
		if candidate >= 0 and candidate in found
	]


def _masks(case: Case, actual: Arrays, rows: list[tuple[int, int, int]]) -> list[Finding]:
	"""A box at the border of two levels may be pooled from either."""
	errors = []
	for image, row, other in rows:
		options = (case.outputs[PYTORCH]["masks"][image, row], case.candidates["masks"][image, row])
		errors.append(min((np.abs(actual["masks"][image, other] - one) for one in options), key=np.sum))
	return [(overall(np.stack(errors)), f"masks are off by up to {np.max(errors):.3g}")] if errors else []


def _keypoints(case: Case, actual: Arrays, rows: list[tuple[int, int, int]]) -> list[Finding]:
	"""A keypoint may lie on any pixel of its box at which PyTorch's heatmap nearly ties with its peak.

	A box that is rounded up to another number of pixels has another heatmap, and is left out.
	"""
	errors = []
	scale = np.abs(case.candidates["heatmaps"]).max() or 1
	for image, row, other in rows:
		lengths, factors = case.candidates["grids"][image, row].reshape(2, 2)
		start, end = actual["boxes"][image, other].reshape(2, 2) * factors
		if (np.ceil((sides := (end - start).clip(1)) - 1e-4) == lengths).all():
			points = actual["keypoints"][image, other]
			pixels = (points[:, :2] * factors - start) / sides * lengths - 0.5
			nearest = pixels.round().clip(0, lengths - 1)
			bands = case.candidates["heatmaps"][image, row]
			there = np.take_along_axis(bands, ((nearest + 0.5) / lengths * BINS).astype(int)[..., None], 2)[..., 0]
			lower = bands.max((1, 2))[:, None] - np.column_stack([there, actual["keypoints_scores"][image, other]])
			errors.append(np.column_stack([lower / scale, (pixels - nearest) / lengths, points[:, 2] - 1]))
	return [(overall(np.abs(errors)), f"keypoints are off by up to {np.abs(errors).max():.3g}")] if errors else []
