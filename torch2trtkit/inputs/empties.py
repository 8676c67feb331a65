"""Values for an input that is empty in an example, such as a cache before the first token."""

from collections.abc import Sequence

import torch

from .arrays import Tensors

_LENGTH = 7


def without_empty_tensors(examples: Sequence[Tensors]) -> list[Tensors]:
	"""Returns the examples with values to repeat in the place of each empty tensor.

	They are another example's, or else noise from 0 to 1 for floats, ones for a mask and zeros for other integers.
	"""
	generator = torch.Generator().manual_seed(0)

	def values(name: str, empty: torch.Tensor) -> torch.Tensor:
		for example in examples:
			if example[name].numel():
				return example[name]
		shape = [size or _LENGTH for size in empty.shape]
		if empty.is_floating_point() and "mask" not in name.lower():
			return torch.rand(shape, generator=generator).to(empty.dtype)
		return empty.new_full(shape, "mask" in name.lower())

	return [{name: t if t.numel() else values(name, t) for name, t in example.items()} for example in examples]
