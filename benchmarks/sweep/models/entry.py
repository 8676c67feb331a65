"""How a model of the sweep is described, and how it gets its weights and inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from torch2trtkit import Axis

BATCH = Axis(1, 2, 4, name="batch")
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Input:
	"""A tensor argument: its fixed and dynamic axes, and a function from a shape to random values."""

	shape: tuple[int | Axis, ...]
	values: Callable[[list[int]], Tensor] = torch.randn


def image(least: int = 64, multiple_of: int = 1, channels: int = 3) -> Input:
	"""Returns a batch of images whose height and width vary apart, from `least` to 96 more."""
	height = Axis(least, least + 32, least + 96, "height", multiple_of)
	width = Axis(least, least + 64, least + 96, "width", multiple_of)
	return Input((BATCH, channels, height, width))


def square(side: int) -> Input:
	"""Returns a batch of images for a model that takes one size only."""
	return Input((BATCH, 3, side, side))


@dataclass(frozen=True)
class Entry:
	"""A model as its library builds it, with its arguments by name."""

	build: Callable[[], nn.Module]
	inputs: Mapping[str, Input]
	constants: Mapping[str, Any] = field(default_factory=dict)
	has_run: bool = False
	"""Whether the model is called on an example before the export, which fills its caches."""

	@property
	def dynamic_axes(self) -> dict[str, dict[int, Axis]]:
		"""The dynamic axes of each input, as an export takes them."""
		return {
			name: {index: axis for index, axis in enumerate(given.shape) if isinstance(axis, Axis)}
			for name, given in self.inputs.items()
		}

	def arguments(self, size_of: Callable[[Axis], int]) -> dict[str, Any]:
		"""Returns new random arguments, in which each dynamic axis has the size that `size_of` gives it."""
		tensors = {
			name: given.values([size_of(axis) if isinstance(axis, Axis) else axis for axis in given.shape])
			for name, given in self.inputs.items()
		}
		return {**tensors, **self.constants}

	def example(self) -> dict[str, Any]:
		"""Returns arguments of the sizes to optimize for."""
		return self.arguments(lambda axis: axis.opt)

	def unseen(self) -> list[dict[str, Any]]:
		"""Returns three sets of arguments: of random sizes, of the least, and of a step short of the largest."""

		def anywhere(axis: Axis) -> int:
			steps = (axis.max - axis.min) // axis.multiple_of
			return drawn.setdefault(axis, axis.min + axis.multiple_of * int(torch.randint(steps + 1, ())))

		drawn: dict[Axis, int] = {}
		choices = (anywhere, lambda axis: axis.min, lambda axis: axis.max - axis.multiple_of)
		return [self.arguments(size_of) for size_of in choices]

	@torch.no_grad()
	def model(self) -> nn.Module:
		"""Builds the model, with seeded random weights under which every layer bears on the result.

		Fresh models have layers of zeros, or activations that fade, and any graph would match their outputs.
		"""
		torch.manual_seed(0)
		model = self.build().eval()
		for module in model.modules():
			_randomize(module)
		if norms := [module for module in model.modules() if isinstance(module, _NORMS)]:
			for norm in norms:
				norm.train().momentum = 1.0
			model(**self.arguments(lambda axis: 8 if axis.name == "batch" else axis.opt))
			for norm in norms:  # a channel that hardly moved on noise would magnify any other input
				norm.running_var += 0.05 * (norm.running_var.mean() + norm.running_mean.square().mean())
		if self.has_run:
			model.eval()(**self.example())
		return model.eval()


def _randomize(module: nn.Module) -> None:
	for name, parameter in module.named_parameters(recurse=False):
		if not parameter.requires_grad:  # a table that the authors computed
			continue
		if isinstance(module, _NORMS):
			# With a scale of 1 and no shift a deep random network is chaotic, as no trained one is.
			parameter.normal_(0.5, 0.1)
		elif name == "weight" and isinstance(module, (nn.Linear, *_CONVOLUTIONS)):
			nn.init.kaiming_normal_(parameter, nonlinearity="linear" if isinstance(module, nn.Linear) else "relu")
		elif (parameter.abs() < 1e-3).all():
			parameter.normal_(std=0.1)
