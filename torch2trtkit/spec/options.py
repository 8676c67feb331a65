"""What a user may say about precision and accuracy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from ..errors import ExportError
from .precisions import CHOICES


@dataclass(frozen=True)
class Precision:
	"""A `precision` with some modules left in float32.

	Attributes:
		name: Such as "fp16" or "int8".
		keep_fp32: Modules, classes of modules, or paths as `named_modules` gives them, in which `*` stands for any
			text. Whatever is inside such a module is kept too.
	"""

	name: str
	keep_fp32: Sequence[Any] = ()

	def __post_init__(self) -> None:
		if self.name not in tuple(CHOICES):
			raise ExportError(f"`precision` is {self.name!r}, but must be one of {tuple(CHOICES)}.")
		several = isinstance(self.keep_fp32, list | tuple | set)
		object.__setattr__(self, "keep_fp32", tuple(self.keep_fp32) if several else (self.keep_fp32,))


@dataclass(frozen=True)
class Metric:
	"""A `tolerance` in the user's own terms.

	Attributes:
		function: Takes the model's result for one sample and the export's, both on the CPU, and returns a number.
		at_least: The lowest mean over the samples that passes.
		at_most: The highest. Give one of the two.
	"""

	function: Callable[[Any, Any], Any]
	_: KW_ONLY
	at_least: float | None = None
	at_most: float | None = None

	def __post_init__(self) -> None:
		bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
		if not (callable(self.function) and len(bounds) == 1):
			raise ExportError(
				"a Metric takes a function and one bound.", remedy="Write it like Metric(agreement, at_least=0.99)."
			)
		if not (isinstance(bounds[0], Real) and math.isfinite(bounds[0])):
			raise ExportError(f"the bound of a Metric is {bounds[0]!r}, but must be a finite number.")

	def accepts(self, score: float) -> bool:
		"""Returns whether `score` is within the bound."""
		return score >= self.at_least if self.at_least is not None else score <= (self.at_most or 0)

	def __str__(self) -> str:
		bound = f"at least {self.at_least:g}" if self.at_least is not None else f"at most {self.at_most:g}"
		return f"{getattr(self.function, '__name__', type(self.function).__name__)}, {bound}"


Pins = dict[str, list[str]]
"""The paths of the modules that each entry of `keep_fp32` stands for, by the entry's name."""


def check_tolerance(tolerance: object) -> None:
	"""Raises unless `tolerance` is None or a finite number, 0 or more."""
	if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
		raise ExportError(f"`tolerance` is {tolerance!r}, but must be a finite number, 0 or more.")
