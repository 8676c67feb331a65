"""A detector's results as tensors of fixed shapes."""

from typing import Any

import torch
from torch import Tensor, nn

from . import is_detector


class PaddedDetector(nn.Module):
	"""Runs one of torchvision's detectors on a batch [B, C, H, W], and returns one dict of fixed shapes.

	It has `count` [B, 1], and the detector's own keys as [B, M, ...], where M is its `detections_per_img`. Unused rows
	are zero. Unlike a list of results, this exports with a dynamic batch, and with no size that depends on the data.
	"""

	def __init__(self, detector: nn.Module) -> None:
		super().__init__()
		if not is_detector(detector):
			raise TypeError(f"a {type(detector).__name__} is not one of torchvision's detectors.")
		self.detector: Any = detector
		self.training = detector.training

	def forward(self, images: Tensor) -> dict[str, Tensor]:
		"""Returns the padded detections of each image."""
		results = self.detector(images)
		rows = getattr(self.detector, "roi_heads", self.detector).detections_per_img
		count = torch.tensor([[len(found["boxes"])] for found in results], dtype=torch.int32, device=images[0].device)
		return {"count": count} | {
			key: torch.stack([pad_rows(one[key], rows) for one in results]) for key in results[0]
		}


def pad_rows(value: Tensor, rows: int) -> Tensor:
	"""Appends zeros to `value`, up to `rows` along its first axis."""
	return torch.cat([value, value.new_zeros(rows - len(value), *value.shape[1:])])


def pasted(masks: Tensor, boxes: Tensor, size: Any) -> Tensor:
	"""Pastes `masks` [..., S, S] into an image at their `boxes` as torchvision does, and returns [..., 1, *size]."""
	cells = masks.shape[-1] + 2  # torchvision gives a mask a border of zeros
	centres = (boxes[..., 2:] + boxes[..., :2]) * 0.5
	halves = (boxes[..., 2:] - boxes[..., :2]) * 0.5 * (cells / (cells - 2))
	starts = (centres - halves).int().float()
	lengths = ((centres + halves).int().float() - starts + 1).clamp(min=1)

	def weights(axis: int) -> Tensor:
		places = torch.arange(size[1 - axis], device=masks.device).float() - starts[..., axis, None]
		inside = (places >= 0) & (places < lengths[..., axis, None])
		read = torch.where(inside, (places + 0.5) * (cells / lengths[..., axis, None]) - 0.5, 0)
		return (1 - (read[..., None] - torch.arange(1, cells - 1, device=masks.device).float()).abs()).relu()

	return (weights(1) @ (masks @ weights(0).mT)).unsqueeze(-3)
