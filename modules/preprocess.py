"""From a camera's frames to a model's input, and from the model's boxes back to the frames."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_FITS = ("letterbox", "stretch", "crop")


class Preprocess(nn.Module):
	"""Resizes and normalizes uint8 frames [B, H, W, 3] of any size into RGB floats [B, 3, h, w].

	The resize is OpenCV's bilinear one, which has no antialiasing. Resized sides are rounded half to even, and an odd
	pixel of padding or cropping goes to the bottom or the right. Frames may be int32, as TensorRT before 8.5 has
	no uint8.

	Args:
		size: The result's side, or its (h, w).
		fit: "letterbox" fits the whole frame and centres it. "stretch" fills the result. "crop" fits the frame's
			shorter side and keeps the centre.
		bgr: Whether the frames are BGR, as OpenCV reads them.
		mean: Subtracted from the values, which are from 0 to 1. One number, or one each for red, green and blue.
		std: Divides them after that.
		fill: The grey of a letterbox's borders, from 0 to 255.
	"""

	mean: Tensor
	std: Tensor

	def __init__(
		self,
		size: int | Sequence[int],
		*,
		fit: str = "letterbox",
		bgr: bool = False,
		mean: float | Sequence[float] | None = None,
		std: float | Sequence[float] | None = None,
		fill: float = 114,
	) -> None:
		super().__init__()
		self.size = tuple(size) if isinstance(size, Sequence) else (size, size)
		if len(self.size) != 2 or not all(isinstance(side, int) and side > 0 for side in self.size):
			raise ValueError(f"size is {size!r}, but must be a positive whole number or two of them.")
		if fit not in _FITS:
			raise ValueError(f"fit is {fit!r}, but must be one of {_FITS}.")
		if not 0 <= fill <= 255:
			raise ValueError(f"fill is {fill!r}, but must be from 0 to 255.")
		self.fit = fit
		self.bgr = bgr
		self.fill = float(fill)
		self.register_buffer("mean", _for_each_channel("mean", 0.0 if mean is None else mean), persistent=False)
		self.register_buffer("std", _for_each_channel("std", 1.0 if std is None else std), persistent=False)
		if not (self.std > 0).all():
			raise ValueError(f"std is {std!r}, but must be above 0.")

	def forward(self, frames: Tensor) -> Tensor:
		"""Returns the model's input for a batch of frames."""
		length, resized, start = self._place(frames)[..., None]
		# Each of these has a row for each axis. Numerators are whole, which float32 holds exactly.
		places = torch.arange(max(self.size), dtype=torch.float32, device=frames.device) - start
		steps = 2 * resized
		position = ((2 * places + 1) * length - resized).relu()
		before = (position / steps).floor()
		weights = (position - before * steps) / steps
		neighbours = torch.minimum(torch.stack([before, before + 1]), length - 1).long()

		images = frames.float()  # first, as TensorRT can do nothing else with uint8
		for axis, side in enumerate(self.size):
			first, second = (images.index_select(axis + 1, indices) for indices in neighbours[:, axis, :side])
			images = first + (second - first) * weights[axis, :side].reshape(-1, *[1] * (2 - axis))
		images = images.permute(0, 3, 1, 2)
		if self.bgr:
			images = images.flip(1)
		if self.fit == "letterbox":
			inside = (places >= 0) & (places < resized)
			images = torch.where(inside[0, : self.size[0], None] & inside[1, : self.size[1]], images, self.fill)
		return ((images / 255 - self.mean) / self.std).to(self.mean.dtype)

	def to_frame(self, boxes: Tensor, frames: Tensor) -> Tensor:
		"""Maps corners [B, N, 4] from the result's pixels to those of `frames`, and clips them to the frames."""
		length, resized, start = self._place(frames, (1, 0, 1, 0))
		if boxes.shape[-1] != 4:
			raise ValueError(f"boxes must be corners [B, N, 4], but have the shape {list(boxes.shape)}.")
		return torch.minimum(((boxes - start) * (length / resized)).relu(), length)

	def extra_repr(self) -> str:
		"""Describes the settings when the module is printed."""
		return f"{self.size}, fit={self.fit!r}, bgr={self.bgr}"

	def _place(self, frames: Tensor, axes: Sequence[int] = (0, 1)) -> Tensor:
		"""Returns rows of the frame's length along `axes`, its resized length, and where it starts in the result.

		This is arithmetic on sizes, which TensorRT does once for each shape. It has no branch, and divides nothing
		negative, which would take many more operators.
		"""
		if frames.dtype not in (torch.uint8, torch.int32) or frames.ndim != 4 or frames.shape[3] != 3:
			raise ValueError(
				f"frames must be int32 or uint8 [B, H, W, 3], but are {frames.dtype} {list(frames.shape)}."
			)
		lengths = frames.shape[1:3]
		columns = []
		for axis, side in enumerate(self.size):
			resized: Any = _divide_half_to_even(lengths[axis] * self.size[1 - axis], lengths[1 - axis])
			if self.fit == "letterbox":
				resized = torch.sym_max(torch.sym_min(resized, side), 1)
			else:
				resized = torch.sym_max(resized, side) if self.fit == "crop" else side
			start = torch.sym_max(side - resized, 0) // 2 - torch.sym_max(resized - side, 0) // 2
			columns.append((lengths[axis], resized, start))
		return torch.tensor([[columns[axis][row] for axis in axes] for row in range(3)], device=frames.device).float()


def _for_each_channel(name: str, given: float | Sequence[float]) -> Tensor:
	values = torch.as_tensor(given, dtype=torch.float32).flatten()
	if len(values) not in (1, 3) or not values.isfinite().all():
		raise ValueError(f"{name} is {given!r}, but must be one number or three.")
	return values.expand(3)[:, None, None].clone()


def _divide_half_to_even(numerator: int, denominator: int) -> int:
	is_odd = numerator // denominator - 2 * (numerator // (2 * denominator))
	return (2 * numerator + denominator - 1 + is_odd) // (2 * denominator)
