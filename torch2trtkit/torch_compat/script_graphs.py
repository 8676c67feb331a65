"""Reads TorchScript's graphs into plain instructions."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

_SCALAR_TYPES = "uint8 int8 int16 int32 int64 half float double chalf cfloat cdouble bool qint8 quint8 qint32 bfloat16"
DTYPES: list[torch.dtype] = [getattr(torch, name) for name in _SCALAR_TYPES.split()]
"""By the numbers that stand for them in TorchScript."""
_HAS_TENSOR = torch._C.OptionalType.ofTensor()


@dataclass(frozen=True)
class Block:
	"""A function's body, a side of a branch or a loop's body. Each value has a number."""

	inputs: list[int]
	instructions: list[Instruction]
	outputs: list[int]


@dataclass(frozen=True)
class Instruction:
	"""One node of a graph."""

	kind: str
	"""Such as "aten::add" or "prim::If"."""
	inputs: list[int]
	outputs: list[int]
	attributes: dict[str, Any]
	"""Those that matter, such as a constant's `value` and an attribute's `name`."""
	blocks: list[Block]
	schema: torch.FunctionSchema | None
	source: str
	"""TorchScript's text on where the node came from."""
	callee: Callable[[], Block]
	"""For a call of a function, or of a method of a plain object, reads its body."""

	@property
	def has_tensors(self) -> bool:
		"""Whether the operator is declared to take or to return a tensor."""
		parts = (*self.schema.arguments, *self.schema.returns) if self.schema else ()
		return any(part.type.kind() != "NoneType" and part.type.isSubtypeOf(_HAS_TENSOR) for part in parts)


def read_block(block: Any) -> Block:
	"""Reads a graph, or one of its blocks."""
	return Block(_numbers(block.inputs()), [_read(node, block) for node in block.nodes()], _numbers(block.outputs()))


def _numbers(values: Any) -> list[int]:
	return [value.unique() for value in values]


def _read(node: Any, owner: Any) -> Instruction:
	schema = node.schema()
	return Instruction(
		node.kind(),
		_numbers(node.inputs()),
		_numbers(node.outputs()),
		_attributes(node),
		[read_block(block) for block in node.blocks()],
		torch._C.parse_schema(schema) if "::" in schema else None,
		node.sourceRange(),
		cache(partial(_callee, node, owner)),
	)


def _attributes(node: Any) -> dict[str, Any]:
	kind = node.kind()
	readers = {"i": node.i, "s": node.s, "tys": node.tys}
	found = {name: readers[form](name) for name in node.attributeNames() if (form := node.kindOf(name)) in readers}
	if kind == "prim::Constant":
		found["value"] = found["name"] if "name" in found else node.output().toIValue()
		found["number"] = _number(found["value"])
	elif kind == "prim::CreateObject":
		found["name"] = node.output().type().name()
	elif kind == "prim::TupleConstruct" and (made := node.output().type()).str().startswith("NamedTuple("):
		found["name"] = made.annotation_str.rpartition(".")[2]
		found["fields"] = _fields(made)
	elif kind == "prim::PythonOp":
		found["name"] = node.pyname()
	return found


def _fields(named_tuple: Any) -> tuple[str, ...]:
	rest = named_tuple.str().removeprefix("NamedTuple(")
	names = []
	for element in named_tuple.elements():
		name, _, rest = rest.partition(" : ")
		names.append(name)
		rest = rest.removeprefix(element.str()).removeprefix(", ")
	return tuple(names)


def _callee(node: Any, owner: Any) -> Block:
	"""Python has no access to a callee's graph, so the call is inlined in a graph of its own. `owner` keeps `node`."""
	graph: Any = torch._C.Graph()
	given = [graph.addInput().setType(value.type()) for value in node.inputs()]
	if node.kind() == "prim::CallFunction":
		given[0] = graph.appendNode(graph.createClone(node.inputsAt(0).node(), lambda value: value)).output()
	remaining = iter(given)
	for value in graph.appendNode(graph.createClone(node, lambda _: next(remaining))).outputs():
		graph.registerOutput(value)
	torch._C._jit_pass_inline(graph)
	return read_block(graph)


def operator_of(schema: torch.FunctionSchema) -> Any:
	"""Returns the operator with this schema. A twin that only TorchScript's types need gives way to its original."""
	namespace, _, name = schema.name.partition("::")
	overload = re.sub(r"_?hacked_twin$", "", schema.overload_name)
	return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _number(constant: Any) -> tuple[Any, torch.dtype, bool] | None:
	"""The value and the dtype of a tensor with no axes, and whether it promotes types as a Python number does."""
	if not isinstance(constant, torch.Tensor) or constant.ndim or not constant.is_cpu or constant.is_complex():
		return None
	narrow = torch.float16 if constant.is_floating_point() else torch.int8
	is_plain = constant.dtype in (torch.float64, torch.int64) and (
		torch.result_type(constant, torch.zeros((), dtype=narrow)) == narrow
	)
	return constant.item(), constant.dtype, is_plain


def takes_numbers(schema: torch.FunctionSchema) -> bool:
	"""Returns whether an operator takes Python numbers in the place of tensors."""
	return torch._C._should_allow_numbers_as_tensors(schema.name.partition("::")[2])
