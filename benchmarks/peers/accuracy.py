"""How far a route's outputs are from those of PyTorch in exact fp32."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch2trtkit.compare.outputs import difference

from .subject import Outputs, Run

SAME_OBJECT = 0.5
"""The overlap above which two detections of one class are partners."""


@contextmanager
def without_tf32() -> Iterator[None]:
    """Matrix products are exact by default; convolutions are not."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def error(expected: Outputs, actual: Outputs) -> float | None:
    """The smallest `tolerance` that every output would pass, or None if none would, as with NaN."""
    pairs = zip(expected, actual, strict=True)
    errors = [difference(one.float().cpu().numpy(), other.float().cpu().numpy())[0] for one, other in pairs]
    return None if None in errors else max(filter(None, errors), default=0.0)


def detection_error(expected: Outputs, actual: Outputs) -> tuple[float | None, int]:
    """The error of the partners' boxes and scores, and how many detections on either side have no partner."""
    sides = [[part.float().cpu() for part in side] for side in (expected, actual)]
    (boxes, scores, classes), (other_boxes, other_scores, other_classes) = sides
    overlaps = box_iou(boxes, other_boxes).nan_to_num() * (classes[:, None] == other_classes)
    rows = []
    columns = []
    while overlaps.numel() and overlaps.max() > SAME_OBJECT:
        row, column = divmod(int(overlaps.argmax()), len(other_boxes))
        overlaps[row] = 0
        overlaps[:, column] = 0
        rows.append(row)
        columns.append(column)
    found = error((boxes[rows], scores[rows]), (other_boxes[columns], other_scores[columns])) if rows else None
    return found, len(boxes) + len(other_boxes) - 2 * len(rows)


def top1(classify: Run, batches: Iterable[Tensor]) -> Tensor:
    return torch.cat([classify(batch)[0].argmax(1) for batch in batches])
