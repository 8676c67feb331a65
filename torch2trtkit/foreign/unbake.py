"""Makes a graph that has a batch size baked in work at any.

It is run node by node, on one batch and on that batch three times over. Where a node's data has grown and a size or a
constant beside it has not, that is made to follow the batch. No such change has an effect at the file's own batch size.
The rows of the new graph must then be shown independent, so that each gets what the file would give it.
"""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..artifact.vectors import Arrays
from ..errors import ExportError, summarize
from ..graph.edit import INT64, Builder, argument, attribute, constant, operand
from ..graph.flow import downstream, reads
from ..graph.rows import RowsMayMix, independent_rows
from ..provenance import source
from .batch import Batch
from .interface import first_few
from .session import FileSession

_TIMES = 3
_JOINING = ("Concat", "GatherElements")
_STATES = {"GRU": (5,), "LSTM": (5, 6), "RNN": (5,)}
_REMEDY = "Build it at that size, or export it again with a dynamic batch."
Pair = tuple[np.ndarray, np.ndarray]
"""A value at the file's batch size, and at the larger one."""


def make_batch_dynamic(model: ir.Model, batch: Batch, example: Arrays) -> tuple[list[int | None], str]:
	"""Rewrites the graph in place to take any batch size. Raises if the rows of a batch may affect each other.

	Returns the batch axis of each output, and a line for the report.
	"""
	graph = model.graph
	one = np.arange(batch.size)
	small = batch.pick(example, one)
	large = batch.pick(example, np.tile(one, _TIMES))
	rewriter = _BatchRewriter(model, batch)
	for value, a, b in zip(graph.inputs, small.values(), large.values()):
		rewriter.known[value] = (a.astype(np.float32), b.astype(np.float32)) if a.dtype == np.float64 else (a, b)
	nodes = list(graph)
	changed = []
	left = Counter(value for node in nodes for value in reads(node))
	for node in nodes:
		used = reads(node)
		if rewriter.step(node):
			changed.append(f"{node.op_type} {node.name!r}")
		left.subtract(used)
		for value in used:
			if not left[value] and not value.is_graph_output():
				rewriter.known.pop(value, None)
	try:
		axes = [rows.axis if rows else None for rows in independent_rows(model, batch.tie(batch.space), batch.axes)]
	except RowsMayMix as error:
		raise ExportError(
			f"the file works only at a batch size of {batch.size}, as the rows of a batch may affect each other.",
			f"{error.place}: {error.problem}",
			remedy=_REMEDY,
		) from error
	where = f"in {first_few(list(changed))}" if changed else "in the inputs"
	return axes, f"the batch size {batch.size} was baked {where}; the file is the reference {batch.size} at a time"


def _grown(pair: Pair) -> int | None:
	return next((axis for axis, (a, b) in enumerate(zip(pair[0].shape, pair[1].shape)) if a != b), None)


class _BatchRewriter:
	"""Runs a graph node by node at two batch sizes, and mends each node that has the smaller one baked in."""

	def __init__(self, model: ir.Model, batch: Batch) -> None:
		self._model = model
		self._batch = batch
		self._from_inputs = downstream(model.graph, model.graph.inputs)
		self.known: dict[ir.Value, Pair] = {}

	def pair(self, value: ir.Value) -> Pair:
		"""Returns a value's arrays at the file's batch size and at the larger one."""
		if value not in self.known:
			array = constant(value)
			assert array is not None
			return array, array
		return self.known[value]

	def step(self, node: ir.Node) -> bool:
		"""Mends the node if it needs it, and runs it. Returns whether it was mended."""
		if node.op_type == "Constant":
			return False
		given = {value: self.pair(value) for value in reads(node)}
		try:
			small = self._run(node, {value: pair[0] for value, pair in given.items()})
			mended = self._mend(node, small[0])
			large = self._run(node, {value: (given.get(value) or self.known[value])[1] for value in reads(node)})
		except Exception as error:
			raise ExportError(
				f"the file works only at a batch size of {self._batch.size}, and that could not be repaired.",
				f"{source.of_node(node)}: {summarize(error)}",
				remedy=_REMEDY,
			) from error
		self.known.update(zip([value for value in node.outputs if value.name], zip(small, large)))
		return mended

	def _run(self, node: ir.Node, feed: Mapping[ir.Value, np.ndarray]) -> list[np.ndarray]:
		arrays = {str(value.name): array for value, array in feed.items()}
		return FileSession.of_node(node, arrays, self._model).run(arrays)

	def _mend(self, node: ir.Node, result: np.ndarray) -> bool:
		if node.op_type in _JOINING or node.op_type in _STATES:
			return self._tile(node)
		if not node.inputs or node.inputs[0] is None or (axis := _grown(data := self.pair(operand(node)))) is None:
			return False
		if node.op_type == "Gather":
			return (
				self._batch.size == 1 and axis == attribute(node, "axis", 0) % data[0].ndim and self._point(node, axis)
			)
		if node.op_type == "Reshape":
			return self._scale(node, 1, _axis_after(data, axis, result.shape, self._batch.size), axis)
		if node.op_type == "Expand" and self._batch.size > 1 and len(self.pair(operand(node, 1))[0]) == data[0].ndim:
			return self._scale(node, 1, axis, axis)
		has_sizes = node.op_type == "Resize" and argument(node, 3) is not None and "axes" not in node.attributes
		return has_sizes and self._scale(node, 3, axis, axis)

	def _scale(self, node: ir.Node, index: int, place: int, axis: int) -> bool:
		"""Makes one entry of a list of sizes grow as `axis` of the node's data does."""
		sizes = operand(node, index)
		small, large = self.pair(sizes)
		if not len(small) or small[place] != large[place] or small[place] <= 0:
			return False
		op = Builder(node)
		at = np.arange(len(small)) == place
		had = self.pair(operand(node))[0].shape[axis]
		plain = node.op_type == "Reshape" and constant(sizes) is not None and not attribute(node, "allowzero", 0)
		if plain and ((place, small[place]) == (axis, had) or -1 not in small):
			new = op.constant(np.where(at, 0 if (place, small[place]) == (axis, had) else -1, small))
			self.known[new] = (constant(new),) * 2  # type: ignore[assignment]
		else:
			items = op("Mul", self._items(op), op("Mul", sizes, at))
			scaled = op("Div", items, self._batch.size)
			new = op("Add", op("Mul", sizes, ~at), scaled)
			self.known[new] = small, np.where(at, large * _TIMES, large)
		new.name = f"{node.name}.sizes"
		node.replace_input_with(index, new)
		return True

	def _point(self, node: ir.Node, axis: int) -> bool:
		"""Makes indices into the only row of the batch point into each row's own part, as for `mask[rows, columns]`."""
		small, large = self.pair(operand(node, 1))
		place = _grown((small, large)) or 0
		if small.shape[place : place + 1] != (1,) or not np.array_equal(large, np.broadcast_to(small, large.shape)):
			return False
		op = Builder(node)
		along = np.where(np.arange(small.ndim) == place, -1, 1)
		rows = op("Reshape", op("Range", op.constant(0), self._items(op), 1), along)
		length = op("Div", op("Gather", op("Shape", operand(node)), axis), self._items(op))
		new = op("Add", op.cast(operand(node, 1), INT64), op("Mul", rows, length))
		new.name = f"{node.name}.indices"
		starts = np.arange(_TIMES).reshape(along) * self.pair(operand(node))[0].shape[axis]
		self.known[new] = small.astype(np.int64), large + starts
		node.replace_input_with(1, new)
		return True

	def _tile(self, node: ir.Node) -> bool:
		"""Repeats an input that has not grown with the batch, such as a class token or a recurrent layer's state."""
		places = _STATES.get(node.op_type) or range(len(node.inputs))
		pairs = {index: self.pair(operand(node, index)) for index in places if argument(node, index) is not None}
		if node.op_type in _JOINING:
			axis = next((axis for axis in map(_grown, pairs.values()) if axis is not None), None)
			if axis is None or axis == attribute(node, "axis", 0) % pairs[0][0].ndim:
				return False
		elif (axis := _grown(self.pair(operand(node)))) is None:
			return False
		behind = {index: pair for index, pair in pairs.items() if _grown(pair) is None}
		for index, (small, large) in behind.items():
			new = self._for_each_row(Builder(node), operand(node, index), small, axis)
			new.name = f"{node.name}.{index}"
			self.known[new] = small, np.concatenate([large] * _TIMES, axis)
			node.replace_input_with(index, new)
		return bool(behind)

	def _for_each_row(self, op: Builder, value: ir.Value, array: np.ndarray, axis: int) -> ir.Value:
		"""Repeats the first row's part of `value`, which is `array` at the file's batch size, for the whole batch."""
		first, *others = np.split(array, self._batch.size, axis)
		if others:
			if value in self._from_inputs or not all(np.array_equal(first, other) for other in others):
				raise ValueError(f"{value.name} may differ from one row of the batch to the next")
			value = op("Slice", value, *(op.constant([number]) for number in (0, first.shape[axis], axis)))
		at = np.arange(array.ndim) == axis
		counts = op("Add", op("Mul", self._items(op), at), ~at)
		return op("Expand" if first.shape[axis] == 1 else "Tile", value, counts)

	def _items(self, op: Builder) -> ir.Value:
		name, axis = next(iter(self._batch.axes.items()))
		value = next(value for value in self._model.graph.inputs if value.name == name)
		return op("Gather", op("Shape", value), axis)


def _axis_after(data: Pair, axis: int, shape: tuple[int, ...], size: int) -> int:
	"""Returns the axis of a reshaped tensor that holds the batch."""
	small, large = data
	ahead = math.prod(small.shape[:axis])
	length = small.shape[axis]
	# The batch may be the inner part of its axis. Its repeats show how many elements lie outside it.
	outside = next(
		(
			ahead * part
			for part in range(1, length + 1)
			if length % part == 0
			and large.size == small.size * _TIMES
			and np.allclose(large.reshape(ahead * part, _TIMES, -1), small.reshape(ahead * part, 1, -1), 1e-3, 1e-5)
		),
		ahead,
	)
	starts = [math.prod(shape[:place]) for place in range(len(shape))]
	exact = [place for place, start in enumerate(starts) if start == outside]
	for place in exact:
		if shape[place] == size or place < len(shape) - 1:
			return place
	return max((place for place, start in enumerate(starts) if start < outside), default=0)
