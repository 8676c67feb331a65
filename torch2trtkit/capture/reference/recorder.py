"""Records what goes into and comes out of each call of NMS while PyTorch runs the model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ...artifact.vectors import PYTORCH, Case
from ...errors import ExportError
from ...spec.nms import ROLES, NmsSpec

_MARGIN = 0.25
"""Candidates are kept down to this share of the largest score below the threshold: more than any sane tolerance."""


class NmsRecorder(TorchFunctionMode):
	"""A mode that records the inputs and results of each call of NMS."""

	def __init__(self, specs: Sequence[NmsSpec]) -> None:
		super().__init__()
		self._specs = specs
		self._calls: list[list[np.ndarray]] = []

	def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		result = func(*args, **(kwargs or {}))
		if func is torch.ops.torch2trtkit.nms.default:
			tensors = (t.float() if t.is_floating_point() else t for t in (*args[:2], *result))
			self._calls.append([np.array(tensor.numpy(force=True)) for tensor in tensors])
		return result

	@property
	def complete(self) -> bool:
		"""Returns whether the model has called NMS as often as its graph does."""
		return len(self._calls) == len(self._specs)

	def store(self, case: Case) -> None:
		"""Adds the candidates to `case`, and the outputs that the graph has beyond the model's."""
		if not self.complete:
			raise ExportError(
				f"the model calls NMS {len(self._calls)} times on {case}, but its graph has {len(self._specs)} calls.",
				*(spec.line for spec in self._specs),
				remedy="Remove any call whose result is not used.",
			)
		outputs = case.outputs[PYTORCH]
		for spec, (boxes, scores, *results) in zip(self._specs, self._calls):
			case.candidates[spec.name] = _candidates(spec, boxes, scores, *results[0:3:2])
			for role, name in spec.outputs.items():
				outputs.setdefault(name, results[ROLES.index(role)])
			if spec.limit:
				outputs[spec.limit] = np.zeros(len(scores), np.int32)


def _candidates(
	spec: NmsSpec, boxes: np.ndarray, scores: np.ndarray, count: np.ndarray, kept: np.ndarray
) -> np.ndarray:
	"""Returns twice as many of the best candidates as the limit, or as the result reaches to if that is more."""
	rows = []
	floor = spec.score_threshold - _MARGIN * np.abs(scores[scores > spec.score_threshold]).max(initial=0)
	for image, table in enumerate(scores):
		index, label = np.nonzero(table >= floor - _MARGIN * abs(spec.score_threshold))
		reach = table >= kept[image, -1] if count[image, 0] == kept.shape[1] else table > spec.score_threshold
		best = np.argsort(-table[index, label], kind="stable")[: 2 * max(spec.max_candidates, reach.sum())]
		index = index[best]
		label = label[best]
		box = boxes[image, index, label] if boxes.ndim == 4 else boxes[image, index]
		rows.append(np.column_stack([np.full(len(best), image), index, label, table[index, label], box]))
	return np.concatenate(rows).astype(np.float32)
