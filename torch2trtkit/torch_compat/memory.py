"""Decides what an uninitialised tensor holds while a model runs in PyTorch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.deterministic
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
"""The operators that return uninitialised memory. The legacy constructors end in these too."""


@contextmanager
def repeatable_memory() -> Iterator[None]:
	"""Makes uninitialised tensors hold the same in every run. torch does that only in its deterministic mode."""
	before = torch.get_deterministic_debug_mode()
	settings: Any = torch.utils.deterministic
	filled_before = settings.fill_uninitialized_memory
	torch.set_deterministic_debug_mode("warn")
	settings.fill_uninitialized_memory = True
	try:
		with warnings.catch_warnings():
			warnings.filterwarnings("ignore", ".*[Dd]eterministic")
			yield
	finally:
		torch.set_deterministic_debug_mode(before)
		settings.fill_uninitialized_memory = filled_before


class Allocations(TorchDispatchMode):
	"""A mode that hands each uninitialised tensor to `fill`, before the model gets it."""

	supports_higher_order_operators = True

	def __init__(self, fill: Callable[[torch.Tensor], object]) -> None:
		super().__init__()
		self._fill = fill

	@classmethod
	def ignore_compile_internals(cls) -> bool:
		"""Lets `torch.cond` and the like, which compile their branches, run under this mode."""
		return True

	def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
		operator = getattr(func, "overloadpacket", None)
		allocates = operator in ALLOCATIONS or (operator in (aten.resize_, aten.resize_as_) and not args[0].numel())
		result = func(*args, **(kwargs or {}))
		if allocates:
			self._fill(result)
		return result
