"""Converts a graph from opset 18 down to an opset from 11 to 17.

Each rule undoes one change to an operator's definition. An operator or attribute that the older opset lacks and that
no rule covers is refused.
"""

import itertools
from collections.abc import Collection, Sequence

import onnx
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INTEGERS, Builder, argument, attribute, constant, constant_axes, operand
from .decompose import spell_out_clip
from .sizes import spell_out_integer_extremes

_NO_END = 2**31 - 1


def downgrade(model: ir.Model, opset: int, outdated: Collection[str]) -> None:
	"""Converts the graph down to `opset`, or raises at a node that it cannot express.

	`outdated` are the operators to write in their oldest form whatever the opset.
	"""
	for introduced, rules in _RULES.items():
		edit.apply(model, {op: rule for op, rule in rules.items() if opset < introduced or op in outdated})
	if opset < 12:
		spell_out_integer_extremes(model)
	for node in model.graph.all_nodes():
		if node.domain == "":
			fit_schema(node, model.opset_imports[""], opset)
	model.opset_imports[""] = opset


def fit_schema(node: ir.Node, source: int, opset: int) -> None:
	"""Drops attributes that `opset` lacks if they have their default value, which is the older behaviour."""
	if not onnx.defs.has(node.op_type, opset):
		raise edit.refusal(node, f"is not in opset {opset}")
	old = onnx.defs.get_schema(node.op_type, opset)
	new = onnx.defs.get_schema(node.op_type, source)
	for name in [name for name in node.attributes if name not in old.attributes]:
		default = new.attributes[name].default_value if name in new.attributes else onnx.AttributeProto()
		if not default.name or attribute(node, name) != ir.serde.deserialize_attribute(default).value:
			raise edit.refusal(node, f"has {name}={attribute(node, name)!r}, which opset {opset} lacks")
		del node.attributes[name]
	allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in old.type_constraints}
	for value, formal in zip(node.inputs, old.inputs):
		dtype = value.dtype.name.lower() if value is not None and value.dtype is not None else None
		if dtype and formal.type_str in allowed and f"tensor({dtype})" not in allowed[formal.type_str]:
			raise edit.refusal(node, f"takes no {dtype} in opset {opset}")
	node.version = None


def _reduce(node: ir.Node, op: Builder) -> ir.Value:
	"""Axes were an attribute."""
	axes = constant_axes(node)
	if not axes and attribute(node, "noop_with_empty_axes", 0):
		if node.op_type not in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
			raise edit.refusal(node, "reduces over no axis")
		return op("Identity", operand(node))
	return op(node.op_type, operand(node), axes=axes or None, keepdims=attribute(node, "keepdims", 1))


def _split(node: ir.Node, op: Builder) -> Sequence[ir.Value] | None:
	"""`num_outputs` allows a smaller last part. Before it, uneven parts had to be listed."""
	count = attribute(node, "num_outputs")
	if count is None:
		return None
	x = operand(node)
	axis = attribute(node, "axis", 0)
	size = x.shape[axis] if x.shape is not None else None
	if isinstance(size, int):
		part = -(-size // count)
		parts = op.constant([part] * (count - 1) + [size - part * (count - 1)])
		return op.node("Split", [x, parts], {"axis": axis}, count).outputs
	length = op("Gather", op("Shape", x), [axis % edit.rank(node)])
	step = op("Div", op("Add", length, [count - 1]), [count])
	bounds = [op("Mul", step, [number]) for number in range(count + 1)]  # Slice clamps them
	return [op("Slice", x, start, end, [axis]) for start, end in itertools.pairwise(bounds)]


def _spread(op: Builder, values: ir.Value, filler: ir.Value, positions: list[int], length: int) -> ir.Value:
	"""`filler`, a vector of `length` elements, with `values` at `positions`."""
	order = [length + positions.index(index) if index in positions else index for index in range(length)]
	return op("Gather", op("Concat", filler, values, axis=0), order)


def _pad(node: ir.Node, op: Builder) -> None:
	"""Pads covered every axis."""
	if (axes := constant_axes(node, 3)) is not None:
		rank = edit.rank(node)
		positions = [axis % rank + offset for offset in (0, rank) for axis in axes]
		node.replace_input_with(1, _spread(op, operand(node, 1), op.constant([0] * 2 * rank), positions, 2 * rank))
	node.resize_inputs(min(len(node.inputs), 3))


def _resize(node: ir.Node, op: Builder) -> None:
	"""Scales and sizes covered every axis."""
	if "axes" not in node.attributes:
		return
	if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
		raise edit.refusal(node, "crops some of its axes")
	rank = edit.rank(node)
	positions = [axis % rank for axis in node.attributes.pop("axes").as_ints()]
	if argument(node, 3) is not None:
		node.replace_input_with(3, _spread(op, operand(node, 3), op("Shape", operand(node)), positions, rank))
	else:
		node.replace_input_with(2, _spread(op, operand(node, 2), op.number([1] * rank), positions, rank))


def _scatter(node: ir.Node, op: Builder) -> None:
	if (reduction := attribute(node, "reduction")) in ("max", "min"):
		raise edit.refusal(node, f"has reduction={reduction!r}, which needs opset 18")


def _roi_align(node: ir.Node, op: Builder) -> None:
	"""The default changed when the attribute came: without it, regions are not shifted by half a pixel."""
	if attribute(node, "coordinate_transformation_mode", "half_pixel") != "output_half_pixel":
		raise edit.refusal(node, "is aligned, which needs opset 16")
	del node.attributes["coordinate_transformation_mode"]


def _shape(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Shape gave every axis."""
	if not node.attributes:
		return None
	start = op.constant([attribute(node, "start", 0)])
	end = op.constant([attribute(node, "end", _NO_END)])
	return op("Slice", op("Shape", operand(node)), start, end)


def _reshape(node: ir.Node, op: Builder) -> None:
	"""A size of 0 always meant "as the input". Where a dynamic axis may be 0, test inputs show whether that matters."""
	sizes = constant(argument(node, 1))
	if sizes is None or sizes.all():
		node.attributes.pop("allowzero", None)


def _list_as_attribute(node: ir.Node, op: Builder) -> Sequence[ir.Value] | None:
	"""The axes of Squeeze and Unsqueeze, and the parts of Split, were attributes."""
	x = operand(node)
	listed = constant(argument(node, 1))
	if listed is not None:
		edit.set_attribute(node, "split" if node.op_type == "Split" else "axes", listed.reshape(-1).tolist())
	elif argument(node, 1) is not None:
		if node.op_type != "Split":
			raise edit.refusal(node, "has axes that are computed at run time")
		bounds = [op.constant([0])]
		axis = op.constant([attribute(node, "axis", 0)])
		for number in range(len(node.outputs)):
			bounds.append(op("Add", bounds[-1], op("Gather", operand(node, 1), [number])))
		return [op("Slice", x, start, end, axis) for start, end in itertools.pairwise(bounds)]
	node.resize_inputs(1)
	return None


def _softmax(node: ir.Node, op: Builder) -> ir.Value:
	"""It covered all axes from `axis` on."""
	last = edit.rank(node) - 1
	axis = attribute(node, "axis", -1) % (last + 1)
	order = list(range(last + 1))
	if axis == last:
		return op(node.op_type, operand(node), axis=last)
	order[axis] = last
	order[last] = axis
	return op("Transpose", op(node.op_type, op("Transpose", operand(node), perm=order), axis=last), perm=order)


def _resize_inputs(node: ir.Node, op: Builder) -> None:
	"""The region and the scales could be empty, but not absent."""
	for index in (1, 2):
		if argument(node, index) is None:
			node.replace_input_with(index, op.number([]))


def _pow(node: ir.Node, op: Builder) -> None:
	"""The exponent had the type of the base."""
	dtype = operand(node).dtype
	if dtype is not None and operand(node, 1).dtype != dtype:
		node.replace_input_with(1, op.cast(operand(node, 1), dtype))


def _integer_clip(node: ir.Node, op: Builder) -> ir.Value | None:
	return spell_out_clip(node, op) if operand(node).dtype in INTEGERS else None


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_RULES: dict[int, dict[str, edit.Rule]] = {  # by the opset that made the change
	18: {
		**{f"Reduce{name}": _reduce for name in _REDUCTIONS},
		"Pad": _pad,
		"Resize": _resize,
		"ScatterElements": _scatter,
		"ScatterND": _scatter,
		"Split": _split,
	},
	16: {"RoiAlign": _roi_align},
	15: {"Shape": _shape},
	14: {"Reshape": _reshape},
	13: {
		**dict.fromkeys(("Split", "Squeeze", "Unsqueeze"), _list_as_attribute),
		**dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
		"ReduceSum": _reduce,
		"Resize": _resize_inputs,
	},
	12: {"Clip": _integer_clip, "Pow": _pow},
}
