"""Follows the near ties of decisions to an output, and gives the margins that it is judged by."""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..artifact.spill import from_blocks
from ..graph.decisions import ELEMENTWISE, Tail
from ..graph.edit import argument, attribute, operand
from ..graph.exactness import LOOKUPS
from .near_ties import NearTies
from .options import Options, combine, joined
from .single_node import Operator

_ROOM = 2**16
_FEWEST = 7
_MOST = 65
"""An output has room for that many options, but each of its elements for no fewer and no more than these."""
_CHUNK = 2**15
"""The elements that are followed at once."""


def measure_margins(
	tail: Tail, arrays: Mapping[ir.Value, np.ndarray], shape: tuple[int, ...], opset: int
) -> np.ndarray:
	"""Returns the options of an output that is not empty, as `compare.decisions` reads them.

	`arrays` has what one run gave for the values in `tail.given`.
	"""
	size = math.prod(shape)
	walk = _Walk(tail, arrays, min(max(_ROOM // size, _FEWEST), _MOST), opset)
	spans = (np.arange(start, min(start + _CHUNK, size)) for start in range(0, size, _CHUNK))
	chunks = [_compact(walk.output(places), is_discrete=tail.is_discrete) for places in spans]
	dtype = np.dtype([("value", np.result_type(*{one.values.dtype for one in chunks})), ("margin", np.float16)])
	width = max(chunk.values.shape[1] for chunk in chunks)

	def packed(chunk: Options) -> np.ndarray:
		block = np.full((len(chunk.values), width), np.array((0, np.inf), dtype))
		block["value"][:, : chunk.values.shape[1]] = chunk.values
		block["margin"][:, : chunk.values.shape[1]] = chunk.margins
		return block

	return from_blocks(lambda: map(packed, chunks), (*shape, width), dtype)


def _compact(options: Options, *, is_discrete: bool) -> Options:
	"""Returns the options in small types, and labels in floats as integers. Only an exact tie gets a margin of 0."""
	values = options.values
	margins = np.where(options.margins > 0, np.maximum(options.margins, np.finfo(np.float16).smallest_subnormal), 0)
	with np.errstate(over="ignore", invalid="ignore"):
		if values.dtype.kind in "iu" or (values.dtype.kind == "f" and is_discrete):
			fitting = (one for one in (np.uint8, np.int16, np.int32) if (values.astype(one) == values).all())
			values = values.astype(next(fitting, values.dtype))
		return Options(values, margins.astype(np.float16))


class _Walk:
	"""Works out the options at some places of a flattened value from those of its operands."""

	def __init__(self, tail: Tail, arrays: Mapping[ir.Value, np.ndarray], width: int, opset: int) -> None:
		self._tail = tail
		self._arrays = arrays
		self._width = width
		self._opset = opset
		self._ties = {value: NearTies(decision, arrays, width) for value, decision in tail.decisions.items()}
		self._shapes = {value: array.shape for value, array in arrays.items()}
		self._sources: dict[ir.Value, np.ndarray] = {}
		self._operators: dict[ir.Node, Operator] = {}
		self._known: dict[tuple[ir.Value, int], tuple[np.ndarray, Options]] = {}

	def output(self, places: np.ndarray) -> Options:
		"""Returns the options of the tail's output."""
		self._known.clear()
		return self._at(self._tail.output, places)

	def _at(self, value: ir.Value, places: np.ndarray) -> Options:
		"""A value that is reached twice gives the same options, so that it does not flip against itself."""
		if (key := (value, id(places))) not in self._known:
			self._known[key] = places, self._work_out(value, places)
		return self._known[key][1]

	def _work_out(self, value: ir.Value, places: np.ndarray) -> Options:
		if value in self._ties:
			return self._ties[value].at(places)
		if value not in self._tail.followed:
			return Options.certain(self._arrays[value].reshape(-1)[places])
		node = _producer(value)
		if node.op_type in ELEMENTWISE:
			return self._elementwise(node, places)
		if node.op_type in ("OneHot", "ScatterElements"):
			return self._one_hot(node, places)
		return self._lookup(node, places) if self._is_lookup(node) else self._moved(value, places)

	def _is_lookup(self, node: ir.Node) -> bool:
		return node.op_type in LOOKUPS and (operand(node, 1) in self._ties or operand(node, 1) in self._tail.followed)

	def _shape(self, value: ir.Value) -> tuple[int, ...]:
		if value not in self._shapes:
			self._shapes[value] = self._find_shape(value, _producer(value))
		return self._shapes[value]

	def _find_shape(self, value: ir.Value, node: ir.Node) -> tuple[int, ...]:
		shapes = [self._shape(one) for one in node.inputs if one]
		if node.op_type in ELEMENTWISE:
			return np.broadcast_shapes(*shapes)
		if node.op_type == "OneHot":
			axis = attribute(node, "axis", -1) % (len(shapes[0]) + 1)
			return (*shapes[0][:axis], int(self._arrays[operand(node, 1)].item()), *shapes[0][axis:])
		if not self._is_lookup(node):
			return self._source(value).shape
		table, indices = shapes
		if node.op_type == "GatherND":
			return (*indices[:-1], *table[attribute(node, "batch_dims", 0) + indices[-1] :])
		axis = attribute(node, "axis", 0) % len(table)
		return indices if node.op_type == "GatherElements" else (*table[:axis], *indices, *table[axis + 1 :])

	def _operator(self, node: ir.Node) -> Operator:
		if node not in self._operators:
			self._operators[node] = Operator(node.op_type, node.attributes, len(node.outputs), self._opset)
		return self._operators[node]

	def _elementwise(self, node: ir.Node, places: np.ndarray) -> Options:
		shape = self._shape(node.outputs[0])
		operator = self._operator(node)
		if node.op_type == "Clip":  # whose bounds must stay scalars
			bounds = [self._arrays[one] if one else None for one in node.inputs[1:]]
			return combine(lambda x: operator([x, *bounds])[0], [self._at(operand(node), places)], self._width)
		operands = [self._at(one, _broadcast(places, shape, self._shape(one))) for one in node.inputs if one]
		return combine(lambda *arrays: operator(np.broadcast_arrays(*arrays))[0], operands, self._width)

	def _source(self, value: ir.Value) -> np.ndarray:
		"""Numbers the elements of a node's data from 1, and returns where it moves those numbers to."""
		if value not in self._sources:
			node = _producer(value)
			dtype = np.float64 if node.op_type in ("DepthToSpace", "SpaceToDepth") else np.int32
			inputs = [self._arrays.get(one) if one else None for one in node.inputs]
			for index, span in self._spans(node).items():
				inputs[index] = np.arange(span.start, span.stop, dtype=dtype).reshape(self._shape(operand(node, index)))
			self._sources.update(zip(node.outputs, self._operator(node)(inputs)))
		return self._sources[value]

	def _spans(self, node: ir.Node) -> dict[int, range]:
		"""Returns the numbers of the elements of each input that holds data."""
		is_filled = node.op_type == "Pad" and argument(node, 2) is not None
		spans = {}
		start = 1
		for index in range(len(node.inputs)) if node.op_type == "Concat" else (0, 2) if is_filled else (0,):
			spans[index] = range(start, start + math.prod(self._shape(operand(node, index))))
			start = spans[index].stop
		return spans

	def _moved(self, value: ir.Value, places: np.ndarray) -> Options:
		node = _producer(value)
		assert value.dtype is not None
		numbers = self._source(value).reshape(-1)[places].astype(np.int64)
		parts = [(numbers == 0, Options.certain(np.zeros(np.count_nonzero(numbers == 0), value.dtype.numpy())))]
		for index, span in self._spans(node).items():
			if (rows := (span.start <= numbers) & (numbers < span.stop)).any():
				parts.append((rows, self._at(operand(node, index), numbers[rows] - span.start)))
		return joined(parts, len(places))

	def _lookup(self, node: ir.Node, places: np.ndarray) -> Options:
		"""Follows a gather whose indices are decisions, from a table that may hold decisions too."""
		table = self._shape(operand(node))
		indices = self._shape(operand(node, 1))
		where = _coordinates(places, self._shape(node.outputs[0]))
		if node.op_type == "GatherND":
			axis = attribute(node, "batch_dims", 0)
			keys = [[*where[: len(indices) - 1], np.full_like(places, part)] for part in range(indices[-1])]
			after = where[len(indices) - 1 :]
		else:
			axis = attribute(node, "axis", 0) % len(table)
			keys = [where[axis : axis + len(indices)] if node.op_type == "Gather" else where]
			after = where[axis + (len(indices) if node.op_type == "Gather" else 1) :]
		start: list[np.ndarray | int] = [*where[:axis], *[0] * len(keys), *after]
		found = Options.certain(_flat(start, table, places))
		for part, key in enumerate(keys, axis):
			chosen = self._at(operand(node, 1), _flat(key, indices, places))
			is_inside = (-table[part] <= chosen.values) & (chosen.values < table[part])
			offsets = chosen.values.astype(np.int64) % table[part] * math.prod(table[part + 1 :])
			found = combine(np.add, [found, Options(offsets, np.where(is_inside, chosen.margins, np.inf))], self._width)
		distinct, rows = np.unique(found.values.reshape(-1), return_inverse=True)
		held = self._at(operand(node), distinct)
		margins = np.maximum(held.margins[rows], found.margins.reshape(-1, 1))
		return Options(*(one.reshape(len(places), -1) for one in (held.values[rows], margins))).nearest(self._width)

	def _one_hot(self, node: ir.Node, places: np.ndarray) -> Options:
		shape = self._shape(node.outputs[0])
		where = _coordinates(places, shape)
		axis = attribute(node, "axis", -1 if node.op_type == "OneHot" else 0) % len(shape)
		if node.op_type == "OneHot":
			indices = operand(node)
			key = [*where[:axis], *where[axis + 1 :]]
			off, on = (self._at(operand(node, 2), np.full_like(places, part)) for part in (0, 1))
		else:
			indices = operand(node, 1)
			if self._shape(indices)[axis] != 1:  # several writes to a row do not flip one by one
				return Options.certain(self._arrays[node.outputs[0]].reshape(-1)[places])
			key = [*where[:axis], np.zeros_like(places), *where[axis + 1 :]]
		sizes = self._shape(indices)
		is_inside = np.logical_and.reduce([places >= 0, *(part < size for part, size in zip(key, sizes))])
		key = [part * is_inside for part in key]
		if node.op_type != "OneHot":
			off = self._at(operand(node), places)
			on = self._at(operand(node, 2), _flat(key, self._shape(operand(node, 2)), places))
		chosen = self._at(indices, _flat(key, sizes, places))
		hits = np.where(chosen.values < 0, chosen.values + shape[axis], chosen.values) == where[axis][:, None]
		is_hot = Options(hits & is_inside[:, None], chosen.margins).nearest(self._width)
		return combine(np.where, [is_hot, on, off], self._width)


def _producer(value: ir.Value) -> ir.Node:
	node = value.producer()
	assert node is not None
	return node


def _coordinates(places: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
	return list(np.unravel_index(places, shape)) if shape else []


def _flat(
	coordinates: list[np.ndarray] | list[np.ndarray | int], shape: tuple[int, ...], like: np.ndarray
) -> np.ndarray:
	"""Returns the places in a flattened array, one for each element of `like`."""
	places = np.zeros_like(like)
	for part, size in zip(coordinates, shape):
		places = places * size + part
	return places


def _broadcast(places: np.ndarray, shape: tuple[int, ...], smaller: tuple[int, ...]) -> np.ndarray:
	"""Returns the places in an operand that broadcasts to these places of a result."""
	if math.prod(smaller) == math.prod(shape):
		return places
	if math.prod(smaller) == 1:
		return np.zeros_like(places)
	where = _coordinates(places, shape)[len(shape) - len(smaller) :]
	return _flat([part * (size > 1) for part, size in zip(where, smaller)], smaller, places)
