"""nn.Upsample without a Resize operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

_LARGEST_FACTOR = 40
"""PyTorch multiplies by 1 / factor in float32. From 41 on that can fall short, and then it does not simply repeat."""


class Upsample(nn.Upsample):
	"""Replaces nn.Upsample, with the same constructor, values and gradients.

	Nearest upsampling by whole factors is a view and an expand. Every other form is F.interpolate, except that nearest
	upsampling to a size that is only known at run time gathers rows and columns.
	"""

	_as_resize = False
	"""Set during an export for a target whose own Resize is the better form."""

	def forward(
		self, x: torch.Tensor, target_size: Sequence[int] | None = None, inference: bool = False
	) -> torch.Tensor:
		"""Upsamples `x`. `target_size`, a whole shape or its spatial part, replaces the constructor's size or factor.

		`inference` is accepted because YOLOv4 code bases pass it. It changes nothing.
		"""
		spatial = x.ndim - 2
		size: Any = self.size
		scale: Any = self.scale_factor
		if target_size is not None:
			if len(target_size) not in (spatial, x.ndim):
				raise ValueError(f"`target_size` has {len(target_size)} items, but must have {spatial} or {x.ndim}.")
			size = tuple(target_size)[-spatial:]
			scale = None
		recompute = self.recompute_scale_factor if target_size is None else None

		nearest = self.mode == "nearest" or (self.mode == "nearest-exact" and size is None)
		valid = 1 <= spatial <= 3 and (size is None) != (scale is None) and self.align_corners is None
		if nearest and valid and not self._as_resize and not (size is not None and recompute):
			given = scale if size is None else size
			values = tuple(given) if isinstance(given, Sequence) else (given,) * spatial
			if len(values) == spatial:
				if size is not None and not all(type(one) is int for one in (*values, *x.shape[2:])):
					return _gather(x, values)
				factors = values if size is None else [new / max(old, 1) for new, old in zip(values, x.shape[2:])]
				if all(1 <= factor <= _LARGEST_FACTOR and factor == int(factor) for factor in factors):
					return _repeat(x, [int(factor) for factor in factors])
		return F.interpolate(x, size, scale, self.mode, self.align_corners, recompute_scale_factor=recompute)

	@classmethod
	def _replacing(cls, module: nn.Upsample) -> Upsample:
		# Modules pickled by torch 1.10 and older lack the last attribute.
		recompute = getattr(module, "recompute_scale_factor", None)
		new = cls(module.size, module.scale_factor, module.mode, module.align_corners, recompute)
		for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):  # for the same state_dict
			vars(new)[table].update(vars(module).get(table, ()))
		return new


def _repeat(x: torch.Tensor, factors: Sequence[int]) -> torch.Tensor:
	viewed, expanded, merged = (list(x.shape[:2]) for _ in range(3))
	for size, factor in zip(x.shape[2:], factors):
		viewed += [size, 1]
		expanded += [size, factor]
		merged.append(size * factor)
	# The copy keeps the result from sharing memory with x, which reshape would allow at sizes or factors of 1.
	return x.view(viewed).expand(expanded).clone(memory_format=torch.contiguous_format).view(merged)


def _gather(x: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
	"""Asks nothing about the sizes, so a trace assumes nothing. The positions are rounded as PyTorch's kernel does."""
	for axis, size in enumerate(sizes, 2):
		positions = torch.arange(size, device=x.device)
		zeros = positions * 0
		step = (zeros + x.shape[axis]).float() / (zeros + size).float()
		x = x.index_select(axis, (positions.float() * step).long().minimum(zeros + (x.shape[axis] - 1)))
	return x
