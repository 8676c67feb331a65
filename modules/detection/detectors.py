"""The detectors as a whole: from a batch of images to padded detections."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD

from .anchors import Anchors
from .boxes import decode
from .heads import Heads
from .keypoints import padded_keypoints
from .mixing import Part
from .proposals import Proposals
from .ranking import LOWEST, largest, pick, top_k
from .results import CANDIDATES_HIT, PROPOSAL_ROUNDS_HIT, ROUNDS_HIT, by_size, stacked, trimmed
from .select import Selected, joined, quotient, select, select_among_best
from .transform import Canvas, Transform

Padded = dict[str, Tensor]


class Detector(Part):
	"""Replaces one of torchvision's detectors with a form whose tensors have fixed shapes.

	It trains as torchvision's. In eval mode each image gets the result that torchvision gives for that image alone.
	"""

	replaces: ClassVar[tuple[str, ...]] = ("forward", "eager_outputs", "postprocess_detections")
	backbone: Any
	transform: Transform
	# The limits of an export's fast path. PyTorch has none.
	max_candidates = 3840
	max_rounds = 32
	max_proposal_rounds = 64

	@property
	def keys(self) -> tuple[str, ...]:
		"""Returns the keys of torchvision's result, in its order."""
		return ("boxes", "scores", "labels")

	def forward(self, images: Sequence[Tensor], targets: Any = None) -> Any:
		"""Returns a dict of detections for each image, or torchvision's losses in training."""
		if self.training:
			return super().forward(images, targets)
		results: dict[int, Padded] = {}
		for places in by_size(images):
			batch = stacked(images, places)
			results.update(zip(places, trimmed(self.padded(batch), self.keys, batch.shape[2:])))
		return [results[place] for place in range(len(images))]

	def features(self, canvas: Canvas) -> Mapping[str, Tensor]:
		"""Runs the backbone, and returns its feature maps by name."""
		features = self.backbone(canvas.pixels)
		return {"0": features} if isinstance(features, Tensor) else features

	def padded(
		self, *batches: Tensor, sizes: Sequence[Sequence[int]] = (), most_cells: Mapping[str, int] | None = None
	) -> Padded:
		"""Returns the outputs of an engine, which docs/detection.md lists, for a batch or for several of one image.

		A trace of images of no fixed size passes their resized `sizes`, and the `most_cells` of each feature map.
		"""
		parts = [self.transform.padded(*batch) for batch in zip_longest(batches, sizes)]
		canvas = Canvas.joined(parts)._replace(most_cells=most_cells)
		candidates = self.max_candidates if torch.compiler.is_exporting() else None
		found, limit, more = self._detect(canvas, self.features(canvas), candidates)
		return {
			"count": _count(found),
			"boxes": found.boxes * canvas.to_input,
			"scores": found.scores,
			"labels": found.classes,
			"limit": (limit + _flag(found.unsettled, ROUNDS_HIT)).int(),
			**more,
		}

	@abstractmethod
	def _detect(
		self, canvas: Canvas, features: Mapping[str, Tensor], candidates: int | None
	) -> tuple[Selected, Tensor | int, Padded]:
		"""The detections on the canvas, the limits hit before their NMS, and any more outputs."""


class TwoStageDetector(Detector):
	"""Replaces Faster, Mask and Keypoint R-CNN."""

	stock = GeneralizedRCNN
	replaces = ("forward", "eager_outputs")
	rpn: Proposals
	roi_heads: Heads
	max_candidates = 2048
	max_rounds = 16

	@property
	def keys(self) -> tuple[str, ...]:
		"""Returns the keys of torchvision's result, in its order."""
		heads: Any = self.roi_heads
		masks = ("masks",) * heads.has_mask()
		return ("boxes", "labels", "scores", *masks, *("keypoints", "keypoints_scores") * heads.has_keypoint())

	def _detect(
		self, canvas: Canvas, features: Mapping[str, Tensor], candidates: int | None
	) -> tuple[Selected, Tensor | int, Padded]:
		proposals = self.rpn.padded(canvas, list(features.values()), self.max_proposal_rounds)
		found, cut = self.roi_heads.padded(canvas, features, proposals, candidates, self.max_rounds)
		more = {"masks": self.roi_heads.padded_masks(canvas, features, found)} if "masks" in self.keys else {}
		more |= padded_keypoints(self.roi_heads, canvas, features, found) if "keypoints" in self.keys else {}
		more |= {
			"proposals.count": _count(proposals),
			"proposals.boxes": proposals.boxes,
			"proposals.scores": proposals.scores,
			"proposals.labels": proposals.classes.int(),
		}
		return found, _flag(cut, CANDIDATES_HIT) + _flag(proposals.unsettled, PROPOSAL_ROUNDS_HIT), more


class _OneStageDetector(Detector):
	head: Any
	box_coder: Any
	score_thresh: float
	nms_thresh: float
	topk_candidates: int
	detections_per_img: int


class RetinaNetDetector(_OneStageDetector):
	"""Replaces RetinaNet."""

	stock: ClassVar[type] = RetinaNet
	anchor_generator: Anchors

	def _detect(
		self, canvas: Canvas, features: Mapping[str, Tensor], candidates: int | None
	) -> tuple[Selected, Tensor | int, Padded]:
		levels = list(features.values())
		k = self.topk_candidates
		bounds = self.anchor_generator.bounds(canvas)
		outputs = {name: joined([rows], bounds) for name, rows in self.head(levels).items()}
		logits = outputs["cls_logits"]
		classes = outputs["cls_logits"].shape[2]
		weights = outputs["bbox_ctrness"].sigmoid() if self.stock is FCOS else None

		def scored(values: Tensor, weights: Tensor | None) -> Tensor:
			return values.sigmoid() if weights is None else (values.sigmoid() * weights).sqrt()

		# A level's k best pairs of anchor and class belong to the k anchors whose best class scores highest.
		peaks = scored(logits.amax(2, keepdim=True), weights).flatten(1)
		peaks, rows = top_k(peaks, self.anchor_generator.lengths(levels), k, bounds)
		anchors = self.anchor_generator.at(rows, canvas.pixels, levels)
		boxes = canvas.clip(decode(self.box_coder, pick(outputs["bbox_regression"], rows), anchors)).flatten(1, 2)
		scores = scored(pick(logits, rows), None if weights is None else pick(weights, rows))
		scores = torch.where(peaks[..., None] > LOWEST, scores, LOWEST).flatten(1)
		scores, pairs = (part.flatten(1) for part in top_k(scores, [k * classes] * len(levels), k))

		rows = quotient(pairs, classes)
		scores = torch.where(scores > self.score_thresh, scores, LOWEST)
		settings = self.nms_thresh, self.detections_per_img, self.max_rounds, candidates
		found, cut = select_among_best(pick(boxes, rows), scores, pairs - rows * classes, *settings)
		return found, _flag(cut, CANDIDATES_HIT), {}


class FCOSDetector(RetinaNetDetector):
	"""Replaces FCOS, which is RetinaNet's selection with scores weighted by centre-ness."""

	stock = FCOS


class SSDDetector(_OneStageDetector):
	"""Replaces SSD and SSDlite."""

	stock = SSD
	anchor_generator: Any

	def _detect(
		self, canvas: Canvas, features: Mapping[str, Tensor], candidates: int | None
	) -> tuple[Selected, Tensor | int, Padded]:
		levels = list(features.values())
		pixels = canvas.pixels
		outputs = self.head(levels)
		anchors = self.anchor_generator(ImageList(pixels, [tuple(pixels.shape[2:])]), levels)[0]
		deltas = outputs["bbox_regression"]
		boxes = canvas.clip(decode(self.box_coder, deltas, anchors.expand_as(deltas)))
		scores = outputs["cls_logits"].softmax(2)[..., 1:].transpose(1, 2)
		scores, rows = largest(scores, min(self.topk_candidates, len(anchors)))
		limits = (self.nms_thresh, self.detections_per_img, self.max_rounds)
		found = select(pick(boxes, rows), scores, scores > self.score_thresh, None, *limits)
		return found._replace(classes=torch.where(found.used, found.classes + 1, 0)), 0, {}


def _count(found: Selected) -> Tensor:
	return torch.where(found.used, 1.0, 0.0).sum(1, keepdim=True).int()


def _flag(condition: Tensor, bit: int) -> Tensor:
	return torch.where(condition, bit, 0)
