"""Ranges of floats. PyTorch counts their elements in double precision, and ONNX's Range in single."""

import math
from typing import Any

import torch
from torch import Tensor

from ...torch_compat.symbols import assume, expression_of, free_unbacked_symbols
from .rules import Refusal, aten, formula

_LONG_ROUNDS_UP = len(torch.arange(1.5, dtype=torch.int64, device="cpu")) == 2
"""Older versions of torch cut the numbers of an int64 range to integers before they count its elements."""


def _is_whole(number: Any) -> bool:
	return isinstance(number, int | torch.SymInt) or (isinstance(number, float) and number.is_integer())


def _is_symbolic(number: Any) -> bool:
	return isinstance(number, torch.SymInt | torch.SymFloat)


def _counts_exactly(start: Any, end: Any, step: Any) -> bool:
	"""Whether the length is the same in single precision, or follows from the sizes of the inputs.

	`capture.float_sizes` makes a length of the second kind exact.
	"""
	if not any(_is_symbolic(number) and free_unbacked_symbols(number) for number in (start, end, step)):
		return True
	if _is_symbolic(start) or _is_symbolic(step):
		return False
	return start == 0 and abs(math.frexp(step)[0]) == 0.5 and (_is_whole(end) or expression_of(end).is_Symbol)


@formula(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(*numbers: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor | None:
	"""Writes a range with a fraction among its numbers as a range of integers that is scaled."""
	start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, options.get("step", 1))[:3]
	dtype = dtype or torch.get_default_dtype()
	if all(map(_is_whole, (start, end, step))) or not (dtype.is_floating_point or any(map(_is_symbolic, numbers))):
		return None
	if not _counts_exactly(start, end, step) or not (dtype.is_floating_point or (_is_whole(start) and _is_whole(step))):
		raise Refusal(
			"has a length that depends on how a float is rounded; "
			"count in integers, as in torch.arange(count) * step + start"
		)
	end = torch.sym_int(end) if dtype == torch.int64 and not _LONG_ROUNDS_UP else end
	length = math.ceil((end - start) / step)
	assume(length >= 0)
	return (torch.arange(length, device=device).float() * step + start).to(dtype)
