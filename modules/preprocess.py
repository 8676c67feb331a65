"""From a camera's frames to a model's input, and from the model's boxes back to the frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_FITS = ("letterbox", "stretch", "crop")


class _Placement(NamedTuple):
    """Where one side of a frame lies in the result. These are tensors, so that no branch depends on a frame's size."""

    length: Tensor
    resized: Tensor
    start: Tensor
    """Below 0 if the frame is cropped."""


class Preprocess(nn.Module):
    """Resizes and normalizes uint8 frames [B, H, W, 3] of any size into RGB floats [B, 3, h, w].

    The resize is OpenCV's bilinear one, which has no antialiasing. Resized sides are rounded half to even, and an odd
    pixel of padding or cropping goes to the bottom or the right.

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
        placements = self._place(frames)
        images = frames.float()  # first, as TensorRT can do nothing else with uint8
        inside = []
        for axis, placement, side in zip((1, 2), placements, self.size):
            places = torch.arange(side, device=frames.device) - placement.start
            inside.append((places >= 0) & (places < placement.resized))
            images = _resample(images, axis, places, placement)
        images = images.permute(0, 3, 1, 2)
        if self.bgr:
            images = images.flip(1)
        if self.fit == "letterbox":
            images = torch.where(inside[0][:, None] & inside[1], images, self.fill)
        return ((images / 255 - self.mean) / self.std).to(self.mean.dtype)

    def to_frame(self, boxes: Tensor, frames: Tensor) -> Tensor:
        """Maps corners [B, N, 4] from the result's pixels to those of `frames`, and clips them to the frames."""
        rows, columns = self._place(frames)
        if boxes.shape[-1] != 4:
            raise ValueError(f"boxes must be corners [B, N, 4], but have the shape {list(boxes.shape)}.")
        length, resized, start = (torch.stack([x, y, x, y]).float() for x, y in zip(columns, rows))
        return torch.minimum(((boxes - start) * (length / resized)).relu(), length)

    def extra_repr(self) -> str:
        """Describes the settings when the module is printed."""
        return f"{self.size}, fit={self.fit!r}, bgr={self.bgr}"

    def _place(self, frames: Tensor) -> list[_Placement]:
        if frames.dtype != torch.uint8 or frames.ndim != 4 or frames.shape[3] != 3:
            raise ValueError(f"frames must be uint8 [B, H, W, 3], but are {frames.dtype} {list(frames.shape)}.")
        lengths = [torch.full((), side, dtype=torch.int64, device=frames.device) for side in frames.shape[1:3]]
        placements = []
        for length, side, other_length, other_side in zip(lengths, self.size, lengths[::-1], self.size[::-1]):
            in_proportion = _divide_half_to_even(length * other_side, other_length)
            least, most = {"letterbox": (1, side), "stretch": (side, side), "crop": (side, None)}[self.fit]
            resized = in_proportion.clamp(least, most)
            placements.append(_Placement(length, resized, torch.div(side - resized, 2, rounding_mode="trunc")))
        return placements


def _for_each_channel(name: str, given: float | Sequence[float]) -> Tensor:
    values = torch.as_tensor(given, dtype=torch.float32).flatten()
    if len(values) not in (1, 3) or not values.isfinite().all():
        raise ValueError(f"{name} is {given!r}, but must be one number or three.")
    return values.expand(3)[:, None, None].clone()


def _divide_half_to_even(numerator: Tensor, denominator: Tensor) -> Tensor:
    whole = torch.div(numerator, denominator, rounding_mode="trunc")
    return whole + (2 * (numerator - whole * denominator) + whole % 2 > denominator)


def _resample(images: Tensor, axis: int, places: Tensor, placement: _Placement) -> Tensor:
    """Interpolates at `places` of the resized side. Positions are exact fractions, so every runner reads alike."""
    steps = 2 * placement.resized
    last = placement.length - 1
    position = torch.minimum(((2 * places + 1) * placement.length - placement.resized).clamp(min=0), last * steps)
    before = torch.div(position, steps, rounding_mode="trunc")
    weights = ((position - before * steps).float() / steps.float()).reshape(-1, *[1] * (3 - axis))
    first = images.index_select(axis, before)
    return first + (images.index_select(axis, torch.minimum(before + 1, last)) - first) * weights
