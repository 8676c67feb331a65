"""Holds one result of NMS against its candidates, as a rounding error can keep or drop whole chains of boxes.

Greedy NMS has exactly one result in which every detection is a candidate, no detection overlaps another by more than
the threshold, and every other candidate is suppressed by a better detection or finds the result full. The error is how
far scores, boxes and overlaps must move for that to hold.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from .measure import OUTLIER, overall

IMAGE = 0
INDEX = 1
CLASS = 2
SCORE = 3
BOX = slice(4, 8)
THRESHOLD, SPAN, SHARE, SLACK, WEIGHT = range(8, 13)
"""The columns of a table of candidates, which docs/files.md explains."""

_SMALLEST_BOX = 0.05
"""A box's error is relative to its longer side, or to this share of the largest coordinate if that is more."""

Finding = tuple[float, str]
"""An error, infinite where no tolerance would do, and its description."""
Result = Mapping[str, np.ndarray]
"""One image's count, and its padded boxes, scores, classes and maybe indices."""


class Judge:
	"""Checks one runner's NMS results against the candidates, image by image. `scale` is that of the scores.

	Every single detection is held to the tolerance. Proposals are a step on the way and come by the thousand, so they
	are measured as the elements of any tensor are.
	"""

	def __init__(self, iou_threshold: float, class_agnostic: bool, scale: float, *, proposals: bool = False) -> None:
		self._iou_threshold = iou_threshold
		self._class_agnostic = class_agnostic
		self._scale = scale
		self._noun = "proposal" if proposals else "detection"
		self._leeway = OUTLIER if proposals else 1
		self._score_errors: list[float] = []
		self._box_errors: list[float] = []
		self._findings: list[Finding] = []

	@property
	def findings(self) -> list[Finding]:
		"""The (error, description) pairs from the images so far, with the overall errors of scores and boxes."""
		if not self._score_errors:
			return self._findings
		scores = np.array(self._score_errors)
		boxes = np.array(self._box_errors)
		return [
			*self._findings,
			(overall(scores), f"scores are off by up to {scores.max() * self._scale:.3g}"),
			(overall(boxes), f"boxes are off by up to {boxes.max():.3g} of their size"),
		]

	def examine(self, image: int, table: np.ndarray, result: Result) -> list[int]:
		"""Checks one image's result against its `table` of candidates, and records the findings.

		Returns the row of `table` that each detection matches, or -1 where there is none.
		"""
		rows = {role: array for role, array in result.items() if role != "count"}
		count = int(result["count"][0])
		if not 0 <= count <= len(rows["scores"]) or any(array[count:].any() for array in rows.values()):
			self._find(math.inf, image, f"the count is {count}, which does not fit the rows that are not zero")
			count = 0
		elif (np.diff(rows["scores"][:count]) > 0).any():
			self._find(math.inf, image, f"the {self._noun}s are not in order of score")
		picks, moved, off = self.identify(table, rows, count)
		self._score_errors += off[picks >= 0].tolist()
		self._box_errors += moved[picks >= 0].tolist()
		if count:
			row = int(moved.argmax())
			found = f"{self._noun} {row} ({_describe(*(rows[role][row] for role in ('classes', 'scores', 'boxes')))})"
			nearest = f"nearest to the candidate {_row(table[picks[row]])}" if picks[row] >= 0 else None
			self._find(moved[row], image, f"{found} is {nearest or _NONE}")
		self._check_choices(image, table, picks[picks >= 0], is_full=count == len(rows["scores"]))
		return picks.tolist()

	def _find(self, error: float, image: int, detail: str) -> None:
		self._findings.append((float(error) / self._leeway, f"in image {image}, {detail}"))

	def identify(self, table: np.ndarray, result: Result, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
		"""Matches each detection to the nearest candidate that no better detection took.

		Returns three arrays of length `count`: the candidate's row (or -1), the box's error and the score's error.
		"""
		picks = np.full(count, -1)
		moved = np.full(count, np.inf)
		off = np.full(count, np.inf)
		finite = np.isfinite(table[:, : BOX.stop]).all(1)
		extent = np.abs(table[finite & (table[:, SCORE] > table[:, THRESHOLD]), BOX]).max(initial=0)
		for label in np.unique(result["classes"][:count]):
			rows = np.flatnonzero(result["classes"][:count] == label)
			options = np.flatnonzero(finite & (table[:, CLASS] == label))
			alike = table[options]
			squares = sum(
				np.square(ours[:, None] - theirs) for ours, theirs in zip(result["boxes"][rows].T, alike.T[BOX])
			)
			distances = np.sqrt(squares / 4) / np.maximum(alike[:, SPAN], _SMALLEST_BOX * extent or 1)
			gaps = np.abs(result["scores"][rows, None] - alike[:, SCORE]) / self._scale
			costs = distances + gaps
			if "indices" in result:
				costs[result["indices"][rows, None] != alike[:, INDEX]] = np.inf
			for number, row in enumerate(rows if len(options) else ()):
				if np.isfinite(costs[number, best := costs[number].argmin()]):
					picks[row] = options[best]
					weight = alike[best, WEIGHT]
					moved[row] = distances[number, best] * weight
					off[row] = gaps[number, best] * weight
					costs[:, best] = np.inf
		return picks, moved, off

	def _check_choices(self, image: int, table: np.ndarray, picks: np.ndarray, *, is_full: bool) -> None:
		weights = table[:, WEIGHT] / self._scale
		above = (table[:, SCORE] - table[:, THRESHOLD]) * weights
		excuse = np.minimum(above, table[:, SLACK])
		if len(picks):
			for margin, fault in ((above, "is below the score threshold"), (table[:, SLACK], "is too small")):
				self._find(-margin[picks].min(), image, f"{_row(table[picks[margin[picks].argmin()]])} {fault}")
			if is_full:
				excuse = np.minimum(excuse, (table[:, SCORE] - table[picks, SCORE].min()) * weights)
		excuse[picks] = 0
		groups = table[:, CLASS] * (not self._class_agnostic)
		for group in np.unique(groups[picks]):
			rows = picks[groups[picks] == group]
			others = np.flatnonzero((groups == group) & (excuse > 0))
			kept = table[rows]
			excess = np.triu(self._excess(kept, kept), 1)
			first, second = np.unravel_index(excess.argmax(), excess.shape)
			self._find(excess.max(), image, f"{_row(kept[first])} should have suppressed {_row(kept[second])}")
			lead = (table[others, SCORE, None] - kept[:, SCORE]) * np.minimum(weights[others, None], weights[rows])
			excuse[others] = np.minimum(excuse[others], np.maximum(lead, -self._excess(table[others], kept)).min(1))
		if (excuse > 0).any():
			worst = int(np.where(excuse > 0, excuse, 0).argmax())
			self._find(excuse[worst], image, f"{_row(table[worst])} is missing")

	def _excess(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
		"""Returns by how much each pair's intersection over union exceeds the threshold.

		It counts for less where clipping left only part of a box.
		"""
		a, b = (np.sort(rows[:, BOX].reshape(-1, 2, 2), axis=1).reshape(-1, 4).T for rows in (first, second))
		a = a[:, :, None]
		share = np.minimum.outer(*(rows[:, SHARE] * rows[:, WEIGHT] for rows in (first, second)))
		with np.errstate(all="ignore"):
			width, height = ((np.minimum(a[n + 2], b[n + 2]) - np.maximum(a[n], b[n])).clip(0) for n in (0, 1))
			shared = width * height
			overlap = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
		return np.where(shared > 0, (np.nan_to_num(overlap) - self._iou_threshold) * share, -np.inf)


_NONE = "none of PyTorch's candidates"


def _describe(label: float, score: float, box: np.ndarray) -> str:
	return f"class {int(label)}, score {score:.4g}, box [{', '.join(f'{x:.5g}' for x in box)}]"


def _row(candidate: np.ndarray) -> str:
	return f"({_describe(candidate[CLASS], candidate[SCORE], candidate[BOX])})"


def score_scale(tables: list[np.ndarray]) -> float:
	"""Returns the largest finite magnitude of a score in the tables of candidates, or 1 if that is 0."""
	scores = np.concatenate([table[:, SCORE] for table in tables])
	return float(np.abs(scores[np.isfinite(scores)]).max(initial=0)) or 1.0


def worst(findings: list[Finding]) -> tuple[float | None, str]:
	"""Returns the largest error among the findings and its description, as a `Check` holds them: None for infinity."""
	error, detail = max(findings, key=lambda finding: finding[0], default=(0.0, ""))
	return (max(error, 0.0) if math.isfinite(error) or error < 0 else None), detail


def malformed(names: Iterable[str], expected: Result, actual: Result, limit_hit: str | None) -> Iterator[Finding]:
	"""Yields what no tolerance covers: an output's other shape, its NaN or infinity, and a limit that was hit."""
	for name in names:
		if actual[name].shape != expected[name].shape:
			yield math.inf, f"{name} has shape {list(actual[name].shape)} instead of {list(expected[name].shape)}"
		elif not (np.isfinite(actual[name]).all() and np.isfinite(expected[name]).all()):
			yield math.inf, f"{name} holds NaN or an infinity"
	if limit_hit:
		yield math.inf, limit_hit
