"""Makes up inputs of any shape that look like the user's own."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from ..artifact.recipes import SMALL, Blended, Drawn, Recipe, Recipes, Repeated
from ..spec.shapes import Shapes, ShapeSpace
from .arrays import Tensors

_POOL = 65_521
"""The values that a large input is drawn from: a prime number of them."""
_FILLED_LENGTH = 7


class InputMaker:
	"""Makes test inputs of any shape from the user's examples.

	All results are new tensors on the CPU. Randomness is seeded and private. Large ones are made from `recipes`.
	"""

	def __init__(self, examples: Sequence[Tensors], space: ShapeSpace) -> None:
		self._examples = [{name: tensor.detach().cpu() for name, tensor in e.items()} for e in examples]
		self._examples = without_empty_tensors(self._examples)
		self._generator = torch.Generator().manual_seed(0)
		self._seeds = itertools.count()
		self.recipes = Recipes()
		places = [places[0] for places in map(space.places, space.axes)]
		self._bounds = {name: self._bounding_axes(name, places) for name in self._examples[0]}

	def resized(self, shapes: Shapes, variant: int = 0) -> Tensors:
		"""Returns the values of one example, cropped or repeated to fit."""
		example = self._examples[variant % len(self._examples)]
		return {name: self._fit(name, self._resize(tensor, shapes[name]), shapes) for name, tensor in example.items()}

	def varied(self, shapes: Shapes, variant: int = 0) -> Tensors:
		"""Returns inputs of these shapes with other values, of the examples' kind and within their range."""
		tensors = {}
		for name, tensor in self._examples[variant % len(self._examples)].items():
			if _takes_a_recipe(tensor, shapes[name]):
				varied = self._vary_large(name, tensor, shapes[name])
			else:
				varied = self._vary(name, self._fit(name, self._resize(tensor, shapes[name]), shapes))
			tensors[name] = self._fit(name, varied, shapes)
		return tensors

	def filled(self, shapes: Shapes, variant: int = 0) -> Tensors:
		"""Returns the inputs of `resized`, with the largest index or length raised to what the new shapes allow.

		Only integers that reach that bound in every example are raised. They may have reached it by chance.
		"""
		tensors = self.resized(shapes, variant)
		for name, tensor in tensors.items():
			if reached := [bound for bound in self._bounds[name] if tensor.numel() and self._reaches(name, *bound)]:
				tensor.view(-1)[tensor.argmax()] = min(shapes[other][axis] - slack for other, axis, slack in reached)
		return {name: self._fit(name, tensor, shapes) for name, tensor in tensors.items()}

	def _resize(self, tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
		if _takes_a_recipe(tensor, shape):
			return self._make(Repeated(tensor.numpy(force=True), shape))
		for axis, size in enumerate(shape):
			if size != tensor.shape[axis]:
				tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
		return tensor.clone(memory_format=torch.contiguous_format)

	def _make(self, recipe: Recipe) -> torch.Tensor:
		return torch.from_numpy(self.recipes.make(recipe))

	def _seen(self, name: str) -> torch.Tensor:
		return torch.cat([example[name].flatten() for example in self._examples[:16]])

	def _vary(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
		seen = self._seen(name)
		if not seen.numel() or not tensor.numel():
			return tensor
		drawn = seen[torch.randint(len(seen), tensor.shape, generator=self._generator)]
		match _variation(name, seen, tensor):
			case "draw":
				return drawn
			case "noise":
				return _noise(seen, tensor.shape, self._generator)
			case "blend":
				whole = (tensor == tensor.round()) | (drawn == drawn.round())
				return torch.where(whole, tensor, _blend(tensor, drawn))
			case "pad":
				return _pad_rows(tensor)
		return tensor

	def _vary_large(self, name: str, example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
		"""Resizes and varies at once. Every case draws from the same pool, which is therefore stored once."""
		seen = self._seen(name)
		generator = torch.Generator().manual_seed(0)
		pool = seen[torch.randint(len(seen), (_POOL,), generator=generator)]
		seed = next(self._seeds)
		match _variation(name, seen, example):
			case "draw":
				return self._make(Drawn(pool.numpy(), seed, shape))
			case "noise":
				return self._make(Drawn(_noise(seen, pool.shape, generator).numpy(), seed, shape))
			case "blend":
				return self._make(Blended(Repeated(example.numpy(force=True), shape), pool.numpy(), seed, _reach(pool)))
			case "pad":
				return _pad_rows(self._resize(example, shape))
		return self._resize(example, shape)

	def _bounding_axes(self, name: str, places: list[tuple[str, int]]) -> list[tuple[str, int, int]]:
		"""Returns the dynamic axes that an integer input may index (slack 1) or hold lengths along (slack 0)."""
		tensors = [example[name] for example in self._examples]
		if tensors[0].is_floating_point() or not all(t.numel() for t in tensors) or all(map(_is_mask, tensors)):
			return []
		bounds = []
		for other, index in places:
			slack = min(example[other].shape[index] - int(example[name].max()) for example in self._examples)
			if slack >= 0 and tensors[0].dtype != torch.uint8:
				bounds.append((other, index, min(slack, 1)))
		return bounds

	def _reaches(self, name: str, other: str, index: int, slack: int) -> bool:
		"""Returns whether the largest value is the bound in each example, as with the lengths of a padded batch."""
		return all(int(example[name].max()) == example[other].shape[index] - slack for example in self._examples)

	def _fit(self, name: str, tensor: torch.Tensor, shapes: Shapes) -> torch.Tensor:
		if (descending := _direction([example[name] for example in self._examples])) is not None:
			tensor = tensor.sort(descending=descending).values
		for other, index, slack in self._bounds[name]:
			tensor = tensor.clamp(max=max(shapes[other][index] - slack, 0))
		return tensor


def _takes_a_recipe(example: torch.Tensor, shape: Sequence[int]) -> bool:
	in_numpy = example.dtype != torch.bfloat16
	return in_numpy and example.numel() > 0 and math.prod(shape) * example.element_size() > SMALL


def _variation(name: str, seen: torch.Tensor, tensor: torch.Tensor) -> Literal["keep", "pad", "draw", "noise", "blend"]:
	"""Chooses how to vary an input, of which the examples have the values `seen`."""
	constant = bool((seen == seen[0]).all())
	if _is_mask(seen) and (not constant or "mask" in name.lower() or not tensor.is_floating_point()):
		return "pad" if "mask" in name.lower() else "keep"
	if not tensor.is_floating_point():
		return "draw"
	if constant:  # a placeholder such as torch.zeros, which says nothing about real values
		return "noise"
	# Whole numbers among floats tend to be indices, flags or padding, and infinities are masks.
	if (tensor == tensor.round()).all():
		return "draw" if seen.isfinite().all() and len(seen.unique()) > 2 else "keep"
	return "blend"


def _noise(seen: torch.Tensor, shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
	noise = torch.rand(shape, generator=generator)
	return (noise if seen[0] == 0 else (0.5 + noise / 2) * seen[0]).to(seen.dtype)


def _blend(tensor: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
	"""Moves each value a quarter of the way to another, but no further than the middle half of all values spans.

	One feature with an offset would otherwise make the inputs, and so the outputs, seem to vary far more than they do.
	"""
	reach = _reach(drawn)
	blended = 0.75 * tensor + 0.25 * drawn
	return blended.clamp(tensor - reach, tensor + reach) if reach else blended


def _reach(drawn: torch.Tensor) -> float:
	some = drawn.flatten()[: 2**16]
	fractions = some[some.isfinite() & (some != some.round())].double().numpy()
	return float(np.ptp(np.percentile(fractions, [25, 75]))) if fractions.size else 0


def _direction(tensors: Sequence[torch.Tensor]) -> bool | None:
	"""Returns True if all descend along their last axis, False if all ascend, and otherwise None.

	Lengths and boundaries may have to be sorted.
	"""
	if not tensors[0].ndim or tensors[0].is_complex() or all(map(_is_mask, tensors)):
		return None
	for descending, follows in ((True, torch.le), (False, torch.ge)):
		if all(follows(t[..., 1:], t[..., :-1]).all() for t in tensors):
			return descending if any((t != t[..., :1]).any() for t in tensors) else None
	return None


def _is_mask(tensor: torch.Tensor) -> bool:
	return bool(((tensor == 0) | (tensor == 1)).all())


def _pad_rows(mask: torch.Tensor) -> torch.Tensor:
	"""Gives every second row of a uniform mask a padded tail, as such a mask leaves the masking untested."""
	if mask.ndim == 2 and mask.shape[1] > 1 and (mask == mask[0, 0]).all():
		mask[1::2, (mask.shape[1] + 1) // 2 :] = not mask[0, 0]
	return mask


def without_empty_tensors(examples: Sequence[Tensors]) -> list[Tensors]:
	"""Returns the examples with values to repeat in the place of each empty tensor, such as a fresh cache.

	They are another example's, or else noise from 0 to 1 for floats, ones for a mask and zeros for other integers.
	"""
	generator = torch.Generator().manual_seed(0)

	def values(name: str, empty: torch.Tensor) -> torch.Tensor:
		for example in examples:
			if example[name].numel():
				return example[name]
		shape = [size or _FILLED_LENGTH for size in empty.shape]
		if empty.is_floating_point() and "mask" not in name.lower():
			return torch.rand(shape, generator=generator).to(empty.dtype)
		return empty.new_full(shape, "mask" in name.lower())

	return [{name: t if t.numel() else values(name, t) for name, t in example.items()} for example in examples]
