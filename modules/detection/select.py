"""Choosing rows by score, with results of a fixed shape."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import operators  # noqa: F401  (registers them)
from .ranking import LOWEST, best, fenced, pick


class Selected(NamedTuple):
	"""Holds the best rows of each image. Those not in use are zero."""

	used: Tensor
	boxes: Tensor
	scores: Tensor
	classes: Tensor
	has_room: Tensor
	"""[B]: whether the last row is not in use."""
	unsettled: Tensor
	"""[B]: whether the rounds of an exported NMS ran out on a row that may belong to the result."""


def quotient(dividend: Tensor, divisor: Tensor | int) -> Tensor:
	"""Returns `dividend // divisor`, for integers that are not negative."""
	divisor = divisor if isinstance(divisor, Tensor) else dividend.new_tensor(divisor)
	return torch.ops.torch2trtkit.quotient.default(dividend, divisor)


def joined(parts: Sequence[Tensor], bounds: Sequence[int] | None) -> Tensor:
	"""Concatenates `parts` along axis 1. With `bounds` on their lengths, zeros follow, up to a fixed length.

	That leaves the batch as the only dynamic axis from here on. Where a fused region of TensorRT 8.5 has more than one,
	it runs at the largest shapes of the profile, or does not build.
	"""
	if bounds is None:
		return torch.cat(list(parts), 1)
	return torch.ops.torch2trtkit.joined.default(list(parts), sum(bounds) + 1)


def select(
	boxes: Tensor, scores: Tensor, valid: Tensor, classes: Tensor | None, iou_threshold: float, count: int, rounds: int
) -> Selected:
	"""Runs greedy NMS within each of G groups of K candidates, and returns the best `count` of all groups.

	Without `classes`, a group is a class: `boxes` is [B, G, K, 4] and the others are [B, G, K]. With them there is one
	group, and no axis for it. Each group is in order of score.
	"""
	if classes is None:
		boxes, scores, _ = _marked(boxes, torch.where(valid, scores, LOWEST), None, iou_threshold, count)
		valid = scores > LOWEST
	else:
		boxes, scores, valid, classes = (part[:, None] for part in (boxes, scores, valid, classes))
	_, groups, k = scores.shape
	labels = (torch.zeros_like(scores) if classes is None else classes.to(scores.dtype)).flatten(0, 1)
	flags = torch.ops.torch2trtkit.suppress.default(
		boxes.flatten(0, 1), labels, valid.flatten(0, 1), float(iou_threshold), int(classes is not None), int(rounds)
	)
	kept, unsettled = (flag.view(-1, groups * k) for flag in flags)
	scores = scores.flatten(1)
	top, rows = best(torch.where(kept, scores, LOWEST), count)
	found = quotient(rows, k) if classes is None else pick(classes.flatten(1), rows)
	may_differ = torch.where(unsettled, scores, 2 * LOWEST).amax(1, keepdim=True) >= top
	return _in_one_table(top > LOWEST, pick(boxes.flatten(1, 2), rows), top, found, may_differ)


def select_among_best(
	boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, count: int, rounds: int, most: int | None
) -> tuple[Selected, Tensor]:
	"""Runs `select` on the best `most` of `scores` [B, P], which is `LOWEST` for a row that is no candidate.

	Also returns, as [B], whether the result may lack one of the others.
	"""
	total = scores.shape[1]
	k = min(total, max(most or total, count))
	parts = _marked(boxes[:, None], scores[:, None], classes[:, None].to(scores.dtype), iou_threshold, count)
	boxes, scores, classes = (part.squeeze(1) for part in parts)
	scores, rows = best(scores, k)
	found = select(pick(boxes, rows), scores, scores > LOWEST, pick(classes, rows), iou_threshold, count, rounds)
	return found, (scores[:, k - 1] > (LOWEST if k < total else 1)) & found.has_room


def _marked(
	boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float, count: int
) -> Sequence[Tensor]:
	"""The same tensors. The exact form of an export chooses from these."""
	tensors = boxes, scores, scores if classes is None else classes
	if not torch.compiler.is_exporting():
		return tensors
	return torch.ops.torch2trtkit.candidates.default(*tensors, float(iou_threshold), int(classes is not None), count)


def _in_one_table(used: Tensor, boxes: Tensor, scores: Tensor, classes: Tensor, may_differ: Tensor) -> Selected:
	"""Later regions then need a single input for all of these."""
	values = torch.cat([boxes, scores[..., None], classes[..., None].to(boxes.dtype)], 2)
	flags = [torch.where(flag, 1.0, 0.0)[..., None] for flag in (used, may_differ)]
	table = fenced(torch.cat([torch.where(used[..., None], values, 0), *flags], 2))
	last = table[:, table.shape[1] - 1]
	classes = table[..., 5].int().long()  # through int32, so that TensorRT 8 needs no test for an overflow
	return Selected(table[..., 6] > 0.5, table[..., :4], table[..., 4], classes, last[:, 6] < 0.5, last[:, 7] > 0.5)
