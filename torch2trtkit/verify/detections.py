"""Compares the results of NMS, in which a rounding error can reorder rows and keep or drop whole chains of boxes.

A result is held against the candidates that PyTorch gave to NMS. Greedy NMS has exactly one result in which
every detection is a candidate, no detection overlaps another by more than the threshold, and every other candidate is
suppressed by a better detection or finds the result full. The error is how far scores and overlaps must move for that
to hold.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..nms import NmsSpec
from ..report import Report
from .measure import overall
from .vectors import PYTORCH, Arrays, Case

_SMALLEST_BOX = 0.05
"""A box's error is relative to its longer side, or to this share of the largest coordinate if that is more."""

_Finding = tuple[float, str]
"""An error, infinite where no tolerance would do, and its description."""


@dataclass(frozen=True)
class Match:
    error: float | None
    detail: str
    rows: int
    picks: list[tuple[list[int], list[int]]]
    """For each image, the candidates that the reference kept and those that the other runner kept, in order."""


def match(spec: NmsSpec, cases: Sequence[Case], pair: tuple[str, str]) -> list[Match]:
    """One for each case."""
    scores = np.concatenate([case.candidates[spec.name][:, 3] for case in cases])
    scale = float(np.abs(scores[np.isfinite(scores)]).max(initial=0)) or 1.0
    matches = []
    for case in cases:
        expected, actual = (case.outputs[runner] for runner in pair)
        findings = list(_malformed(spec, expected, actual))
        picks = []
        for runner in () if findings else pair:
            judge = _Judge(spec, case.outputs[runner], scale)
            picks.append(judge.run(case.candidates[spec.name]))
            findings += [(error, f"{runner}: {detail}") for error, detail in judge.findings]
        error, detail = max(findings, key=lambda finding: finding[0], default=(0.0, ""))
        rows = expected[spec.outputs["scores"]].shape[1]
        matches.append(Match(error if math.isfinite(error) else None, detail, rows, list(zip(*picks))))
    return matches


def _malformed(spec: NmsSpec, expected: Arrays, actual: Arrays) -> Iterator[_Finding]:
    for name in spec.own_outputs:
        if actual[name].shape != expected[name].shape:
            yield math.inf, f"{name} has shape {list(actual[name].shape)} instead of {list(expected[name].shape)}"
        elif not (np.isfinite(actual[name]).all() and np.isfinite(expected[name]).all()):
            yield math.inf, f"{name} holds NaN or an infinity"
    if spec.limit and (problem := spec.limit_hit(actual[spec.limit].tolist())):
        yield math.inf, problem


class _Judge:
    """Examines one runner's result on one input."""

    def __init__(self, spec: NmsSpec, outputs: Arrays, scale: float) -> None:
        self._spec, self._scale = spec, scale
        self._result = {role: outputs[name] for role, name in spec.outputs.items()}
        self._score_errors: list[float] = []
        self.findings: list[_Finding] = []

    def run(self, candidates: np.ndarray) -> list[list[int]]:
        picks = []
        for image in range(len(self._result["count"])):
            table = candidates[candidates[:, 0] == image].astype(np.float64)
            result = {role: array[image] for role, array in self._result.items()}
            count = int(result.pop("count")[0])
            if not 0 <= count <= len(result["scores"]) or any(array[count:].any() for array in result.values()):
                self._find(math.inf, image, f"the count is {count}, which does not fit the rows that are not zero")
                count = 0
            elif (np.diff(result["scores"][:count]) > 0).any():
                self._find(math.inf, image, "the detections are not in order of score")
            picks.append(self._identify(image, table, result, count))
            self._check_choices(image, table, picks[-1], is_full=count == len(result["scores"]))
        if self._score_errors:
            errors = np.array(self._score_errors)
            self.findings.append((overall(errors), f"scores are off by up to {errors.max() * self._scale:.3g}"))
        return picks

    def _find(self, error: float, image: int, detail: str) -> None:
        self.findings.append((float(error), f"in image {image}, {detail}"))

    def _identify(self, image: int, table: np.ndarray, result: Arrays, count: int) -> list[int]:
        """Which candidate each detection is."""
        boxes, picks = table[:, 4:], []
        extent = np.abs(boxes[(table[:, 3] > self._spec.score_threshold) & np.isfinite(boxes).all(1)]).max(initial=0)
        free = np.isfinite(table).all(1)
        for row in range(count):
            box, score, label = (result[role][row] for role in ("boxes", "scores", "classes"))
            alike = free & (table[:, 2] == label)
            options = np.flatnonzero(alike & (table[:, 1] == result["indices"][row]) if "indices" in result else alike)
            found = f"detection {row} ({_describe(label, score, box)})"
            if not len(options):
                self._find(math.inf, image, f"{found} is none of PyTorch's candidates")
                continue
            sides = np.abs(boxes[options, 2:] - boxes[options, :2]).max(1)
            moved = np.sqrt(np.square(boxes[options] - box).mean(1)) / np.maximum(sides, _SMALLEST_BOX * extent or 1)
            off = np.abs(table[options, 3] - score) / self._scale
            best = int((moved + off).argmin())
            picks.append(int(options[best]))
            free[picks[-1]] = False
            self._score_errors.append(off[best])
            self._find(moved[best], image, f"{found} is nearest to the candidate {_row(table[picks[-1]])}")
        return picks

    def _check_choices(self, image: int, table: np.ndarray, picks: list[int], *, is_full: bool) -> None:
        spec, kept = self._spec, table[picks]
        above = (table[:, 3] - spec.score_threshold) / self._scale
        if picks:
            self._find(-above[picks].min(), image, f"{_row(kept[kept[:, 3].argmin()])} is below the score threshold")
            excess = np.triu(self._overlaps(kept, kept) - spec.iou_threshold, 1)
            first, second = np.unravel_index(excess.argmax(), excess.shape)
            self._find(excess.max(), image, f"{_row(kept[first])} should have suppressed {_row(kept[second])}")
        others = np.setdiff1d(np.flatnonzero(above > 0), picks)
        if not len(others):
            return
        excuse = above[others]
        if picks:
            lead = (table[others, 3, None] - kept[:, 3]) / self._scale
            apart = spec.iou_threshold - self._overlaps(table[others], kept)
            excuse = np.minimum(excuse, np.maximum(lead, apart).min(1))
            excuse = np.minimum(excuse, lead.max(1)) if is_full else excuse
        self._find(excuse.max(), image, f"{_row(table[others[excuse.argmax()]])} is missing")

    def _overlaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Intersection over union, and minus infinity for two that can never suppress one another."""
        a, b = (np.sort(rows[:, 4:].reshape(-1, 2, 2), axis=1).reshape(-1, 4) for rows in (first, second))
        a, b = a[:, None], b[None]
        with np.errstate(all="ignore"):
            shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
            overlap = shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)
        rivals = self._spec.class_agnostic | (first[:, None, 2] == second[None, :, 2])
        return np.where(rivals & (shared > 0), np.nan_to_num(overlap), -np.inf)


def _describe(label: float, score: float, box: np.ndarray) -> str:
    return f"class {int(label)}, score {score:.4g}, box [{', '.join(f'{x:.5g}' for x in box)}]"


def _row(candidate: np.ndarray) -> str:
    return f"({_describe(candidate[2], candidate[3], candidate[4:])})"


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


def require_detections(cases: Sequence[Case], report: Report) -> None:
    for spec in report.nms:
        if not any(case.outputs[PYTORCH][spec.outputs["count"]].any() for case in cases):
            raise report.error(
                "nothing was compared: the model finds no detections on any input.",
                spec.line,
                remedy="Load trained weights, and pass images with objects in them as `args` or `samples`.",
            )


def require_within_limits(cases: Sequence[Case], runner: str, report: Report) -> None:
    for spec in report.nms:
        for case in cases:
            if spec.limit and (problem := spec.limit_hit(case.outputs[runner][spec.limit].tolist())):
                raise report.error(f"NMS hits a limit on {case}: {problem}.", spec.line)
