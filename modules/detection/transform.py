"""Normalising, resizing and padding a batch of images of one size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from ..sizes import pad_to_multiple
from .mixing import Part
from .ranking import numbers


class Canvas(NamedTuple):
	"""Holds a batch of resized and padded images, and what maps their boxes back to the input."""

	pixels: Tensor
	"""[B, C, H, W]: the resized images, with zeros below and to the right of them."""
	extent: Tensor
	"""[4]: their width, height, width and height there. [B, 1, 4] if they differ in size, as is the next."""
	to_input: Tensor
	"""[4]: the factors that take a box back to the input's coordinates."""
	most_cells: Mapping[str, int] | None = None
	"""In a trace of images of no fixed size: the most pixels that each feature map can have."""

	def clip(self, boxes: Tensor) -> Tensor:
		"""Clips boxes to the resized images."""
		return boxes.relu().minimum(self.extent[:, None] if 1 < self.extent.ndim < boxes.ndim else self.extent)

	@classmethod
	def joined(cls, parts: Sequence[Canvas]) -> Canvas:
		"""Pads canvases of one image each to the largest, as torchvision does with a list."""
		if len(parts) == 1:
			return parts[0]
		pixels, extents, factors, _ = zip(*parts)
		height, width = (reduce(torch.sym_max, (one.shape[axis] for one in pixels)) for axis in (2, 3))
		padded = [F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2])) for one in pixels]
		return cls(torch.cat(padded), torch.stack(extents)[:, None], torch.stack(factors)[:, None])


class Transform(Part):
	"""Replaces torchvision's transform for a batch of images of one size."""

	stock = GeneralizedRCNNTransform
	replaces = ("forward", "normalize", "resize", "batch_images", "max_by_axis", "postprocess")
	min_size: Any
	max_size: int
	fixed_size: Any
	size_divisible: int
	image_mean: Any
	image_std: Any

	def resized_size(self, height: int, width: int) -> tuple[int, int]:
		"""Returns the height and width to which torchvision resizes such an image."""
		if self.fixed_size is not None:
			return self.fixed_size[1], self.fixed_size[0]
		scale = min(self.min_size[-1] / min(height, width), self.max_size / max(height, width))
		return math.floor(height * scale), math.floor(width * scale)

	def padded(self, images: Tensor, size: Sequence[int] | None = None) -> Canvas:
		"""Normalises, resizes and pads `images` [B, C, H, W].

		`size` stands for `resized_size` in a trace, which cannot follow that function's rounding.
		"""
		size = self.resized_size(*images.shape[2:]) if size is None else size
		mean, std = (images.new_tensor(list(values)).view(-1, 1, 1) for values in (self.image_mean, self.image_std))
		pixels = F.interpolate((images - mean) / std, size, mode="bilinear", align_corners=False)
		before, after = (numbers([width, height] * 2, images).float() for height, width in (images.shape[2:], size))
		return Canvas(pad_to_multiple(pixels, self.size_divisible), after, before / after)
