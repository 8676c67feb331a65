"""Measures how far each element of a decision is from turning out otherwise."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ..compare.blocks import blocks
from ..compare.scale import FEWEST_FOR_SCALE, deviation, rms
from ..graph.decisions import Decision, Kind
from ..graph.edit import attribute, operand
from ..spec.precisions import FP16
from ..spec.targets import EXPORTER_OPSET
from .options import Options
from .single_node import Operator

_LEAST_SCALE = 0.01
"""However little the scores vary, their scale is this share of their magnitude, to leave room for float32's noise."""
_STEPS = {"Ceil": (-1, 0), "Floor": (0, 1), "Round": (-0.5, 0.5)}
"""The ends of the scores that give a whole number, from that number."""


class NearTies:
	"""Gives up to `width` options for each element of one decision, from the arrays of one run."""

	def __init__(self, decision: Decision, arrays: Mapping[ir.Value, np.ndarray], width: int) -> None:
		self._decision = decision
		self._arrays = arrays
		self._scores = arrays[decision.scores]
		along = attribute(decision.softmax, "axis") if decision.softmax else None
		if decision.softmax and along is not None and (along - decision.axis) % self._scores.ndim == 0:
			self._scores = arrays[operand(decision.softmax)]
		self._result = arrays[decision.result]
		self._width = width
		if decision.kind is Kind.SORT and self._scores.size == self._result.size:
			self._scores = np.where(np.isnan(self._scores), np.float32(np.inf), self._scores).reshape(
				self._result.shape
			)

	def at(self, places: np.ndarray) -> Options:
		"""Returns the options of the elements at these places of the flattened result."""
		made = self._result.reshape(-1)[places]
		if self._is_exact:
			return Options.certain(made)
		with np.errstate(invalid="ignore", over="ignore"):
			if self._decision.kind.ranks:
				scores, values, gaps = self._rivals(places)
			else:
				scores = self._operand(self._scores, places)
				values, gaps = self._neighbours(made[:, None], scores, places)
			margins = gaps / np.minimum(np.maximum(np.abs(scores), self._scale), self._largest_scale)
		margins = np.where(gaps == 0, 0, np.where(np.isnan(margins), np.inf, margins)).astype(np.float32)
		return Options(values.astype(made.dtype), margins)

	@cached_property
	def _is_exact(self) -> bool:
		"""Scores that are all whole numbers have not been rounded, and those with a NaN have no order."""
		scores = self._scores
		if labels := self._decision.labels:
			places = self._arrays[labels]
			if places.shape != scores.shape[-1:] or self._result.size * places.size != scores.size:
				return True  # it only looks like an argmax
		if self._decision.kind is Kind.SORT and self._largest is None:
			return True
		is_whole = all(np.array_equal(scores[index], np.rint(scores[index])) for index in blocks(scores.shape))
		return is_whole or bool(np.isnan(scores.min()))

	@cached_property
	def _scale(self) -> float:
		return rms(self._scores) or 1.0

	@cached_property
	def _largest_scale(self) -> float:
		"""An offset that all scores share does not make their ties any nearer."""
		if self._scores.size < FEWEST_FOR_SCALE:
			return math.inf
		return max(FP16.spreads * deviation(self._scores), _LEAST_SCALE * self._scale)

	def _operand(self, array: np.ndarray, places: np.ndarray) -> np.ndarray:
		return np.broadcast_to(array, self._result.shape).flat[places][:, None]

	def _neighbours(self, made: np.ndarray, scores: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
		"""Returns the values next to those that were `made`, and how far the scores are from giving each."""
		decision = self._decision
		if decision.kind is Kind.STEP:
			return self._steps(made, scores)
		values = np.tile([-1, 0, 1] if decision.kind is Kind.SIGN else [False, True], (len(made), 1))
		threshold = self._operand(self._arrays[decision.against], places) if decision.against else 0
		return values, np.where(values == made, 0, np.abs(scores - threshold))

	def _steps(self, made: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
		values = np.clip(made + np.arange(self._width, dtype=np.float64) - self._width // 2, *self._range)
		cast = np.where(values > 0, 0, -1), np.where(values < 0, 0, 1)
		below, above = _STEPS.get(self._decision.reader.op_type, cast)
		gaps = np.maximum(np.maximum(values + below - scores, scores - values - above), 0)
		return values, np.where(values == made, 0, gaps)

	@cached_property
	def _range(self) -> tuple[float, float]:
		"""Results that fit a byte stay in it, where one step more would wrap from white to black."""
		least = self._result.min()
		most = self._result.max()
		fitting = (ends for ends in ((0, 255), (-128, 127)) if ends[0] <= least and most <= ends[1])
		return next(fitting, (-math.inf, math.inf))

	def _rivals(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
		"""Returns the score at each element's rank, the places that rank around it, and their distances from it."""
		scores, order = self._sorted
		outer, ranked, inner = scores.shape
		row, rank, column = np.unravel_index(places, (outer, self._ranks, inner))
		width = min(self._width, ranked)
		window = (
			row[:, None],
			np.clip(rank - width // 2, 0, ranked - width)[:, None] + np.arange(width),
			column[:, None],
		)
		own = scores[row, rank, column][:, None]
		values = self._arrays[labels][order[window]] if (labels := self._decision.labels) else order[window]
		return own, values, np.where(scores[window] == own, 0, np.abs(scores[window] - own))

	@cached_property
	def _largest(self) -> bool | None:
		"""Whether the largest score ranks first. None for what only looks like a sort."""
		scores = self._scores
		order = self._result
		if self._decision.kind is not Kind.SORT:
			return self._decision.largest
		if scores.shape != order.shape or order.min() < 0 or order.max() >= order.shape[-1]:
			return None
		ordered = np.take_along_axis(scores, order, -1)
		pairs = ordered[..., :-1], ordered[..., 1:]
		return True if np.greater_equal(*pairs).all() else False if np.less_equal(*pairs).all() else None

	@cached_property
	def _ranks(self) -> int:
		return self._result.size * self._scores.shape[self._decision.axis] // self._scores.size

	@cached_property
	def _sorted(self) -> list[np.ndarray]:
		"""The best scores and their places, along the middle one of three axes."""
		shape = self._scores.shape
		axis = self._decision.axis % len(shape)
		count = np.array([min(shape[axis], self._ranks + self._width - 1)], np.int64)
		top_k = Operator("TopK", {"axis": 1, "largest": int(bool(self._largest))}, 2, EXPORTER_OPSET)
		return top_k([self._scores.reshape(math.prod(shape[:axis]), shape[axis], -1), count])
