"""Keypoint R-CNN's search of its heatmaps, with fixed shapes."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .select import Selected
from .transform import Canvas


def padded_keypoints(heads: Any, canvas: Canvas, features: Mapping[str, Tensor], found: Selected) -> dict[str, Tensor]:
	"""Returns each detection's `keypoints` [B, M, K, 3] in the input's pixels, and `keypoints_scores` [B, M, K].

	torchvision resizes each heatmap to its box and takes the highest pixel. Here the last row and column repeat up to
	the size of the canvas, which no box exceeds.
	"""
	maps = heads.keypoint_predictor(heads.keypoint_head(heads.keypoint_roi_pool.padded(features, found.boxes, canvas)))
	sides = (found.boxes[..., 2:] - found.boxes[..., :2]).clamp(min=1)
	lengths = sides.ceil()
	across, down = (_cubic(lengths[..., n].flatten(), canvas.pixels.shape[3 - n], maps.shape[3 - n]) for n in (0, 1))
	maps = F.pad(maps, (2, 2, 2, 2), "replicate")
	across = across.mT
	y = torch.stack([(down @ one @ across).amax(2) for one in maps.unbind(1)], 1).argmax(2)  # each product is large
	weights = down.gather(1, y[..., None].expand(-1, -1, down.shape[2]))
	scores, x = ((weights[:, :, None] @ maps).squeeze(2) @ across).max(2)
	scores = scores.view(-1, found.used.shape[1], maps.shape[1])
	places = torch.stack([x, y], 2).float().view(*scores.shape, 2).minimum(lengths[:, :, None] - 1)
	points = (places + 0.5) * (sides / lengths)[:, :, None] + found.boxes[:, :, None, :2]
	points = torch.cat([points * canvas.to_input.view(-1, 1, 1, 4)[..., :2], torch.ones_like(points[..., :1])], 3)
	used = found.used[..., None]
	return {"keypoints": torch.where(used[..., None], points, 0), "keypoints_scores": torch.where(used, scores, 0)}


def _cubic(lengths: Tensor, count: int, cells: int) -> Tensor:
	"""The weights [N, count, cells + 4] of torch's bicubic resize to each of `lengths`, with two cells of padding."""
	places = torch.arange(count, device=lengths.device).float().minimum(lengths[:, None] - 1)
	centres = (places + 0.5) * (cells / lengths[:, None]) - 0.5
	far = (centres[..., None] - torch.arange(-2, cells + 2, device=lengths.device).float()).abs().clamp(max=2)
	return torch.where(far <= 1, (1.25 * far - 2.25) * far * far + 1, ((3.75 - 0.75 * far) * far - 6) * far + 3)
