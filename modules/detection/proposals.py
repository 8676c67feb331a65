"""The region proposal network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.rpn import RegionProposalNetwork

from .anchors import Anchors
from .boxes import decode, shorter_side
from .mixing import Part
from .select import LOWEST, Selected, pick, select, top_k
from .transform import Canvas


class Proposals(Part):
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

    def padded(self, canvas: Canvas, features: Sequence[Tensor], rounds: int, most: int | None) -> Selected:
        """The scores are logits, and the classes are levels. No level has more than `most` anchors."""
        logits, deltas = (torch.cat([_rows(level) for level in maps], 1) for maps in self.head(list(features)))
        scores, rows = top_k(logits, self.anchor_generator.lengths(features), self.pre_nms_top_n(), most)
        anchors = self.anchor_generator.at(rows, canvas.pixels, features)
        boxes = canvas.clip(decode(self.box_coder, pick(deltas.unflatten(1, (-1, 4)), rows), anchors))
        valid = (scores > LOWEST) & (shorter_side(boxes) >= self.min_size)
        if self.score_thresh > 0:
            valid = valid & (scores.sigmoid() >= self.score_thresh)
        return select(boxes, scores, valid, None, self.nms_thresh, self.post_nms_top_n(), rounds)


def _rows(level: Tensor) -> Tensor:
    """In the order of the anchors."""
    return level.permute(0, 2, 3, 1).flatten(1)
