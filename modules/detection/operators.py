"""The operators of the detectors that an export writes in a form of its own."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("torch2trtkit::quotient", mutates_args=())
def _quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """One Div. torch's own translations take eight nodes for the signs, or go through floats."""
    return dividend // divisor


@torch.library.custom_op("torch2trtkit::suppress", mutates_args=())
def _suppress(
    boxes: Tensor, classes: Tensor, valid: Tensor, iou_threshold: float, by_class: int, rounds: int
) -> tuple[Tensor, Tensor]:
    """Which of each row of sorted candidates NMS keeps, and which it has not settled: none but in an export."""
    from torchvision.ops import nms

    kept = valid.new_zeros(valid.shape)
    for row in range(len(boxes)):
        for label in classes[row, valid[row]].unique():
            members = torch.where(valid[row] & (classes[row] == label))[0]
            kept[row, members[nms(boxes[row, members].float(), -members.float(), iou_threshold)]] = True
    return kept, torch.zeros_like(kept)


@_suppress.register_fake
def _flags(boxes: Tensor, classes: Tensor, valid: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    return valid.new_empty(valid.shape), valid.new_empty(valid.shape)


_quotient.register_fake(torch.add)
