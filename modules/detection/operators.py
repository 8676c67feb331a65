"""The operators of the detectors that an export writes in a form of its own."""

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("torch2trtkit::quotient", mutates_args=())
def _quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
	"""One Div. torch's own translations take eight nodes for the signs, or go through floats."""
	return dividend // divisor


@torch.library.custom_op("torch2trtkit::joined", mutates_args=())
def _joined(parts: list[Tensor], length: int) -> Tensor:
	"""`parts` along axis 1, and zeros up to `length`. A trace of that could not prove that they fit."""
	rest = length - sum(part.shape[1] for part in parts)
	return torch.cat([*parts, parts[0].new_zeros(parts[0].shape[0], rest, *parts[0].shape[2:])], 1)


@_joined.register_fake
def _joined_shape(parts: list[Tensor], length: int) -> Tensor:
	return parts[0].new_empty(parts[0].shape[0], length, *parts[0].shape[2:])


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


@torch.library.custom_op("torch2trtkit::candidates", mutates_args=())
def _candidates(
	boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, by_class: int, count: int
) -> tuple[Tensor, Tensor, Tensor]:
	"""The same tensors, which an export marks as all that NMS chooses from. See `passes.nms.exact`."""
	return _copies(boxes, scores, classes)


def _copies(boxes: Tensor, scores: Tensor, classes: Tensor, *settings: Any) -> tuple[Tensor, Tensor, Tensor]:
	return boxes.clone(), scores.clone(), classes.clone()


_candidates.register_fake(_copies)
_quotient.register_fake(torch.add)
