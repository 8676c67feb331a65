"""Runs TorchScript's instructions in Python, so that each branch and each size is seen as in a Python model."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from ...errors import ExportError
from ...provenance import source
from ...provenance.handlers import catching_frame
from ...torch_compat.modules import child_table
from ...torch_compat.script_graphs import Block, Instruction, operator_of, takes_numbers
from ...torch_compat.symbols import GuardOnDataDependentSymNode
from . import numbers, primitives
from .frames import Line, Lines, call_at, lines_of_script
from .numbers import Number, as_tensors
from .operators import call_operator

_UNKNOWN = (Line("TorchScript", 1, "forward", ""),)
"""For a step that must count as the model's own, where the graph does not say which line that is."""
_RAISES = "prim::RaiseException"
_REPORTS = {_RAISES, "aten::format", "aten::str", "aten::warn", "prim::Constant", "prim::Print", "prim::TupleConstruct"}

CallMethod = Callable[[Any, str, Sequence[Any]], Any]
"""Takes a module, the name of its method, and the arguments."""


class _Object(SimpleNamespace):
	"""An instance of a TorchScript class, made during the call."""


class Interpreter:
	"""Runs one call of a function or method."""

	def __init__(self, function: str, call_method: CallMethod, notes: list[str]) -> None:
		"""Each check on values that is left out is added to `notes`."""
		self._function = function
		self._call_method = call_method
		self._notes = notes
		self._values: dict[int, Any] = {}
		self._last_lines: Lines = ()

	def call(self, body: Block, args: Sequence[Any]) -> Any:
		"""Returns the result of a function's body."""
		results = self._run(body, args)
		return results[0] if len(results) == 1 else tuple(results)

	def _run(self, block: Block, args: Sequence[Any]) -> list[Any]:
		values = self._values
		values.update(zip(block.inputs, args, strict=True))
		for step in block.instructions:
			if step.kind == "prim::Constant":
				value = step.attributes["value"]
				number = step.attributes.get("number")
				result: Any = Number(*number) if number else value.copy() if isinstance(value, list | dict) else value
			else:
				result = self._step(step, [values[number] for number in step.inputs])
			several = len(step.outputs) != 1 or step.kind in _SEVERAL
			values.update(zip(step.outputs, (result or ()) if several else [result], strict=bool(step.outputs)))
		return [values[number] for number in block.outputs]

	def _step(self, step: Instruction, args: list[Any]) -> Any:
		lines = lines_of_script(step.source, self._function)
		if step.kind == "prim::GetAttr":
			return call_at(lines or _UNKNOWN, getattr, args[0], step.attributes["name"])
		if step.kind == "prim::SetAttr":  # the line that computed the value has also stored it
			lines = lines or self._last_lines
		self._last_lines = lines
		if step.blocks and not lines and not source.model_stack():
			lines = _UNKNOWN
		if step.kind == "prim::If":
			return self._run(step.blocks[0 if call_at(lines, self._decide, step, args[0]) else 1], ())
		if step.kind == "prim::Loop":
			return self._loop(step, lines, *args)
		return call_at(lines, self._compute, step, args)

	def _decide(self, step: Instruction, condition: Any) -> bool:
		"""A test of values that can only raise, warn or print is left out, as in a Python model."""
		try:
			return bool(condition)
		except GuardOnDataDependentSymNode:
			raises = [any(part.kind == _RAISES for part in block.instructions) for block in step.blocks]
			kinds = {part.kind for block in step.blocks for part in block.instructions}
			only_reports = not step.outputs and kinds <= _REPORTS
			if catching_frame(torch.jit.Error) if any(raises) else not only_reports:
				raise
		note = f"the engine does not make this check on values: {source.running_line()}"
		if note not in self._notes:
			self._notes.append(note)
		return raises[1]

	def _loop(self, step: Instruction, lines: Lines, most: Any, goes_on: Any, *carried: Any) -> Sequence[Any]:
		for number in range(call_at(lines, int, most)):
			if not call_at(lines, bool, goes_on):
				break
			goes_on, *carried = self._run(step.blocks[0], [number, *carried])  # type: ignore[assignment]
		return carried

	def _compute(self, step: Instruction, args: list[Any]) -> Any:
		kind = step.kind
		if kind == "prim::CallMethod" and isinstance(args[0], nn.Module):
			return self._call_method(args[0], step.attributes["name"], args[1:])
		if kind in ("prim::CallMethod", "prim::CallFunction"):
			body = step.callee()
			if any(part.kind == kind and part.inputs[:1] == body.inputs[:1] for part in body.instructions):
				raise _unsupported(f"a method of a C++ class, {step.attributes.get('name')}")
			return Interpreter(step.attributes.get("name") or args[0], self._call_method, self._notes).call(body, args)
		if kind in _STRUCTURES:
			return _STRUCTURES[kind](step, *args)
		if (result := numbers.compute(kind, args)) is not None:
			return result
		if not step.has_tensors and kind in primitives.ON_PLAIN_VALUES:
			return primitives.ON_PLAIN_VALUES[kind](*args)
		if kind in primitives.ON_TENSORS:
			return primitives.ON_TENSORS[kind](*as_tensors(args))
		return _operate(step, args)


def _operate(step: Instruction, args: list[Any]) -> Any:
	schema = step.schema
	# An operator gets a copy of a list, so what it does to that would be lost.
	changes_a_list = schema is not None and schema.is_mutable and not step.has_tensors and "_foreach" not in step.kind
	if schema is None or len(schema.arguments) != len(args) or changes_a_list:
		raise _unsupported(f"the Python function {step.attributes['name']}" if "Python" in step.kind else step.kind)
	if schema.is_mutable and isinstance(args[0], Number):
		args[0].made = args[0].tensor()
	if takes_numbers(schema):
		args = [args[0], *(arg.value if isinstance(arg, Number) and arg.is_plain else arg for arg in args[1:])]
	args = as_tensors(args)
	keywords = {argument.name: arg for argument, arg in zip(schema.arguments, args) if argument.kwarg_only}
	return call_operator(operator_of(schema), args[: len(args) - len(keywords)], keywords)


def _unsupported(what: str) -> ExportError:
	return ExportError(
		f"the TorchScript model uses {what}, which torch2trtkit cannot follow.",
		source.running_line(),
		remedy="Export the nn.Module that it was made from, or write that line in another way.",
	)


_named_tuple: Any = cache(namedtuple)


def _tuple(step: Instruction, *items: Any) -> tuple[Any, ...]:
	fields = step.attributes.get("fields")
	return _named_tuple(step.attributes["name"], fields)(*items) if fields else items


def _set_attribute(step: Instruction, holder: Any, value: Any) -> None:
	if not isinstance(holder, nn.Module | _Object):
		raise _unsupported(f"an object whose {step.attributes['name']} changes from call to call")
	setattr(holder, step.attributes["name"], as_tensors(value))


def _create(step: Instruction) -> _Object:
	if step.attributes["name"] == "autocast":
		raise _unsupported("autocast")
	return _Object()


def _is_instance(step: Instruction, value: Any) -> bool:
	try:
		return any(primitives.is_instance(as_tensors(value), declared) for declared in step.attributes["types"])
	except KeyError:
		raise _unsupported("isinstance with a class") from None


def _raise(step: Instruction, message: Any, *kind: Any) -> None:
	raise torch.jit.Error(str(message))


_STRUCTURES: dict[str, Callable[..., Any]] = {
	"prim::ConstantChunk": lambda step, x: torch.chunk(x, step.attributes["chunks"], step.attributes["dim"]),
	"prim::CreateObject": _create,
	"prim::DictConstruct": lambda step, *items: dict(zip(items[::2], items[1::2])),
	"prim::ListConstruct": lambda step, *items: list(items),
	"prim::ListUnpack": lambda step, items: items,
	"prim::ModuleContainerIndex": lambda step, holder, key: (
		holder.get_submodule(key) if isinstance(key, str) else [*child_table(holder).values()][key]
	),
	"prim::NumToTensor": lambda step, value: Number.of(value),
	"prim::SetAttr": _set_attribute,
	"prim::TupleConstruct": _tuple,
	"prim::TupleSlice": lambda step, items: items[step.attributes["beg"] : step.attributes["end"]],
	"prim::TupleUnpack": lambda step, items: items,
	"prim::isinstance": _is_instance,
	_RAISES: _raise,
}
_SEVERAL = {"prim::ConstantChunk", "prim::If", "prim::ListUnpack", "prim::Loop", "prim::TupleUnpack"}
"""They give a sequence of results, even if that has only one."""
