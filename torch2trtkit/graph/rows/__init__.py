"""Shows from an ONNX graph alone that the rows of a batch are independent.

The batch axis is followed from the inputs through every node, with sizes as polynomials, so the result holds for all
values and at every accepted shape: rows that each run alone give in a batch what they give alone. It reads no notes on
shapes in the file. An operator with no rule is not shown independent.
"""

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from ...provenance import source
from ...spec.shapes import ShapeSpace
from . import sizes
from .tensor import BY_PLACE, BY_SIZE, NotShown, Tensor, holds_batch_size
from .walk import Known, Walk


class RowsMayMix(Exception):
	"""Reports that a row's result may depend on another row, on the batch size or on its place in the batch."""

	def __init__(self, problem: str, place: str) -> None:
		super().__init__(f"{problem}, at {place.splitlines()[0]}")
		self.problem = problem
		self.place = place


class Rows(NamedTuple):
	"""Describes how an output holds the batch."""

	axis: int
	"""The axis along which the results of the rows follow one another."""
	one_each: bool
	"""Whether that axis is as long as the batch, rather than a multiple of it."""


def independent_rows(model: ir.Model, space: ShapeSpace, batch_axes: Mapping[str, int]) -> list[Rows | None]:
	"""Shows the rows independent, and returns how each output holds them: None if the batch has no part in it.

	`batch_axes` gives the batch axis of each input that has one. The other inputs are shared by all rows.

	Raises:
		RowsMayMix: With the first node at which independence could not be shown.
	"""

	def length(size: int | str | None) -> sizes.Size:
		if isinstance(size, int):
			return size
		ranges = [space.values(str(size), profile) for profile in range(len(space.profiles))]
		stride = ranges[0].step
		low = min(r[0] for r in ranges)
		high = max(r[-1] for r in ranges)
		return low if low == high else stride * sizes.unknown(("axis", size), (low // stride, high // stride))

	specs = {spec.name: spec for spec in space.inputs}
	largest = max(sizes.bounds(length(specs[name].shape[axis]))[1] for name, axis in batch_axes.items())
	batch = sizes.batch_size(max(int(largest), 2))
	inputs = []
	for value in model.graph.inputs:
		if (spec := specs.get(str(value.name))) is None:
			raise RowsMayMix("the graph has an input that is no part of a call", str(value.name))
		axis = batch_axes.get(spec.name)
		shape = tuple(batch if index == axis else length(size) for index, size in enumerate(spec.shape))
		inputs.append(Tensor(shape, value.dtype or ir.DataType.UNDEFINED, axis))
	results = Walk(model.opset_imports[""], batch).run(model.graph, inputs)
	for value, known in zip(model.graph.outputs, results):
		if problem := _problem(known):
			node = problem.node or value.producer()
			assert node is not None
			raise RowsMayMix(f"{node.op_type} {problem.reason}", source.of_node(node))
	outputs = [known for known in results if isinstance(known, Tensor)]
	return [None if t.axis is None else Rows(t.axis, t.shape[t.axis] == batch) for t in outputs]


def _problem(output: Known) -> NotShown | None:
	if isinstance(output, NotShown):
		return output
	if output.problem:
		return output.problem
	if output.step != 0 or holds_batch_size(output):
		return NotShown(BY_PLACE if output.step != 0 else BY_SIZE)
	if output.axis is not None and output.outer not in (1, None):
		return NotShown("gives an output in which the parts of a row do not lie together")
	return None
