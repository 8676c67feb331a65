"""The region proposal network."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torchvision.models.detection.rpn import RegionProposalNetwork

from .anchors import Anchors
from .boxes import decode, shorter_side
from .mixing import Part
from .ranking import LOWEST, pick, top_k
from .select import Selected, joined, select
from .transform import Canvas


class Proposals(Part):
	"""Replaces torchvision's region proposal network."""

	stock = RegionProposalNetwork
	replaces = ("forward", "filter_proposals", "_get_top_n_idx")
	anchor_generator: Anchors
	head: Any
	box_coder: Any
	pre_nms_top_n: Any
	post_nms_top_n: Any
	min_size: float
	nms_thresh: float
	score_thresh: float

	def padded(self, canvas: Canvas, features: Sequence[Tensor], rounds: int) -> Selected:
		"""Returns a fixed number of proposals for each image. Their scores are logits, and their classes are levels."""
		lengths = self.anchor_generator.lengths(features)
		bounds = self.anchor_generator.bounds(canvas)
		logits, deltas = (
			[level.permute(0, 2, 3, 1).flatten(1) for level in maps] for maps in self.head(list(features))
		)
		scores, rows = top_k(joined(logits, bounds), lengths, self.pre_nms_top_n(), bounds)
		table = joined([level.unflatten(1, (-1, 4)) for level in deltas], bounds)
		anchors = self.anchor_generator.at(rows, canvas.pixels, features)
		boxes = canvas.clip(decode(self.box_coder, pick(table, rows), anchors))
		valid = (scores > LOWEST) & (shorter_side(boxes) >= self.min_size)
		if self.score_thresh > 0:
			valid = valid & (scores.sigmoid() >= self.score_thresh)
		return select(boxes, scores, valid, None, self.nms_thresh, self.post_nms_top_n(), rounds)
