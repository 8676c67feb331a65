"""TorchScript's operations on numbers, containers and the properties of tensors, which keep sizes symbolic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ...errors import ExportError
from ...provenance import source
from ...torch_compat.script_graphs import DTYPES

Table = dict[str, Callable[..., Any]]
_LAST = 2**63 - 1
"""Stands for no end in a slice."""


def _truth(value: Any) -> Any:
	return value if isinstance(value, bool | torch.SymBool) else value != 0


def _integer(value: Any) -> Any:
	return torch.sym_ite(value, 1, 0) if isinstance(value, torch.SymBool) else torch.sym_int(value)


def _extreme(choose: Callable[[Any, Any], Any], *values: Any) -> Any:
	if len(values) == 2 and isinstance(values[0], list):
		return min(values) if choose is torch.sym_min else max(values)
	return reduce(choose, values[0] if len(values) == 1 else values)


def _slice(items: Any, start: Any, end: Any, step: Any) -> Any:
	return items[start : None if isinstance(end, int) and end == _LAST else end : step]


def _append(items: list[Any], item: Any) -> list[Any]:
	items.append(item)
	return items


def _set_item(items: Any, key: Any, item: Any) -> Any:
	items[key] = item
	return items


class _Message:
	"""Text with a size or another value in it that a trace does not know. It can be raised or printed, but not read."""

	def __init__(self, text: str) -> None:
		self._text = text

	def __str__(self) -> str:
		return self._text

	def __add__(self, other: Any) -> _Message:
		return _Message(f"{self}{other}")

	def __radd__(self, other: Any) -> _Message:
		return _Message(f"{other}{self}")

	def __eq__(self, other: object) -> bool:
		raise ExportError(
			"the model compares text that it has made of a size or a value, and an engine cannot follow that.",
			source.running_line(),
			remedy="Compare the size itself.",
		)


def _format(text: str, *values: Any) -> str | _Message:
	known = [isinstance(value, str | int) for value in values]
	for value, is_known in zip(values, known):
		text = text.replace("{}", str(value) if is_known else "?", 1)
	return text if all(known) else _Message(text)


def _method(name: str) -> Callable[..., Any]:
	return lambda holder, *args: getattr(holder, name)(*args)


_OPERATORS = ("add", "sub", "mul", "floordiv", "neg", "eq", "ne", "lt", "le", "gt", "ge")
_METHODS = ("clear", "copy", "extend", "get", "insert", "pop", "reverse", "setdefault", "update")
_PROPERTIES = ("data", "device", "is_cpu", "is_cuda", "is_nested", "requires_grad")
ON_PLAIN_VALUES: Table = {
	**{f"aten::{name}": getattr(operator, name) for name in _OPERATORS},
	**{f"aten::{name}": _method(name) for name in _METHODS},
	"aten::Bool": _truth,
	"aten::Delete": operator.delitem,
	"aten::Float": torch.sym_float,
	"aten::Int": _integer,
	"aten::Size": list,
	"aten::__and__": operator.and_,
	"aten::__contains__": operator.contains,
	"aten::__derive_index": lambda index, start, step: start + index * step,
	"aten::__getitem__": operator.getitem,
	"aten::__is__": operator.is_,
	"aten::__isnot__": operator.is_not,
	"aten::__not__": torch.sym_not,
	"aten::__or__": operator.or_,
	"aten::__range_length": lambda start, end, step: torch.sym_max(-((start - end) // step), 0),
	"aten::_set_item": _set_item,
	"aten::add_": operator.iadd,
	"aten::append": _append,
	"aten::ceil": math.ceil,
	"aten::dict": dict,
	"aten::div": operator.truediv,
	"aten::floor": math.floor,
	"aten::format": _format,
	"aten::items": lambda table: list(table.items()),
	"aten::keys": list,
	"aten::len": len,
	"aten::list": list,
	"aten::list_with_default": lambda sizes, defaults: list(sizes),
	"aten::pow": lambda base, exponent: torch.sym_float(base) ** exponent,
	"aten::remainder": operator.mod,
	"aten::slice": _slice,
	"aten::sqrt": lambda value: torch.sym_sqrt(torch.sym_float(value)),
	"aten::str": lambda value: _format("{}", value),
	"aten::values": lambda table: list(table.values()),
	"prim::TupleIndex": operator.getitem,
	"prim::Uninitialized": lambda: None,
	"prim::abs": abs,
	"prim::max": lambda *values: _extreme(torch.sym_max, *values),
	"prim::min": lambda *values: _extreme(torch.sym_min, *values),
	"prim::tolist": lambda tensor, *_: tensor.tolist(),
	**dict.fromkeys(("aten::_unwrap_optional", "prim::unchecked_cast", "prim::unchecked_unwrap_optional"), lambda x: x),
	**dict.fromkeys(
		("aten::set_grad_enabled", "aten::warn", "prim::Enter", "prim::Exit", "prim::Print"), lambda *_: None
	),
}
"""For an instruction that is not declared on tensors."""

ON_TENSORS: Table = {
	**dict.fromkeys(("aten::Int", "aten::IntImplicit"), lambda x: _integer(x.item())),
	**dict.fromkeys(("aten::Float", "aten::FloatImplicit"), lambda x: torch.sym_float(x.item())),
	**dict.fromkeys(("aten::ScalarImplicit", "aten::item"), lambda x: x.item()),
	**{f"prim::{name}": operator.attrgetter(name) for name in _PROPERTIES},
	"aten::Bool": lambda x: _truth(x.item()),
	"aten::dim": Tensor.dim,
	"aten::is_floating_point": Tensor.is_floating_point,
	"aten::len": lambda x: x.shape[0],
	"aten::numel": Tensor.numel,
	"aten::size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
	"prim::dtype": lambda x: DTYPES.index(x.dtype),
	"prim::shape": lambda x: list(x.shape),
}
"""For one that is."""

_CLASSES: dict[str, Any] = {
	"BoolType": bool | torch.SymBool,
	"FloatType": float | torch.SymFloat,
	"NoneType": type(None),
	"StringType": str,
	"TensorType": Tensor,
}


def is_instance(value: Any, declared: Any) -> bool:
	"""Returns whether `value` has a TorchScript type. Raises KeyError for a type that it does not know."""
	kind = declared.kind()
	parts = declared.containedTypes()
	if kind == "IntType":
		return isinstance(value, int | torch.SymInt) and not isinstance(value, bool)
	if kind in ("ListType", "AnyListType"):
		return isinstance(value, list) and all(is_instance(item, part) for part in parts for item in value)
	if kind == "AnyTupleType":
		return isinstance(value, tuple)
	if kind == "TupleType":
		return isinstance(value, tuple) and len(value) == len(parts) and all(map(is_instance, value, parts))
	if kind == "DictType":
		return isinstance(value, dict) and all(all(map(is_instance, item, parts)) for item in value.items())
	if kind in ("OptionalType", "UnionType"):
		return (value is None and kind == "OptionalType") or any(is_instance(value, part) for part in parts)
	return isinstance(value, _CLASSES[kind])
