"""The second stage of Faster R-CNN and Mask R-CNN."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import RoIHeads

from .boxes import decode, shorter_side
from .mixing import Part
from .ranking import LOWEST, largest, pick
from .roi_align import RoIAlign
from .select import Selected, select_among_best
from .transform import Canvas

SMALLEST_SIDE = 1e-2
"""torchvision drops smaller detections."""


class Heads(Part):
	"""Replaces torchvision's RoIHeads, which turns proposals into detections and masks."""

	stock = RoIHeads
	replaces = ("forward", "postprocess_detections")
	box_roi_pool: RoIAlign
	mask_roi_pool: RoIAlign
	box_coder: Any
	box_head: Any
	box_predictor: Any
	mask_head: Any
	mask_predictor: Any
	has_mask: Any
	score_thresh: float
	nms_thresh: float
	detections_per_img: int

	def padded(
		self, canvas: Canvas, features: Mapping[str, Tensor], proposals: Selected, candidates: int | None, rounds: int
	) -> tuple[Selected, Tensor]:
		"""Returns the detections, and [B] whether some beyond the best `candidates` may be missing."""
		pooled = self.box_roi_pool.padded(features, proposals.boxes, canvas)
		logits, deltas = self.box_predictor(self.box_head(pooled))
		regions = proposals.used.shape[1]
		classes = logits.shape[1] - 1
		scores = logits.softmax(1)[:, 1:].reshape(-1, regions, classes)
		scores = torch.where(proposals.used[..., None], scores, -1)
		# A region's scores add up to 1, so only so many can be above the threshold.
		most = min(classes, max(1, int(1 / self.score_thresh))) if self.score_thresh > 0 else classes
		every = torch.arange(classes, device=scores.device).expand_as(scores)
		scores, kinds = largest(scores, most) if most < classes else (scores, every)
		labels = kinds + 1
		rows = labels + torch.arange(regions, device=scores.device)[:, None] * (classes + 1)
		deltas = pick(deltas.view(-1, regions * (classes + 1), 4), rows.flatten(1))
		sources = proposals.boxes[:, :, None].expand(-1, -1, most, -1).flatten(1, 2)
		boxes = canvas.clip(decode(self.box_coder, deltas, sources))
		scores = scores.flatten(1)
		valid = (scores > max(self.score_thresh, -0.5)) & (shorter_side(boxes) >= SMALLEST_SIDE)
		settings = self.nms_thresh, self.detections_per_img, rounds, candidates
		return select_among_best(boxes, torch.where(valid, scores, LOWEST), labels.flatten(1), *settings)

	def padded_masks(self, canvas: Canvas, features: Mapping[str, Tensor], found: Selected) -> Tensor:
		"""Returns each detection's mask over its own box: [B, M, 28, 28] with the stock head."""
		logits = self.mask_predictor(self.mask_head(self.mask_roi_pool.padded(features, found.boxes, canvas)))
		# The clamp changes no value. It shows in the graph that each region reads only its own masks.
		masks = pick(logits.flatten(2), found.classes.view(-1, 1).clamp(0, logits.shape[1] - 1)).sigmoid()
		return torch.where(found.used[..., None, None], masks.view(-1, found.used.shape[1], *logits.shape[2:]), 0)
