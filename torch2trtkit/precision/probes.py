"""Inputs at the scales that data usually has, to find what overflows in fp16 when there are no real samples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..artifact.spill import from_blocks
from ..artifact.vectors import Arrays, Case
from ..compare.spread import is_sample

_SCALES: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Any]] = {
	"0 to 1": lambda generator, shape: generator.random(shape),
	"unit normal": lambda generator, shape: generator.standard_normal(shape),
	"pixels": lambda generator, shape: generator.uniform(0, 255, shape),
	"pixels less their mean": lambda generator, shape: generator.uniform(-128, 128, shape),
	"white": lambda generator, shape: np.full(shape, 255.0),
}
_BLOCK = 2**20
_APART = 4
"""Up to this many inputs are also probed one at a time, as a large value in one may cancel that in another."""


def has_real_samples(cases: Sequence[Case]) -> bool:
	"""Returns whether there is a sample that is no placeholder such as zeros."""
	samples = [case.inputs for case in cases if is_sample(case)]
	for name in _signals(cases):
		arrays = [inputs[name] for inputs in samples if inputs[name].size]
		if any((array != arrays[0].flat[0]).any() for array in arrays):
			return True
	return False


def probes(cases: Sequence[Case]) -> Iterator[Arrays]:
	"""Yields inputs at the scales that data usually has.

	Each is the largest input of a profile, with other values in all but its masks, indices and state.
	"""
	generator = np.random.default_rng(0)
	signals = _signals(cases)
	for profile in sorted({case.profile for case in cases}):
		inputs = max((case for case in cases if case.profile == profile), key=lambda case: case.size).inputs
		for scale in _SCALES if signals else ():
			yield inputs | {name: _drawn(scale, inputs[name], generator) for name in signals}
		for name in signals if 1 < len(signals) <= _APART else ():
			yield inputs | {name: _drawn("pixels", inputs[name], generator)}


def _signals(cases: Sequence[Case]) -> list[str]:
	"""The inputs to probe. Integers of 8 or 16 bits are pixels or sound, while wider ones tend to be indices."""
	state = {name for case in cases for name in case.carried.values()}
	return [
		name
		for name, array in cases[0].inputs.items()
		if (array.dtype.kind == "f" or array.dtype.name in ("uint8", "int8", "int16"))
		and not ("mask" in name.lower() or name in state)
	]


def _drawn(scale: str, like: np.ndarray, generator: np.random.Generator) -> np.ndarray:
	def blocks() -> Iterator[np.ndarray]:
		for start in range(0, like.size, _BLOCK):
			values = _SCALES[scale](generator, (min(_BLOCK, like.size - start),))
			if like.dtype.kind != "f":  # 0 to 255 stands for the type's whole range
				limits = np.iinfo(like.dtype)
				values = limits.min + np.abs(values).clip(max=255) / 255 * (limits.max - limits.min)
			yield np.asarray(values, like.dtype)

	return from_blocks(blocks, like.shape, like.dtype)
