"""Runs every side of a branch on sizes, and keeps the results of the one that the model takes.

A side that is not taken gets inputs cut to its smallest sizes. So it costs little, and its shapes are always valid.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import onnx_ir as ir

from ...graph.edit import INTEGERS, Builder, operand
from ...spec.shapes import Shapes, ShapeSpace, TensorSpec


def side_by_side(
	op: Builder,
	bodies: Sequence[ir.Graph],
	tests: Sequence[ir.Value],
	smallest: Sequence[Shapes],
	inputs: Mapping[str, ir.Value],
	space: ShapeSpace,
	outputs: Sequence[TensorSpec],
) -> list[ir.Value]:
	"""Moves the nodes of `bodies` to `op`, and returns the results of the first whose test holds, or of the last."""
	earlier = op.constant(0)
	flags = []
	for holds in [*(op("Where", test, 1, 0) for test in tests), op.constant(1)]:
		flags.append(op("Max", op("Sub", holds, earlier), 0))
		earlier = op("Max", earlier, holds)
	corners = space.corners()
	results = []
	for number, (body, flag, shapes) in enumerate(zip(bodies, flags, smallest)):
		fitted: dict[ir.Value, ir.Value] = {}
		for own, (name, shared) in zip(body.inputs, inputs.items()):
			least = [min(sizes) for sizes in zip(*(corner[name][0] for corner in corners))]
			fitted[shared] = _fitted(op, shared, own, flag, shapes[name], least)
		for node in body.all_nodes():
			for index, value in enumerate(node.inputs):
				node.replace_input_with(index, value and fitted.get(value, value))
			for value in node.outputs:  # the sides' symbols have equal names, and now stand for different sizes
				if value.shape is not None:
					value.shape = ir.Shape([_renamed(size, number) for size in value.shape])
		results.append(list(body.outputs))
		body.outputs.clear()
		body.remove(nodes := list(body))
		op.origin.prepend(nodes)
		_spare_divisions(nodes, set(fitted.values()), flag)
	return [_chosen(op, parts, flags, spec) for parts, spec in zip(zip(*results), outputs)]


def _spare_divisions(nodes: Sequence[ir.Node], from_data: set[ir.Value], flag: ir.Value) -> None:
	"""Makes an integer divisor that comes from the data 1 where `flag` is 0, as made-up inputs could make it 0."""
	for node in nodes:
		if node.op_type not in ("Shape", "Size") and not from_data.isdisjoint(node.inputs):
			from_data.update(node.outputs)
		if node.op_type in ("Div", "Mod") and (divisor := operand(node, 1)) in from_data and divisor.dtype in INTEGERS:
			op = Builder(node)
			taken = op.cast(flag, divisor.dtype)
			node.replace_input_with(
				1, op("Add", op("Mul", divisor, taken), op("Sub", op.constant(1, taken.dtype), taken))
			)


def _renamed(size: int | ir.SymbolicDim, side: int) -> int | str | None:
	return size if isinstance(size, int) else size.value and re.sub(r"\b[su]\d+", rf"\g<0>_{side}", size.value)


def _fitted(
	op: Builder, x: ir.Value, own: ir.Value, flag: ir.Value, smallest: Sequence[int], least: Sequence[int]
) -> ir.Value:
	"""Returns `x` where `flag` is 1, and else a tensor of the shape `smallest`. `x` is no smaller than `least`."""
	dtype = x.dtype
	assert dtype is not None and x.shape is not None and own.shape is not None
	whole = x
	dynamic = [axis for axis, size in enumerate(x.shape) if not isinstance(size, int)]
	if dtype in (ir.DataType.BOOL, ir.DataType.UINT8):  # which TensorRT can do little with
		x = op.cast(x, ir.DataType.FLOAT)
	elif dtype.is_integer():  # an index must stay within what it points to
		x = op("Mul", x, op.cast(flag, dtype))
	for axis in dynamic:
		size = op.size(whole, axis)
		wanted = op.constant(smallest[axis])
		if not isinstance(own.shape[axis], int):
			wanted = op("Add", wanted, op("Mul", flag, op("Sub", size, wanted)))
		if least[axis] == 0:
			x = op("Pad", x, [int(place == len(least) + axis) for place in range(2 * len(least))])
		x = op("Gather", x, op("Min", op.places(wanted), op("Max", op("Sub", size, 1), 0)), axis=axis)
	return op.cast(x, dtype)


def _chosen(op: Builder, parts: Sequence[ir.Value], flags: Sequence[ir.Value], spec: TensorSpec) -> ir.Value:
	"""Returns the part whose flag is 1."""

	def choose(values: Sequence[ir.Value]) -> ir.Value:
		"""TensorRT would multiply out sums, which takes it very long."""
		return reduce(partial(op, "Max"), map(partial(op, "Mul"), flags, values))

	shape = op.constant([size or 0 for size in spec.shape])
	if any(is_dynamic := [int(size is None) for size in spec.shape]):
		shape = op("Add", shape, op("Mul", choose([op("Shape", part) for part in parts]), is_dynamic))
	flat = [op("Reshape", part, [-1]) for part in parts]
	starts = list(
		itertools.accumulate((op("Shape", part) for part in flat), partial(op, "Add"), initial=op.constant([0]))
	)
	kept = op("Slice", op("Concat", *flat, axis=0), choose(starts[:-1]), choose(starts[1:]))
	return op("Reshape", kept, shape, allowzero=1)
