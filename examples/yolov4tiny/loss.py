"""YOLOv4's loss: CIoU for the boxes, and binary cross-entropy for objectness and classes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, box_iou, complete_box_iou_loss

from .model import STRIDES, YoloV4Tiny

_MATCH_IOU = 0.3
"""Besides the anchor that fits an object's shape best, each that overlaps it by this much learns it."""
_IGNORE_IOU = 0.7
"""A prediction that overlaps an object by this much is not taught that there is none."""


def yolo_loss(network: YoloV4Tiny, logits: Tensor, targets: Tensor) -> Tensor:
	"""Returns the mean loss of a batch's images.

	`logits` is [B, N, 5 + classes]. `targets` is [B, T, 5]: class, x1, y1, x2, y2 in pixels, with unused rows zero.
	"""
	boxes = box_convert(network.decode(logits)[0], "cxcywh", "xyxy")
	with torch.no_grad():
		image, target, prediction = assign(network, targets[..., 1:])
		wanted = targets[image, target]
		holds_object = torch.zeros_like(logits[..., 4]).index_put_((image, prediction), logits.new_ones(()))
		counts = (box_iou(boxes, targets[..., 1:]).amax(2) < _IGNORE_IOU) | (holds_object > 0)
		classes = F.one_hot(wanted[:, 0].long(), len(network.names)).to(logits.dtype)
	place = complete_box_iou_loss(boxes[image, prediction], wanted[:, 1:], reduction="sum")
	objectness = F.binary_cross_entropy_with_logits(logits[..., 4], holds_object, counts.float(), reduction="sum")
	kind = F.binary_cross_entropy_with_logits(logits[image, prediction, 5:], classes, reduction="sum")
	return (5 * place + objectness + kind) / len(logits)


def assign(network: YoloV4Tiny, boxes: Tensor) -> tuple[Tensor, ...]:
	"""Matches targets, [B, T, 4] as corners, to the anchors in their cells that fit their shapes.

	Returns the indices of the image, the target and the prediction of each match.
	"""
	centres, sizes = box_convert(boxes, "xyxy", "cxcywh")[:, :, None].split(2, 3)
	options = []
	first = 0
	for stride in STRIDES:
		cells = network.size // stride
		column, row = (centres / stride).long().clamp(0, cells - 1).unbind(3)
		options.append(first + (row * cells + column) * 3 + torch.arange(3, device=boxes.device))
		first += cells * cells * 3
	predictions = torch.cat(options, 2)
	anchors = network.anchors[predictions]
	shared = torch.minimum(sizes, anchors).prod(3)
	fit = shared / (sizes.prod(3) + anchors.prod(3) - shared)
	image, target, option = torch.where((fit > 0) & ((fit > _MATCH_IOU) | (fit == fit.amax(2, keepdim=True))))
	return image, target, predictions[image, target, option]
