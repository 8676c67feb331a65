"""How far a route's outputs are from those of PyTorch in exact fp32."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch2trtkit.compare.difference import difference

from .workload import Outputs, Run, Runner, Workload

MATCH_IOU = 0.5
"""The IoU above which two detections of one class match."""


def exact(function: Callable[..., Any], *args: Any) -> Any:
	"""Calls `function` with TF32 off in cuDNN's convolutions. Matrix products are without it by default."""
	with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
		return function(*args)


class Reference:
	"""The model's outputs and top-1 classes in exact fp32, which every route is compared with."""

	def __init__(self, workload: Workload) -> None:
		self._detects = workload.detects
		self._crops = [*workload.held_out, *workload.new_crops]
		self._outputs = workload.read(exact(workload.model, *workload.args))
		self._classes = exact(top1, workload.core, self._crops) if self._crops else None

	def compare(self, runner: Runner) -> dict[str, Any]:
		"""Calls a route, and returns the fields of its row that say how right it is."""
		outputs = runner.read(runner.call())
		if self._detects:
			found, unmatched = detection_error(self._outputs, outputs)
			return {"error": found, "unmatched": unmatched, "detections": len(self._outputs[0])}
		fields = {"error": error(runner.expected or self._outputs, outputs)}
		if self._classes is not None and runner.classify:
			same = (top1(runner.classify, self._crops) == self._classes).view(2, -1)
			fields["top1"], fields["top1_new_crops"] = same.float().mean(1).tolist()
			fields["crops"] = same.shape[1]
		return fields


def error(expected: Outputs, actual: Outputs) -> float | None:
	"""Returns the smallest `tolerance` that every output would pass, or None if none would, as with NaN."""
	pairs = zip(expected, actual, strict=True)
	errors = [difference(one.float().cpu().numpy(), other.float().cpu().numpy())[0] for one, other in pairs]
	return None if None in errors else max(filter(None, errors), default=0.0)


def detection_error(expected: Outputs, actual: Outputs) -> tuple[float | None, int]:
	"""Matches detections by class and IoU. Returns the matches' error, and how many on either side have none."""
	sides = [[part.float().cpu() for part in side] for side in (expected, actual)]
	(boxes, scores, classes), (other_boxes, other_scores, other_classes) = sides
	overlaps = box_iou(boxes, other_boxes).nan_to_num() * (classes[:, None] == other_classes)
	rows = []
	columns = []
	while overlaps.numel() and overlaps.max() > MATCH_IOU:
		row, column = divmod(int(overlaps.argmax()), len(other_boxes))
		overlaps[row] = 0
		overlaps[:, column] = 0
		rows.append(row)
		columns.append(column)
	found = error((boxes[rows], scores[rows]), (other_boxes[columns], other_scores[columns])) if rows else None
	return found, len(boxes) + len(other_boxes) - 2 * len(rows)


def top1(classify: Run, batches: Iterable[Tensor]) -> Tensor:
	"""Returns the top-1 class of every image in the batches."""
	return torch.cat([classify(batch)[0].argmax(1) for batch in batches])
