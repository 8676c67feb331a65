"""Shows RTX that the sizes of a Resize are not negative.

Its kernel compiler bounds the terms of a size one by one, so to it `h - h // 2` may be negative, and it then refuses
the Resize. A plain Max with 0 does not help, as an earlier stage bounds the size better and drops that.
"""

import onnx_ir as ir

from ..graph.edit import INTEGERS, Builder, argument, constant, operand


def bound_resized_sizes(model: ir.Model) -> None:
	"""Clamps the dynamic sizes of each Resize that follows a subtraction of sizes, a crop or a computed padding."""
	after: set[ir.Value] = set()
	for node in list(model.graph.all_nodes()):
		if not (_subtracts(node) or not after.isdisjoint(node.inputs)):
			continue
		after.update(node.outputs)
		if node.op_type != "Resize" or "axes" in node.attributes or (shape := node.outputs[0].shape) is None:
			continue
		if all(isinstance(size, int) for size in shape[2:]):
			continue
		op = Builder(node)
		x = operand(node)
		if (sizes := argument(node, 3)) is not None:
			node.replace_input_with(3, _clamped(op, op("Slice", sizes, [0], [2]), sizes, len(shape)))
		else:
			node.replace_input_with(0, same := op("Reshape", x, _clamped(op, [0, 0], op("Shape", x), len(shape))))
			same.type = x.type
			same.shape = x.shape


def _subtracts(node: ir.Node) -> bool:
	if node.outputs[0].dtype in INTEGERS:
		numbers = [constant(value) for value in node.inputs]
		if node.op_type == "Mul":
			return any(number is not None and (number < 0).any() for number in numbers)
		return node.op_type in ("Mod", "Neg") or (node.op_type == "Sub" and numbers[1] is None)
	if node.op_type not in ("Slice", "Split"):
		return False
	pairs = zip(operand(node).shape or (), node.outputs[0].shape or ())
	return any(not isinstance(new, int) and (new != old or new.value is None) for old, new in pairs)


def _clamped(op: Builder, first: ir.Value | list[int], sizes: ir.Value, rank: int) -> ir.Value:
	"""Returns `first`, and then the `sizes` from the third on, under a Max that TensorRT cannot drop."""
	sizes = op("Slice", sizes, [2], [rank])
	more = op("Add", sizes, 1)
	zero = op("Sub", op("Add", op("Div", op("Mul", sizes, sizes), more), 1), sizes)  # or 1, if a size is 0
	same = op("Add", sizes, op("Mul", op("Min", zero, 0), 2**13))
	return op("Concat", first, op("Max", same, 0), axis=0)
