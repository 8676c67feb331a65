"""How far a route's outputs are from those of PyTorch in exact fp32."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch2trtkit.compare.difference import difference

from .workload import Outputs, Run

MATCH_IOU = 0.5
"""The IoU above which two detections of one class match."""


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turns TF32 off in cuDNN's convolutions for a block. Matrix products are without it by default."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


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
