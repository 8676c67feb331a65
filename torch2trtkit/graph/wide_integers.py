"""Finds the int64 inputs and arithmetic that a TensorRT with no int64 could get wrong, as it wraps them to int32."""

from collections.abc import Iterator, Set
from enum import Enum, auto

import onnx_ir as ir

from .edit import BOOL, INT64, INTEGERS, attribute, constant, operand, subgraphs
from .exactness import COMPARISONS, LOOKUPS

_INDEXING = {("OneHot", 0)} | {(op, 1) for op in (*LOOKUPS, "ScatterElements", "ScatterND")}
_KEEPING_ALL = {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_KEEPING_SOME = {*LOOKUPS, "Pad", "Slice", "Split", "Trilu"}
_JOINING = {"Concat", "ScatterElements", "ScatterND", "Where"}
_WRAPPING = {"Add", "CumSum", "Mul", "Neg", "ReduceSum", "Sub"}
"""Whatever wraps on the way through these, a result that fits int32 is right."""
_GROWING = _WRAPPING - {"Neg"} | {"ReduceProd"}
_POSITIONS = {"ArgMax", "ArgMin", "NonZero"}
_LARGE = 2**12
"""A constant factor beyond this makes a number of any integer, such as a flag or a class."""
_HIDDEN = -1e4
"""An attention mask adds this, or less, to a score that it hides."""


class _Form(Enum):
	"""What has become of an input's values."""

	GIVEN = auto()
	INDEX = auto()
	"""As given, and all of them are used as indices, so they are small."""
	SUM = auto()
	FLOAT = auto()
	INVERTED = auto()
	"""`1 - mask`."""


def inputs_read_as_numbers(graph: ir.Model) -> list[str]:
	"""Returns the int64 inputs of a lowered graph whose values are used as anything but indices or masks.

	An index reaches a gather or a scatter, perhaps after sums and products. It may also be compared, as token ids are
	with the padding's. A mask is cast to bool, compared for equality with 0 or 1, or added to attention scores.
	"""
	inputs = (value for value in graph.graph.inputs if value.dtype == INT64)
	return [str(value.name) for value in inputs if _is_read_as_number(value)]


def arithmetic_on_numbers(graph: ir.Model) -> list[ir.Node]:
	"""Returns the nodes of a lowered graph, subgraphs included, that can make an int64 beyond int32 from its data.

	These are casts of floats, their sums and products and those of integer inputs, and the products of counts and
	positions, which by themselves are below the number of elements. What is only used as an index is left out.
	"""
	data = {value for one in (graph.graph, *graph.graph.subgraphs()) for value in one.inputs}
	numbers = {value for value in data if value.dtype is not None and value.dtype.is_integer()}
	counts: set[ir.Value] = set()
	found = []
	for node in _inner_first(graph.graph):
		if any(not data.isdisjoint(inner.outputs) for inner in subgraphs(node)):
			data.update(node.outputs)
			numbers.update(output for output in node.outputs if output.dtype in INTEGERS)
		if node.op_type in ("Shape", "Size") or data.isdisjoint(node.inputs):
			continue
		data.update(node.outputs)
		result = node.outputs[0]
		if result.dtype not in INTEGERS:
			continue
		values = [value for index, value in enumerate(node.inputs) if (node.op_type, index) not in _INDEXING]
		if node.op_type in _POSITIONS | {"CumSum", "ReduceSum"} or not counts.isdisjoint(values):
			counts.add(result)
		if node.op_type == "Cast" and (dtype := operand(node).dtype) is not None and dtype.is_floating_point():
			numbers.add(result)
			grows = not _may_saturate(result)
		elif node.op_type == "Mul" and (result in counts or any(map(_is_large, values))):
			numbers.add(result)
			grows = True
		elif node.op_type not in _POSITIONS and not numbers.isdisjoint(values):
			numbers.update(node.outputs[: 1 if node.op_type == "TopK" else None])
			grows = node.op_type in _GROWING
		else:
			continue
		if grows and result.dtype == INT64 and _is_read_as_number(result, _Form.SUM):
			found.append(node)
	return found


def _inner_first(graph: ir.Graph) -> Iterator[ir.Node]:
	for node in graph:
		for inner in subgraphs(node):
			yield from _inner_first(inner)
		yield node


def _is_large(factor: ir.Value | None) -> bool:
	return constant(factor) is not None and not _is_constant(factor, -_LARGE, _LARGE)


def _may_saturate(value: ir.Value, open_ends: Set[str] = frozenset({"Min", "Max"})) -> bool:
	"""Whether a cast float may stop at the ends of int32, as it does on a GPU, with no effect on any result.

	That holds if it is only clamped by constants at both ends, or compared with constants.
	"""
	for node, index in value.uses():
		op = node.op_type
		is_by_constants = all(constant(other) is not None for other in node.inputs if other and other is not value)
		if op in ("Shape", "Size") or (op, index) in _INDEXING or (op in COMPARISONS and is_by_constants):
			continue
		if op in ("Clip", "Max", "Min") and is_by_constants:
			ends = open_ends - (
				{end for end, at in zip(("Max", "Min"), node.inputs[1:]) if at} if op == "Clip" else {op}
			)
		elif index == 0 and op in _KEEPING_ALL | _KEEPING_SOME:
			ends = open_ends
		else:
			return False
		if ends and not all(_may_saturate(output, ends) for output in node.outputs):
			return False
	return not value.is_graph_output()


def _is_read_as_number(start: ir.Value, form: _Form = _Form.GIVEN) -> bool:
	pending = [(start, form)]
	seen = set(pending)
	while pending:
		value, form = pending.pop()
		if value.is_graph_output():
			return True
		if form == _Form.GIVEN and _is_index(value):
			form = _Form.INDEX
		for node, index in value.uses():
			if node.domain:
				return True
			if _ends_harmlessly(node, index, form):
				continue
			if (after := _form_after(node, index, form)) is None:
				return True
			new = {(output, after) for output in node.outputs} - seen
			seen |= new
			pending += new
	return False


def _is_index(value: ir.Value) -> bool:
	"""Whether every element is used as an index, perhaps one that counts from the end."""
	for node, index in value.uses():
		if (node.op_type, index) in _INDEXING:
			return True
		keeps = index == 0 and (node.op_type in _KEEPING_ALL or _casts_to_integer(node))
		if (keeps or node.op_type == "Concat" or _counts_from_the_end(node, value)) and _is_index(node.outputs[0]):
			return True
	return False


def _counts_from_the_end(node: ir.Node, index: ir.Value) -> bool:
	"""Whether the node is `where(index < 0, ..., index)`."""
	if node.op_type != "Where" or node.inputs[2] is not index or (test := operand(node).producer()) is None:
		return False
	return test.op_type == "Less" and test.inputs[0] is index and _is_constant(test.inputs[1], 0, 0)


def _ends_harmlessly(node: ir.Node, index: int, form: _Form) -> bool:
	"""Whether the node reads its input only for its shape, as an index or as a mask."""
	op = node.op_type
	if op in ("Shape", "Size") or (op, index) == ("CastLike", 1):
		return True
	if (op, index) in _INDEXING:
		return form != _Form.FLOAT
	if form == _Form.SUM:
		return False
	if op in COMPARISONS:
		return form == _Form.INDEX or (op == "Equal" and _is_constant(node.inputs[1 - index], 0, 1))
	if form == _Form.INVERTED and op == "Mul":
		return _is_constant(node.inputs[1 - index], -float("inf"), _HIDDEN)
	if form == _Form.INVERTED and (op, index) == ("Where", 2):  # where(inverted.bool(), lowest, inverted)
		return _is_constant(node.inputs[1], -float("inf"), _HIDDEN)
	return op == "Cast" and attribute(node, "to") == BOOL


def _form_after(node: ir.Node, index: int, form: _Form) -> _Form | None:
	"""The form of the node's outputs, or None if it reads its input as numbers."""
	op = node.op_type
	if op in _JOINING or (index == 0 and op in _KEEPING_ALL | _KEEPING_SOME):
		return form
	if op == "Cast":
		if form == _Form.INVERTED or (_casts_to_integer(node) and form != _Form.FLOAT):
			return form
		return _Form.FLOAT if ir.DataType(attribute(node, "to")).is_floating_point() and form != _Form.SUM else None
	if (op, index) == ("Sub", 1) and form != _Form.SUM and _is_constant(node.inputs[0], 1, 1):
		return _Form.INVERTED
	return _Form.SUM if op in _WRAPPING and node.outputs[0].dtype in INTEGERS else None


def _casts_to_integer(node: ir.Node) -> bool:
	return node.op_type == "Cast" and attribute(node, "to") in INTEGERS


def _is_constant(value: ir.Value | None, low: float, high: float) -> bool:
	array = constant(value)
	return array is not None and bool(((low <= array.astype(float)) & (array.astype(float) <= high)).all())
