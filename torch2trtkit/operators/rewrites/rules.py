"""What a rule is given, and how it is registered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch.fx import traceback

from ...provenance import source
from ...spec.targets import Target
from ...torch_compat.symbols import expression_of, statically_known_true
from .bounds import Bounds

aten: Any = torch.ops.aten
Size = Any
"""An int, or a symbolic one."""
Rule = Callable[..., Any]
"""Takes a `Context` and the operator's arguments. Returns its results, or None to leave it as it is."""
RULES: dict[Any, Rule] = {}
MOST_ELEMENTS = 2**28
"""The largest tensor that a rule may make, where that grows faster than the operator's own: 1 GiB of float32."""
_Function = TypeVar("_Function", bound=Rule)


class Refusal(Exception):
	"""Raised by a rule for a call that cannot be exported. Its text follows the operator's name."""


def rewrite(*operators: Any) -> Callable[[_Function], _Function]:
	"""Returns a decorator that registers a function as the rule of these operators."""

	def register(rule: _Function) -> _Function:
		RULES.update(dict.fromkeys(operators, rule))
		return rule

	return register


def formula(*operators: Any) -> Callable[[_Function], _Function]:
	"""The same as `rewrite`, for a function that takes only the operator's arguments."""

	def register(function: _Function) -> _Function:
		rewrite(*operators)(lambda context, /, *args, **kwargs: function(*args, **kwargs))
		return function

	return register


def is_fixed(*sizes: Size) -> bool:
	"""Returns whether all these sizes are constants."""
	return all(isinstance(size, int) or expression_of(size).is_number for size in sizes)


def same(first: Size, second: Size) -> bool:
	"""Returns whether two sizes are known to be equal. Unlike ==, this bakes nothing in."""
	return statically_known_true(first == second)


@dataclass
class Context:
	"""What a rule knows of the export, and where it records problems and notes."""

	target: Target
	opset: int
	"""Of the file that will be written."""
	bounds: Bounds
	problems: list[str] = field(default_factory=list)
	notes: list[str] = field(default_factory=list)
	left_alone: list[Any] = field(default_factory=list)
	"""The operators whose rules do not apply for the moment."""
	beyond_finite: set[str | None] = field(default_factory=set)
	"""The stack traces of the operators that have to be right for NaN and inf."""

	def unchanged(self, operator: Any, *args: Any, **options: Any) -> Any:
		"""Calls `operator` without its rule, so that the rule can build on torch's translation."""
		self.left_alone.append(operator)
		try:
			return operator(*args, **options)
		finally:
			self.left_alone.pop()

	def keeps_nan(self, x: torch.Tensor) -> bool:
		"""Returns whether the node that is being rewritten has to pass on a NaN or an inf in `x` as PyTorch does."""
		return x.is_floating_point() and traceback.get_current_meta().get("stack_trace") in self.beyond_finite

	def may_be(self, size: Size, value: int) -> bool:
		"""Returns whether `value` lies within the bounds of `size`."""
		low, high = self.bounds.between(size)
		return low <= value <= high

	def lacks(self, operator: str) -> bool:
		"""Returns whether the target lacks an ONNX operator."""
		return operator in self.target.missing

	def most(self, size: Size) -> int:
		"""Returns the largest that `size` gets. Raises `Refusal` if no bound is known."""
		if (bound := self.bounds.most(size)) is None:
			raise Refusal("has a size that depends on the data, with no known limit")
		return bound

	def is_bounded(self, size: Size) -> bool:
		"""Returns whether an upper bound of `size` is known."""
		return self.bounds.most(size) is not None

	def exceeds(self, size: Size, limit: int) -> bool:
		"""Returns whether the upper bound of `size` is above `limit`. It is false if no bound is known."""
		return (self.bounds.most(size) or 0) > limit

	def require_room(self, elements: Size, what: str) -> None:
		"""Raises `Refusal` if a tensor for `what` could have more than `MOST_ELEMENTS` elements."""
		if (most := self.most(elements)) > MOST_ELEMENTS:
			raise Refusal(f"would need {most:,} elements for {what}, and the limit is {MOST_ELEMENTS:,}")

	def refuse(self, operator: Any, problem: str) -> None:
		"""Records a problem with the node that is being rewritten."""
		self.problems.append(f"{source.of_meta(traceback.get_current_meta())}\n  {operator.overloadpacket} {problem}")
