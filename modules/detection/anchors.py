"""The anchors of chosen rows, worked out from the rows' numbers."""

from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator

from .mixing import Part
from .ranking import numbers
from .select import quotient
from .transform import Canvas


class Anchors(Part):
	"""Replaces torchvision's anchor generator with one that computes only the anchors that are asked for."""

	stock = AnchorGenerator
	replaces = ("forward", "grid_anchors", "set_cell_anchors")
	cell_anchors: list[Tensor]

	def lengths(self, features: Sequence[Tensor]) -> list[int]:
		"""Returns how many anchors each level has."""
		if len(features) != len(self.cell_anchors):
			raise ValueError(f"there are {len(features)} feature maps, but anchors for {len(self.cell_anchors)}.")
		return [level.shape[2] * level.shape[3] * len(cell) for level, cell in zip(features, self.cell_anchors)]

	def bounds(self, canvas: Canvas) -> list[int] | None:
		"""Returns the most that `lengths` can be, or None where they are fixed."""
		if canvas.most_cells is None:
			return None
		return [most * len(cell) for most, cell in zip(canvas.most_cells.values(), self.cell_anchors)]

	def at(self, rows: Tensor, pixels: Tensor, features: Sequence[Tensor]) -> Tensor:
		"""Returns the anchors [B, L, K, 4] at `rows` [B, L, K] of torchvision's list of all, each on its own level."""

		def by_level(values: Sequence[int]) -> Tensor:
			return numbers(values, rows)[:, None]

		kinds = [len(cell) for cell in self.cell_anchors]
		heights, widths = (by_level([level.shape[axis] for level in features]) for axis in (2, 3))
		rows = rows - by_level([0, *accumulate(self.lengths(features)[:-1])])
		cell = quotient(rows, by_level(kinds))
		kind = rows - cell * by_level(kinds) + by_level([0, *accumulate(kinds[:-1])])
		y = quotient(cell, widths)
		x = (cell - y * widths) * quotient(by_level([pixels.shape[3]]), widths)
		y = y * quotient(by_level([pixels.shape[2]]), heights)
		shapes = torch.cat(self.cell_anchors).to(rows.device, torch.float32)
		return torch.stack([x, y, x, y], -1).float() + F.embedding(kind, shapes)
