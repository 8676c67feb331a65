"""Opens images, and draws detections on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from .errors import InputError

IMAGES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


class Detection(NamedTuple):
	"""One object that a detector has found in an image."""

	category: int
	score: float
	box: list[float]
	"""Corners, in pixels of the image."""


def open_image(path: Path) -> Image.Image:
	"""Opens an image in RGB, turned upright as an annotation tool shows it."""
	try:
		with Image.open(path) as image:
			upright = ImageOps.exif_transpose(image)
			if upright.mode.startswith("I;16"):  # which `convert` would clip
				upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
			return upright.convert("RGB")
	except Exception as error:  # Pillow has errors of many classes
		raise InputError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}.") from error


def as_frame(image: Image.Image) -> Tensor:
	"""Returns an RGB image as OpenCV gives a camera's frame: uint8 and BGR. The shape is [1, H, W, 3]."""
	pixels = torch.frombuffer(bytearray(image.tobytes("raw", "BGR")), dtype=torch.uint8)
	return pixels.view(1, image.height, image.width, 3)


def draw(frame: Tensor, objects: Sequence[Detection], names: Sequence[str]) -> Image.Image:
	"""Returns a frame as an image with the objects' boxes, names and scores."""
	image = Image.frombytes("RGB", (frame.shape[2], frame.shape[1]), frame.numpy().data, "raw", "BGR")
	pen = ImageDraw.Draw(image)
	line = max(1, max(image.size) // 300)
	for category, score, box in objects:
		colour = f"hsv({category * 137 % 360}, 100%, 100%)"
		pen.rectangle(box, outline=colour, width=line)
		pen.text((box[0], max(0, box[1] - 12 * line)), f"{names[category]} {score:.2f}", colour, font_size=10 * line)
	return image
