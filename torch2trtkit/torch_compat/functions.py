"""Replaces Python functions of torch for a while."""

import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any
from unittest import mock

import torch
from torch import _assert as torch_assert
from torch import _shape_as_tensor as shape_as_tensor
from torch.nn.modules.transformer import _detect_is_causal_mask as detect_causal_mask

__all__ = ["detect_causal_mask", "shape_as_tensor", "torch_assert"]


def _relay(*args: Any, _replacement: Any, **kwargs: Any) -> Any:
	return _replacement(*args, **kwargs)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
	"""Returns the tensor whose memory `tensor` is a view of, or else itself."""
	return tensor if tensor._base is None else tensor._base


@contextmanager
def redirected(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
	"""Sends the calls of a Python function to `replacement`, which gets the original function first.

	This changes the function's code, as a model may have imported it under a name of its own.
	"""
	code = function.__code__
	defaults = function.__kwdefaults__
	original = types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
	original.__kwdefaults__ = defaults
	function.__code__ = _relay.__code__
	function.__kwdefaults__ = {"_replacement": partial(replacement, original)}
	try:
		yield
	finally:
		function.__code__ = code
		function.__kwdefaults__ = defaults


def istft_replaced(replacement: Callable[..., torch.Tensor]) -> AbstractContextManager[Any]:
	"""Puts `replacement` in place of `torch.istft`, which is written in C++ and so cannot be redirected."""
	return mock.patch.object(torch, "istft", replacement)


def attention_wrapped(wrapper: Callable[..., torch.Tensor]) -> AbstractContextManager[Any]:
	"""Sends the calls of `F.scaled_dot_product_attention` to `wrapper`, which gets that C++ function first."""
	torch.overrides.get_overridable_functions()  # torch keeps this list for good, so it must be made before the patch
	functional = torch.nn.functional
	original = functional.scaled_dot_product_attention

	@wraps(original)  # torch reads the names of the functions that it lists
	def wrapped(*args: Any, **kwargs: Any) -> torch.Tensor:
		return wrapper(original, *args, **kwargs)

	return mock.patch.object(functional, "scaled_dot_product_attention", wrapped)


def distributions_unchecked() -> AbstractContextManager[Any]:
	"""Turns off the checks that `torch.distributions` makes by default on the values of its arguments."""
	return mock.patch.object(torch.distributions.Distribution, "_validate_args", False)
