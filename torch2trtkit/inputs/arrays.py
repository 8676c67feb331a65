"""Turns tensors into NumPy arrays and back. NumPy has no bfloat16, whose values float32 holds exactly."""

from collections.abc import Mapping

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]


def to_array(tensor: torch.Tensor) -> np.ndarray:
	"""Returns a tensor's values on the CPU, in the dtype that the graph has for it. May share its memory."""
	return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def to_tensors(arrays: Mapping[str, np.ndarray], like: Mapping[str, torch.Tensor]) -> Tensors:
	"""Returns arrays as tensors on the CPU, with the dtypes of those of the same names in `like`. May share memory."""
	return {name: torch.from_numpy(array).to(like[name].dtype) for name, array in arrays.items()}


def shapes_of(tensors: Mapping[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
	"""Returns the shape of each tensor by name."""
	return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
