"""torchvision's RoI operators. A bin is separable: it weighs the rows of the features, and then their columns."""

import torch
import torchvision  # noqa: F401  (registers its operators)
from torch import Tensor

from .basics import exact_ratio, places, scalar
from .rules import MOST_ELEMENTS, Context, Size, rewrite

_vision = torch.ops.torchvision
_NEAR = 6
"""Adaptive samples are over half a pixel apart, so this many in a row include all that reach one pixel."""
_LEAST_WEIGHT = 2.0**-40
"""A pixel's share of a bin is 0 or more than this."""


def _sampled(start: Tensor, extent: Tensor, bins: int, size: Size, ratio: int) -> Tensor:
	"""[R, bins, size]: the share of each pixel in the mean of a bin's bilinear samples."""
	start = start.reshape(-1, 1, 1, 1)
	width = extent.reshape(-1, 1, 1, 1) / bins
	start = start + places(bins, start, start.dtype)[:, None, None] * width
	pixel = places(size, start, start.dtype)[:, None]
	length = scalar(size, start).to(start.dtype)
	count = torch.full_like(width, ratio) if ratio > 0 else width.ceil()
	step = width / count.clamp(min=1)
	sample = places(ratio if ratio > 0 else _NEAR, start, start.dtype)
	if ratio <= 0:
		sample = sample + ((pixel - 1 - start) / step.clamp(min=0.5) - 0.5).floor().minimum(count - 1).relu()
	position = start + (sample + 0.5) * step
	weights = (1 - (position.relu().minimum(length - 1) - pixel).abs()).relu() / count.clamp(min=1)
	return torch.where((sample < count) & (position >= -1) & (position <= length), weights, 0).sum(3)


def _covered(start: Tensor, extent: Tensor, bins: int, size: Size, last: Size) -> Tensor:
	"""[R, bins, size]: the pixels of each bin. None is at `last` or beyond."""
	start = start[:, None, None]
	width = exact_ratio(extent[:, None, None], bins)
	number = places(bins, start, start.dtype)[:, None]
	pixel = places(size, start, start.dtype)
	first = (number * width).floor() + start
	end = ((number + 1) * width).ceil() + start
	return (pixel >= first) & (pixel < end.minimum(scalar(last, start).to(start.dtype)))


def _weighed(context: Context, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor, by_place: bool) -> Tensor:
	"""The bins, with NaN in those that hold a feature that is not finite.

	A product gives every pixel a weight, and 0 times inf is NaN. So the largest float stands in for such a feature.
	"""
	largest = torch.finfo(torch.float32).max
	wide = x.float()
	finite = torch.where(wide.abs() < largest, wide, largest)
	bins = _products(context, finite, images, rows.float(), columns.float(), by_place)
	return torch.where(bins < largest * _LEAST_WEIGHT, bins, torch.nan).to(x.dtype)


def _products(context: Context, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor, by_place: bool) -> Tensor:
	"""With `by_place`, each bin has channels of its own."""
	batch, channels, height, width = x.shape
	count, down = rows.shape[:2]
	across = columns.shape[1]
	context.require_room(count * (1 if by_place else down) * channels * width, "its regions' rows")
	own = (images[:, None] == places(batch, x, x.dtype))[:, None, :, None]
	rows = torch.where(own, rows[:, :, None], 0).reshape(count, down, batch * height)
	if by_place:
		channels //= down * across
		table = x.reshape(batch, channels, down, across, height, width).permute(2, 0, 4, 1, 3, 5)
		strips = rows.transpose(0, 1) @ table.reshape(down, batch * height, channels * across * width)
		return (strips.reshape(down, count, channels, across, width) * columns[:, None]).sum(4).permute(1, 2, 0, 3)
	strips = rows @ x.transpose(1, 2).reshape(batch * height, channels * width)
	bins = strips.reshape(count, down * channels, width) @ columns.transpose(1, 2)
	return bins.reshape(count, down, channels, across).transpose(1, 2)


def _aligned(x: Tensor, rois: Tensor, scale: float, bins: tuple[int, int], ratio: int, shifted: bool) -> list[Tensor]:
	x1, y1, x2, y2 = (rois[:, 1:] * scale - (0.5 if shifted else 0)).unbind(1)
	return [
		_sampled(start, end - start if shifted else (end - start).clamp(min=1), count, size, ratio)
		for start, end, count, size in zip((y1, x1), (y2, x2), bins, x.shape[2:])
	]


@rewrite(_vision.roi_align.default)
def roi_align(
	context: Context, x: Tensor, rois: Tensor, scale: float, down: int, across: int, ratio: int, aligned: bool
) -> Tensor | None:
	"""Writes `roi_align` as matrix products, where the target or the opset lacks it, and on RTX.

	RTX's own is a plugin that cannot be parsed without a GPU, so it serves only beyond the limit.
	"""
	if not context.lacks("RoiAlign") and (context.opset >= 16 or not aligned):
		most = context.bounds.most(rois.shape[0] * down * x.shape[1] * x.shape[3])
		if not context.target.rtx or most is None or most > MOST_ELEMENTS:
			return None
	rows, columns = _aligned(x, rois, scale, (down, across), ratio, aligned)
	return _weighed(context, x, rois[:, 0], rows, columns, by_place=False)


def _with_mapping(result: Tensor) -> tuple[Tensor, Tensor]:
	"""The second result is for the backward pass, and torchvision's functions drop it."""
	return result, torch.zeros_like(result, dtype=torch.int32)


@rewrite(_vision.ps_roi_align.default)
def ps_roi_align(
	context: Context, x: Tensor, rois: Tensor, scale: float, down: int, across: int, ratio: int
) -> tuple[Tensor, Tensor]:
	"""Writes position-sensitive `roi_align` as matrix products."""
	rows, columns = _aligned(x, rois, scale, (down, across), ratio, shifted=True)
	return _with_mapping(_weighed(context, x, rois[:, 0], rows, columns, by_place=True))


def _corners(rois: Tensor, scale: float) -> tuple[Tensor, ...]:
	"""Rounded as C does, with halves away from zero."""
	corners = rois[:, 1:] * scale
	return torch.where(corners < 0, (corners - 0.5).ceil(), (corners + 0.5).floor()).unbind(1)


@rewrite(_vision.ps_roi_pool.default)
def ps_roi_pool(
	context: Context, x: Tensor, rois: Tensor, scale: float, down: int, across: int
) -> tuple[Tensor, Tensor]:
	"""Writes position-sensitive RoI pooling, which averages each bin, as matrix products."""
	x1, y1, x2, y2 = _corners(rois, scale)
	covered = (
		_covered(start, (end - start).clamp(min=1), count, size, size - 1).to(x.dtype)
		for start, end, count, size in zip((y1, x1), (y2, x2), (down, across), x.shape[2:])
	)
	rows, columns = (part / part.sum(2, keepdim=True).clamp(min=1) for part in covered)
	return _with_mapping(_weighed(context, x, rois[:, 0], rows, columns, by_place=True))


@rewrite(_vision.roi_pool.default)
def roi_pool(context: Context, x: Tensor, rois: Tensor, scale: float, down: int, across: int) -> tuple[Tensor, Tensor]:
	"""Writes `roi_pool` as masked maxima over rows and then columns. An empty bin gives 0."""
	context.require_room(rois.shape[0] * down * x.shape[1] * x.shape[2] * x.shape[3], "its regions' masked features")
	x1, y1, x2, y2 = _corners(rois, scale)
	rows, columns = (
		_covered(start, (end - start + 1).clamp(min=1), count, size, size)
		for start, end, count, size in zip((y1, x1), (y2, x2), (down, across), x.shape[2:])
	)
	features = x.index_select(0, rois[:, 0].long())[:, :, None]
	strips = torch.where(rows[:, None, :, :, None], features, -torch.inf).amax(3)
	bins = torch.where(columns[:, None, None], strips[:, :, :, None], -torch.inf).amax(4)
	filled = (rows.sum(2)[:, None, :, None] > 0) & (columns.sum(2)[:, None, None] > 0)
	return _with_mapping(torch.where(filled, bins.clamp(min=torch.finfo(torch.float32).min), 0))
