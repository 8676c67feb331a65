"""Multi-scale RoIAlign in one pass, from gathers."""

import math
from collections.abc import Mapping
from itertools import accumulate, product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

from .mixing import Part
from .ranking import numbers
from .select import joined
from .transform import Canvas


class RoIAlign(Part):
	"""Replaces MultiScaleRoIAlign with gathers from one table that has a row for each pixel of every level.

	A region reads only its own level. Unlike the RoiAlign operator this needs no plugin, and positions can be float32
	while features are half.
	"""

	stock = MultiScaleRoIAlign
	replaces = ("forward",)
	featmap_names: list[str]
	output_size: tuple[int, int]
	sampling_ratio: int
	scales: list[float] | None
	map_levels: Any
	canonical_scale: int
	canonical_level: int

	def padded(self, features: Mapping[str, Tensor], boxes: Tensor, canvas: Canvas) -> Tensor:
		"""Pools the features of `boxes` [B, R, 4] on the canvas, as [B * R, C, *output_size]."""
		names = [name for name in features if name in self.featmap_names]
		height = _now(canvas.pixels.shape[2])
		scales = self.scales or [2.0 ** round(math.log2(_now(features[name].shape[2]) / height)) for name in names]
		bounds = level_areas(self, scales)
		names = names[: len(bounds) + 1]  # the MobileNet models list two of one size, and use the first
		levels = [features[name] for name in names]
		most = None if canvas.most_cells is None else [canvas.most_cells[name] for name in names]
		table = joined([level.flatten(2).transpose(1, 2) for level in levels], most)

		area = (boxes[..., 2:3] - boxes[..., :1]) * (boxes[..., 3:] - boxes[..., 1:2])
		level = torch.zeros_like(area, dtype=torch.int64)
		for bound in bounds:
			level = level + torch.where(area >= bound, 1, 0)

		def of_level(values: Tensor) -> Tensor:
			return F.embedding(level.squeeze(2), values[:, None])

		heights, widths = (of_level(numbers([f.shape[axis] for f in levels], boxes)) for axis in (2, 3))
		starts = of_level(numbers([0, *accumulate(f.shape[2] * f.shape[3] for f in levels[:-1])], boxes))
		starts = starts + (torch.arange(boxes.shape[0], device=boxes.device) * table.shape[1]).view(-1, 1, 1)
		x1, y1, x2, y2 = (boxes * of_level(boxes.new_tensor(scales))).split(1, 2)
		ys, y_weights = self._taps(y1, y2, heights, self.output_size[0])
		xs, x_weights = self._taps(x1, x2, widths, self.output_size[1])
		ys = ys * widths[..., None] + starts[..., None]
		rows = list(zip(*(part.flatten(0, 1)[:, :, None].unbind(3) for part in (ys, y_weights))))
		columns = list(zip(*(part.flatten(0, 1)[:, None].unbind(3) for part in (xs, x_weights))))

		table = table.flatten(0, 1)
		total = None
		for (y, y_weight), (x, x_weight) in product(rows, columns):  # added as they come, since each is large
			term = F.embedding(y + x, table) * (y_weight * x_weight)[..., None]
			total = term if total is None else total + term
		assert total is not None
		return total.permute(0, 3, 1, 2)

	def _taps(self, start: Tensor, end: Tensor, size: Tensor, bins: int) -> tuple[Tensor, Tensor]:
		"""The pixels along one axis that each bin averages, and their weights: [B, R, bins, 2 * sampling_ratio]."""
		count = self.sampling_ratio
		size = size.float()
		step = (end - start).clamp(min=1) / bins
		position = start + start.new_tensor([(number + 0.5) / count for number in range(bins * count)]) * step
		weight = torch.where((position >= -1) & (position <= size), 1 / count, 0.0)
		position = position.relu().minimum(size - 1)
		below = position.floor()
		share = position - below
		pixels, weights = (
			torch.stack(pair, 3).view(-1, start.shape[1], bins, 2 * count)
			for pair in ((below, (below + 1).minimum(size - 1)), ((1 - share) * weight, share * weight))
		)
		return pixels.long(), weights


def level_areas(pool: Any, scales: list[float]) -> list[float]:
	"""Returns the areas from which a box is pooled from the second level, the third and so on."""
	first, last = (round(-math.log2(scale)) for scale in (scales[0], scales[-1]))
	if not 0 <= last - first < len(scales):
		raise ValueError(f"the scales {scales} of {pool} skip a level, so torchvision pools zeros for some boxes.")
	return [(pool.canonical_scale * 2 ** (k - pool.canonical_level - 1e-6)) ** 2 for k in range(first + 1, last + 1)]


def _now(size: Any) -> Any:
	"""The size in this call, without tying a trace to it."""
	return size.node.hint if isinstance(size, torch.SymInt) else size
