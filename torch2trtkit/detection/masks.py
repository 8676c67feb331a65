"""Pastes Mask R-CNN's masks into the image as torchvision does, for callers who have none of its tensors."""

from collections.abc import Sequence

import numpy as np


def pasted(masks: np.ndarray, boxes: np.ndarray, size: Sequence[int]) -> np.ndarray:
	"""Returns masks [N, 1, H, W] from `masks` [N, M, M], each of which covers one of `boxes`."""
	side = masks.shape[-1] + 2  # with a border of zeros
	centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
	halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * (side / masks.shape[-1])
	result = np.zeros((len(masks), 1, *size), masks.dtype)
	for image, mask, low, high in zip(result, masks, (centres - halves).astype(int), (centres + halves).astype(int)):
		(top, rows), (left, columns) = (_weights(low[axis], high[axis], size[1 - axis], side) for axis in (1, 0))
		image[0, top : top + len(rows), left : left + len(columns)] = rows @ np.pad(mask, 1) @ columns.T
	return result


def _weights(low: int, high: int, size: int, side: int) -> tuple[int, np.ndarray]:
	"""The first pixel from `low` to `high` that is in the image, and for each such pixel its bilinear weights."""
	pixels = np.arange(max(low, 0), min(high + 1, size))
	sources = np.clip((pixels - low + 0.5) * side / max(high - low + 1, 1) - 0.5, 0, side - 1)
	return max(low, 0), np.maximum(1 - np.abs(sources[:, None] - np.arange(side)), 0)
