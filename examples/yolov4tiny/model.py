"""The network of Darknet's yolov4-tiny.cfg, and the detector that adds resizing, decoding and NMS."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torch2trtkit.modules import NMS, Detections, Preprocess, Upsample

SIZE = 416
STRIDES = (32, 16)
ANCHORS = (((81, 82), (135, 169), (344, 319)), ((10, 14), (23, 27), (37, 58)))
"""Width and height in pixels at 416 x 416, for each head."""


class Head(NamedTuple):
	"""How the predictions of one of the two heads are decoded."""

	anchors: tuple[tuple[float, float], ...]
	"""Width and height in pixels of the input."""
	scale_xy: float = 1.05
	"""Darknet's scale_x_y, which lets a centre reach the edge of its cell."""


def default_heads(size: int) -> tuple[Head, ...]:
	"""Returns the heads that this example trains, for an input of `size` x `size`."""
	return tuple(Head(tuple((w * size / SIZE, h * size / SIZE) for w, h in anchors)) for anchors in ANCHORS)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
	"""Returns Darknet's basic layer: a convolution, batch normalization and a leaky ReLU."""
	return nn.Sequential(
		nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1)
	)


class CspBlock(nn.Module):
	"""Doubles the channels and halves the size. Only half of the channels take the deep path."""

	def __init__(self, channels: int) -> None:
		super().__init__()
		self.split = channels // 2
		self.entry = convolution(channels, channels)
		self.first = convolution(self.split, self.split)
		self.second = convolution(self.split, self.split)
		self.merge = convolution(channels, channels, 1)
		self.pool = nn.MaxPool2d(2)

	def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
		"""Returns the block's result, and the deep path's features at the input's size."""
		x = self.entry(x)
		first = self.first(x[:, self.split :])
		features = self.merge(torch.cat([self.second(first), first], 1))
		return self.pool(torch.cat([x, features], 1)), features


class YoloV4Tiny(nn.Module):
	"""The network, which makes N predictions for an image: one for each cell and anchor of its two heads."""

	corners: Tensor
	strides: Tensor
	anchors: Tensor
	scales: Tensor
	margins: Tensor

	def __init__(
		self, names: Sequence[str], size: int = SIZE, heads: Sequence[Head] = (), *, stretches: bool = False
	) -> None:
		"""`stretches` says that it was trained on images that were stretched to the square, and not letterboxed."""
		super().__init__()
		self.names = list(names)
		self.size = size
		self.heads = tuple(heads) or default_heads(size)
		self.stretches = stretches
		self.width = 5 + len(names)
		self.stem = nn.Sequential(convolution(3, 32, stride=2), convolution(32, 64, stride=2))
		self.blocks = nn.ModuleList(CspBlock(channels) for channels in (64, 128, 256))
		self.neck = nn.Sequential(convolution(512, 512), convolution(512, 256, 1))
		self.lateral = convolution(256, 128, 1)
		self.upsample = Upsample(scale_factor=2)
		self.coarse = self._head(256, 512)
		self.fine = self._head(384, 256)

		rows = [
			(column * stride, row * stride, stride, width, height, scale, (scale - 1) / 2)
			for stride, (anchors, scale) in zip(STRIDES, self.heads)
			for row in range(size // stride)
			for column in range(size // stride)
			for width, height in anchors
		]
		tables = torch.tensor(rows).split([2, 1, 2, 1, 1], 1)
		for name, table in zip(("corners", "strides", "anchors", "scales", "margins"), tables):
			self.register_buffer(name, table.clone(), persistent=False)

	def _head(self, inputs: int, hidden: int) -> nn.Sequential:
		last = nn.Conv2d(hidden, 3 * self.width, 1)
		assert last.bias is not None
		nn.init.constant_(last.bias[4 :: self.width], math.log(0.01))  # almost no cell holds an object
		return nn.Sequential(convolution(inputs, hidden), last)

	def forward(self, images: Tensor) -> Tensor:
		"""Returns the logits of each prediction's centre, size, objectness and classes.

		`images` is [B, 3, size, size], RGB from 0 to 1. The result is [B, N, 5 + classes].
		"""
		x = self.stem(images)
		for block in self.blocks:
			x, features = block(x)
		x = self.neck(x)
		maps = self.coarse(x), self.fine(torch.cat([self.upsample(self.lateral(x)), features], 1))
		return torch.cat([one.permute(0, 2, 3, 1).unflatten(3, (3, self.width)).flatten(1, 3) for one in maps], 1)

	def decode(self, logits: Tensor) -> tuple[Tensor, Tensor]:
		"""Turns logits into boxes, [B, N, 4] as centre and size in pixels, and scores, [B, N, classes]."""
		sigmoids = logits.sigmoid()
		centres = self.corners + (sigmoids[..., :2] * self.scales - self.margins) * self.strides
		sizes = logits[..., 2:4].clamp(-8, 8).exp() * self.anchors
		return torch.cat([centres, sizes], 2), sigmoids[..., 4:5] * sigmoids[..., 5:]


class Detector(nn.Module):
	"""The network with resizing, decoding and NMS, which is what is exported. `options` are those of `NMS`."""

	def __init__(self, network: YoloV4Tiny, score_threshold: float = 0.05, **options: Any) -> None:
		super().__init__()
		self.preprocess = Preprocess(network.size, fit="stretch" if network.stretches else "letterbox", bgr=True)
		self.network = network
		self.nms = NMS(0.45, score_threshold, box_format="cxcywh", **options)
		self.eval()

	def forward(self, frames: Tensor) -> Detections:
		"""Returns the padded detections of uint8 BGR frames, [B, H, W, 3], with boxes in their pixels."""
		found = self.nms(*self.network.decode(self.network(self.preprocess(frames))))
		return found._replace(boxes=self.preprocess.to_frame(found.boxes, frames))
