"""Inputs for a model of which only their shapes and types are known."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..spec.shapes import Shapes

MADE_UP = "it was checked on made-up inputs, with floats from 0 to 1; real samples prove more"


def made_up_inputs(
	dtypes: Mapping[str, str], shapes: Shapes, tables: Mapping[str, Sequence[int]]
) -> dict[str, torch.Tensor]:
	"""Returns seeded random inputs of these dtypes and shapes, with floats from 0 to 1.

	An input named as a mask is all ones. An integer input stays below the sizes of the `tables` that it may index.
	"""
	generator = np.random.default_rng(0)

	def values(name: str, shape: Sequence[int]) -> np.ndarray:
		if "mask" in name.lower():
			return np.ones(shape)
		if "float" in dtypes[name]:
			return generator.random(shape, np.float32)
		bound = {"uint8": 256, "bool": 2}.get(dtypes[name], min(tables[name], default=2))
		return generator.integers(0 if shape else bound - 1, bound, shape)

	return {
		name: torch.tensor(values(name, shape), dtype=getattr(torch, dtypes[name])) for name, shape in shapes.items()
	}
