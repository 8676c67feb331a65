"""Patches that change what Python's own operations do to a symbolic size or a fake tensor during a trace.

A patch that depends on who asks finds the asking frame itself, one above its own, and hands it to the callback.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode


def sizes_as_ints(applies_to: Callable[[str], bool]) -> AbstractContextManager[Any]:
	"""Makes `isinstance(size, int)` true, as it is outside a trace, in the files that `applies_to` accepts."""

	def attribute(size: torch.SymInt, name: str) -> Any:
		if name == "__class__":  # which isinstance asks for, once the real class has not matched
			frame = sys._getframe(1)
			if frame.f_code.co_name == "__instancecheck__" and frame.f_back:  # of numbers.Integral and the like
				frame = frame.f_back
			if applies_to(frame.f_code.co_filename):
				return int
		return object.__getattribute__(size, name)

	return mock.patch.object(torch.SymInt, "__getattribute__", attribute)


def sizes_hashed_by(hash_of: Callable[[torch.SymInt, FrameType], int | None]) -> AbstractContextManager[Any]:
	"""Makes `hash_of` give the hash of a size for the frame that asks. Where it returns None, torch decides."""
	original = torch.SymInt.__hash__

	def hashed(size: torch.SymInt) -> int:
		result = hash_of(size, sys._getframe(1))
		return original(size) if result is None else result

	return mock.patch.object(torch.SymInt, "__hash__", hashed)


@contextmanager
def sizes_written_as_numbers(applies_to: Callable[[FrameType], bool]) -> Iterator[None]:
	"""Makes the text of a size its traced number, under a guard, in the frames that `applies_to` accepts."""

	def patch(kind: type, convert: type) -> Any:
		original: Any = kind.__repr__

		def write(size: Any) -> str:
			return repr(convert(size)) if applies_to(sys._getframe(1)) else original(size)

		return mock.patch.object(kind, "__repr__", write)

	with patch(torch.SymInt, int), patch(torch.SymFloat, float), patch(torch.SymBool, bool):
		yield


def value_tests_answered_by(answer: Callable[[], bool | None]) -> AbstractContextManager[Any]:
	"""Makes `answer` give each truth value that depends on the data. Where it returns None, torch's error stands."""
	evaluate = SymNode.guard_bool

	def guard_bool(node: SymNode, *args: Any) -> bool:
		try:
			return evaluate(node, *args)
		except GuardOnDataDependentSymNode:
			if (result := answer()) is None:
				raise
			return result

	# torch notes the frame that asked for a guard on sizes, and that has to stay the model's.
	chosen = property(lambda node: partial(evaluate if node.has_hint() else guard_bool, node))
	return mock.patch.object(SymNode, "guard_bool", chosen)


def fakes_left_as_tensors(applies_to: Callable[[torch.Tensor, str], bool]) -> AbstractContextManager[Any]:
	"""Makes a fake tensor's `numpy` and `tolist` return the tensor itself, if `applies_to` accepts it and that name."""

	def converter(method: str) -> Any:
		original = getattr(FakeTensor, method)

		def convert(tensor: torch.Tensor, **options: Any) -> Any:
			return tensor if applies_to(tensor, method) else original(tensor, **options)

		return convert

	return mock.patch.multiple(FakeTensor, numpy=converter("numpy"), tolist=converter("tolist"))
