"""Counts the arithmetic of a run in PyTorch."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from .pytree import tree_leaves


class Arithmetic(TorchDispatchMode):
	"""Adds to `count` the multiplications and additions of each product, and the elements of any other operator."""

	def __init__(self) -> None:
		super().__init__()
		self.count = 0

	def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
		result = func(*args, **kwargs or {})
		if formula := flop_registry.get(func.overloadpacket):
			self.count += formula(*args, **kwargs or {}, out_val=result)
		elif not func.is_view:
			read = () if func.overloadpacket.__name__ in ("embedding", "gather", "index", "index_select") else args
			self.count += max(
				(leaf.numel() for leaf in tree_leaves((read, result)) if torch.is_tensor(leaf)), default=0
			)
		return result
