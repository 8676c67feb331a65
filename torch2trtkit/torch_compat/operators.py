"""The operators of `torch.ops`, and their schemas."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch


def single_overload(operator: Any) -> Any:
	"""Returns the overload that an entry of `torch.ops` or a custom operator stands for, or else None."""
	operator = getattr(operator, "_opoverload", operator)
	if isinstance(operator, torch._ops.OpOverloadPacket) and operator.overloads() == ["default"]:
		operator = operator.default
	return operator if isinstance(operator, torch._ops.OpOverload) else None


def namespace_of(target: Any) -> str | None:
	"""Returns the namespace of an entry of `torch.ops`, such as "aten", or None for anything else."""
	is_operator = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
	return str(target).partition(".")[0] if is_operator else None


def schema_of(target: Any) -> Any:
	"""Returns the schema of a graph node's target, or None if that is no operator."""
	return getattr(target, "_schema", None)


def arguments_by_name(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
	"""Returns all arguments of an operator's call, defaults too, by their names and in the order of its schema."""
	declared = operator._schema.arguments
	defaults = {argument.name: argument.default_value for argument in declared}
	return {**defaults, **dict(zip(defaults, args)), **kwargs}
