"""The training images, each placed at random in the network's square."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_area
from torchvision.transforms.functional import pil_to_tensor

from ..common.pictures import open_image
from .folder import Sample


class Letterboxed(NamedTuple):
	"""An image inside the network's square, and where it lies there."""

	pixels: Tensor
	"""[3, size, size], uint8."""
	scale: Tensor
	offset: Tensor
	"""The corners of a box, in fractions of the image, times `scale` plus `offset` are pixels of the square."""


def letterbox(image: Image.Image, size: int, zoom: float = 1, place: Sequence[float] = (0.5, 0.5)) -> Letterboxed:
	"""Fits an image into a square of side `size`, keeping its aspect ratio and filling the rest with grey.

	`zoom` scales it further. `place` is its position across and down, each from 0 to 1.
	"""
	width, height = (max(1, round(side * zoom * size / max(image.size))) for side in image.size)
	left = round((size - width) * place[0])
	top = round((size - height) * place[1])
	square = Image.new("RGB", (size, size), (114, 114, 114))
	square.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
	return Letterboxed(pil_to_tensor(square), torch.tensor([width, height] * 2), torch.tensor([left, top] * 2))


class AugmentedDataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
	"""A training set of `length` random samples, each zoomed, moved and maybe mirrored.

	An item depends on its index alone.
	"""

	def __init__(self, samples: Sequence[Sample], size: int, length: int) -> None:
		self.samples = samples
		self.size = size
		self.length = length
		self.rows = max(1, *(len(sample.labels) for sample in samples))

	def __len__(self) -> int:
		return self.length

	def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
		"""Returns the pixels, and the targets as `yolo_loss` takes them."""
		rng = random.Random(index)
		sample = rng.choice(self.samples)
		placed = letterbox(open_image(sample.image), self.size, rng.uniform(0.75, 1.2), (rng.random(), rng.random()))
		pixels = placed.pixels
		labels = torch.tensor(sample.labels).view(-1, 5)
		whole = labels[:, 1:] * placed.scale + placed.offset
		if rng.random() < 0.5:
			pixels = pixels.flip(2)
			whole[:, [0, 2]] = self.size - whole[:, [2, 0]]
		boxes = whole.clamp(0, self.size)
		visible = torch.cat([labels[:, :1], boxes], 1)[box_area(boxes) > 0.3 * box_area(whole)]
		return pixels, torch.cat([visible, torch.zeros(self.rows - len(visible), 5)])
