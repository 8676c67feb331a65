"""Mean average precision, with pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from .errors import InputError
from .pictures import Detection

MAP_TOLERANCE = 0.01
"""In mAP, between an export and PyTorch."""


class Annotation(NamedTuple):
	"""One labelled object in an image."""

	category: int
	box: list[float]
	"""Corners, in pixels of the image."""
	is_crowd: bool = False


class MeanAveragePrecision(NamedTuple):
	"""COCO's mAP at an IoU of 0.5, and its mean over the thresholds from 0.5 to 0.95."""

	at_iou_50: float
	overall: float

	def __str__(self) -> str:
		return f"mAP@0.5 {self.at_iou_50:.4f}  mAP@0.5:0.95 {self.overall:.4f}"


def measure(
	truth: Sequence[Sequence[Annotation]], found: Sequence[Sequence[Detection]], classes: int
) -> MeanAveragePrecision:
	"""Computes the mAP of detections against annotations. `truth` and `found` have a list for each image."""
	from pycocotools.cocoeval import COCOeval  # training needs only the types in this file

	if not any(truth):
		raise InputError("no held-out image has a label, so there is nothing to measure.")
	with contextlib.redirect_stdout(io.StringIO()):
		evaluation = COCOeval(_coco(truth, classes), _coco(found, classes), "bbox")
		evaluation.evaluate()
		evaluation.accumulate()
		evaluation.summarize()
	return MeanAveragePrecision(float(evaluation.stats[1]), float(evaluation.stats[0]))


def _entry(image: int, one: Annotation | Detection) -> dict[str, Any]:
	x1, y1, x2, y2 = one.box
	kind = {"score": one.score} if isinstance(one, Detection) else {"iscrowd": int(one.is_crowd)}
	box = [x1, y1, x2 - x1, y2 - y1]
	return {"image_id": image, "category_id": int(one.category), "bbox": box, "area": box[2] * box[3], **kind}


def _coco(images: Sequence[Sequence[Annotation | Detection]], classes: int) -> Any:
	from pycocotools.coco import COCO

	entries = [_entry(number, one) for number, objects in enumerate(images) for one in objects]
	coco = COCO()
	coco.dataset = {
		"images": [{"id": number} for number in range(len(images))],
		"categories": [{"id": number} for number in range(classes)],
		"annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],  # 0 means "no match"
	}
	coco.createIndex()
	return coco
