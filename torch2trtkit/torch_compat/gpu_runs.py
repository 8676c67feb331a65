"""Keeps a run on the GPU from harming the process, and its results close to those of the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .pytree import tree_leaves, tree_map_only

_INDICES = {"index", "indices", "offsets", "repeats", "target"}
_CHECKING = ("assert", "binary_cross_entropy", "multinomial", "argsort")


@contextmanager
def without_cudnn() -> Iterator[None]:
	"""Turns cuDNN off, and leaves its other switches alone."""
	before = torch.backends.cudnn.enabled
	torch.backends.cudnn.enabled = False
	try:
		yield
	finally:
		torch.backends.cudnn.enabled = before


class IndexingOnTheCpu(TorchDispatchMode):
	"""A mode that runs on the CPU each operator that takes or returns indices, or checks its values.

	A made-up index may be out of range. On the CPU that is an exception, but on a GPU it ends all use of CUDA in the
	user's process.
	"""

	def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
		kwargs = kwargs or {}
		tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
		device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
		if device is None or not needs_the_cpu(func):
			return func(*args, **kwargs)
		moved_args, moved_kwargs = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
		result = func(*moved_args, **moved_kwargs)
		if not func._schema.is_mutable:
			return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), result)
		if result is not moved_args[0]:
			raise NotImplementedError(f"{func} writes to another argument than its first")
		return args[0].copy_(result)


def needs_the_cpu(operator: Any) -> bool:
	"""Returns whether an operator takes or returns a tensor of indices, or asserts something of its values."""
	schema = operator._schema
	names = {one.name for one in (*schema.arguments, *schema.returns) if "Tensor" in str(one.type)}
	return bool(names & _INDICES) or any(word in schema.name for word in _CHECKING)
