"""Reads picture files, and makes a model's input of them."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..artifact.file_kinds import head_of
from ..errors import ExportError, summarize

SUFFIXES = (".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")
"""What a file may hold, whatever its suffix. Pillow would hand some other formats to other programs."""
_GREY = 114
"""The padding of a letterbox, as in YOLO."""


def open_picture(path: Path) -> Image.Image:
	"""Returns a picture in 8-bit RGB, turned as its EXIF data says. Alpha is dropped, as by torchvision and OpenCV."""
	head_of(path, "a picture")
	try:
		with warnings.catch_warnings():
			warnings.simplefilter("ignore")  # about EXIF data, transparency and the number of pixels
			with Image.open(path, formats=_FORMATS) as file:
				picture = ImageOps.exif_transpose(file)
			if picture.mode.startswith("I;16") or (picture.mode == "I" and file.format == "PNG"):
				picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))  # `convert` would clip
			if picture.mode not in ("I", "F"):
				return picture.convert("RGB")
	except UnidentifiedImageError:
		raise ExportError(f"{path} is damaged, or is no JPEG or PNG picture.", remedy="Replace or remove it.") from None
	except Exception as error:  # Pillow has errors of many classes
		raise ExportError(f"{path} cannot be read.", summarize(error), remedy="Replace or remove it.") from None
	raise ExportError(f"{path} has pixels of 32 bits, whose range is not known.", remedy="Pass it as a .npy file.")


@dataclass(frozen=True)
class Preprocessing:
	"""How a picture becomes one row of an input: `(resized * scale - mean) / std`."""

	width: int
	height: int
	channels: int
	resize: str
	"""One of "stretch", "letterbox" and "crop". The last two keep the aspect ratio and the centre."""
	scale: float
	mean: tuple[float, ...]
	std: tuple[float, ...]
	"""Each has one number, or one for each channel in the input's order."""
	is_bgr: bool
	is_channels_last: bool
	dtype: str

	def apply(self, picture: Image.Image) -> np.ndarray:
		"""Returns an RGB picture as [C, H, W], or as [H, W, C]."""
		pixels = np.atleast_3d(np.asarray(self._resized(picture.convert("RGB" if self.channels == 3 else "L"))))
		values = ((pixels[..., ::-1] if self.is_bgr else pixels) * self.scale - self.mean) / self.std
		return np.ascontiguousarray(values if self.is_channels_last else values.transpose(2, 0, 1), self.dtype)

	def _resized(self, picture: Image.Image) -> Image.Image:
		size = self.width, self.height
		if self.resize == "stretch":
			return picture.resize(size, Image.Resampling.BILINEAR)
		if self.resize == "crop":
			return ImageOps.fit(picture, size, Image.Resampling.BILINEAR)
		ratio = min(self.width / picture.width, self.height / picture.height)
		width, height = (max(1, round(side * ratio)) for side in picture.size)
		boxed = Image.new(picture.mode, size, (_GREY,) * self.channels)
		corner = (self.width - width) // 2, (self.height - height) // 2
		boxed.paste(picture.resize((width, height), Image.Resampling.BILINEAR), corner)
		return boxed

	def __str__(self) -> str:
		colours = "grey" if self.channels == 1 else "BGR" if self.is_bgr else "RGB"
		low, high = ((np.array([[0], [255]]) * self.scale - self.mean) / self.std).tolist()
		layout = "NHWC" if self.is_channels_last else "NCHW"
		size = f"{self.resize} to height {self.height} and width {self.width}"
		return f"{size}, {colours}, {layout}, {self.dtype} from {min(low):.3g} to {max(high):.3g}"
