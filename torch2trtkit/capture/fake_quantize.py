"""Replacements for torch's FakeQuantize modules, which read their switches from tensors and so cannot be traced."""

import sys
from typing import Any

import torch
from torch import nn

from ..errors import ExportError
from ..modules import swap


class FixedQuantize(nn.Module):
	"""A FakeQuantize module with its scale and zero point frozen, and no switches."""

	def __init__(self, original: Any) -> None:
		super().__init__()
		observer = original.activation_post_process
		self.codes = observer.quant_min, observer.quant_max
		self.axis = original.ch_axis if original.is_per_channel else None
		self.register_buffer("scale", original.scale.detach().clone())
		self.register_buffer("zero_point", original.zero_point.detach().clone())
		self.training = False

	def forward(self, x: torch.Tensor) -> torch.Tensor:
		"""Rounds `x` to the quantized grid, per tensor or per channel, and keeps it in floats."""
		scale = self.get_buffer("scale")
		zero_point = self.get_buffer("zero_point")
		if self.axis is None:
			return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, *self.codes)
		return torch.fake_quantize_per_channel_affine(x, scale, zero_point, self.axis, *self.codes)


def fake_quantize_replacements(model: nn.Module) -> swap.Replacements:
	"""Returns a traceable replacement for each FakeQuantize module. Raises if one still observes."""
	library = sys.modules.get("torch.ao.quantization.fake_quantize")
	made: swap.Replacements = {}
	for path, module in model.named_modules():
		if library and isinstance(module, library.FakeQuantize):
			if module.observer_enabled[0]:
				raise ExportError(
					f"{path or 'the model'} still observes, so its scale would change with every input.",
					remedy="After calibration or training, call model.apply(torch.ao.quantization.disable_observer).",
				)
			made[module] = FixedQuantize(module) if module.fake_quant_enabled[0] else nn.Identity().eval()
	return made
