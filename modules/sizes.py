"""Arithmetic on sizes in integers alone, so that a graph gives Python's answer at every size.

Only numbers that are not negative are ever divided: Python rounds a quotient down, and ONNX toward zero.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import statically_known_true

Size = Any
"""An int, what stands for one while a model is traced, or a sequence of these, for which the result is a tuple."""
Rounding = Literal["floor", "ceil", "round"]

_LARGEST_DENOMINATOR = 10_000


def scale_size(size: Size, factor: float | Fraction, rounding: Rounding = "floor") -> Size:
	"""Returns `size * factor`, rounded exactly. "round" sends a half to the even number, as Python does.

	A float is taken for the fraction that was meant: 0.7 is 7/10 and 1 / 3 is a third. So scale_size(90, 0.7) is 63,
	where int(90 * 0.7) is 62.
	"""
	numerator, denominator = _as_ratio(factor)
	if isinstance(size, Sequence):
		return tuple(scale_size(one, factor, rounding) for one in size)
	return divide_size(_whole(size, "size") * numerator, denominator, rounding)


def divide_size(size: Size, divisor: Size, rounding: Rounding = "floor") -> Size:
	"""Returns `size / divisor`, rounded exactly. `size` may be negative. `divisor` is one positive number or size."""
	divisor = _positive(divisor, "divisor")
	if isinstance(size, Sequence):
		return tuple(divide_size(one, divisor, rounding) for one in size)
	size = _whole(size, "size")
	if rounding == "floor":
		return _floor(size, divisor)
	if rounding == "ceil":
		return _floor(size + divisor - 1, divisor)
	if rounding == "round":  # the first term steps up at 1.5, 3.5 and so on, and the second just after 0.5, 2.5
		return _floor(2 * size + divisor, 4 * divisor) + _floor(2 * size + 3 * divisor - 1, 4 * divisor)
	raise ValueError(f'`rounding` is {rounding!r}, but must be "floor", "ceil" or "round".')


def round_to_multiple(size: Size, multiple: int, rounding: Rounding = "ceil") -> Size:
	"""Rounds `size` to a multiple of `multiple`."""
	multiple = _positive(multiple, "multiple")
	if isinstance(size, Sequence):
		return tuple(round_to_multiple(one, multiple, rounding) for one in size)
	return divide_size(size, multiple, rounding) * multiple


def pad_to_multiple(
	x: torch.Tensor, multiple: int | Sequence[int], mode: str = "constant", value: float | None = None
) -> torch.Tensor:
	"""Pads the end of the last two axes, or of as many last axes as `multiple` has items. The rest is as in F.pad."""
	multiples = multiple if isinstance(multiple, Sequence) else (multiple, multiple)
	if len(multiples) > x.ndim:
		raise ValueError(f"{len(multiples)} axes cannot be padded in a tensor of {x.ndim}.")
	pads: list[int] = []
	for size, step in zip(reversed(x.shape), reversed(multiples)):
		pads += [0, round_to_multiple(size, step) - size]
	return F.pad(x, pads, mode, value)


def _floor(dividend: Size, divisor: Size) -> Size:
	if isinstance(dividend, torch.Tensor):  # as a size is under torch.jit.trace
		return dividend.clamp(min=0) // divisor - ((0 - dividend).clamp(min=0) + divisor - 1) // divisor
	if statically_known_true(dividend >= 0):
		return dividend // divisor
	return torch.sym_max(dividend, 0) // divisor - (torch.sym_max(0 - dividend, 0) + divisor - 1) // divisor


@torch.compiler.assume_constant_result
def _as_ratio(factor: float | Fraction) -> tuple[int, int]:
	if isinstance(factor, Rational):
		return int(factor.numerator), int(factor.denominator)
	if not isinstance(factor, Real) or not math.isfinite(factor):
		raise ValueError(
			f"`factor` is {factor!r}, but must be a finite number. For a ratio of sizes, use divide_size(size * a, b)."
		)
	ratio = Fraction(float(factor)).limit_denominator(_LARGEST_DENOMINATOR)
	if not math.isclose(ratio, factor, rel_tol=1e-12):
		raise ValueError(
			f"`factor` is {factor!r}, which is no simple fraction. Pass the one to use, such as {ratio!r}."
		)
	return ratio.numerator, ratio.denominator


def _whole(size: Size, name: str) -> Size:
	if isinstance(size, (int, torch.SymInt)) or (torch.is_tensor(size) and not size.is_floating_point()):
		return size
	if isinstance(size, Integral):  # NumPy's
		return int(size)
	raise TypeError(f"`{name}` is {size!r}, but must be a whole number.")


def _positive(number: Size, name: str) -> Size:
	number = _whole(number, name)
	if not torch.is_tensor(number) and statically_known_true(number <= 0):
		raise ValueError(f"`{name}` is {number}, but must be positive.")
	return number
