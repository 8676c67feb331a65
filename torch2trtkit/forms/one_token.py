"""Leaves out the work on tokens that nothing reads, as in the last block before a class token is taken."""

import onnx_ir as ir

from ..graph.edit import FLOAT, Builder, argument, attribute, constant, floats, operand
from .match import POINTWISE


def take_token_early(graph: ir.Graph) -> bool:
	"""Moves each choice of one token before the layers that only it reads. Returns whether any moved."""
	moved = False
	for node in list(graph):
		index = constant(operand(node, 1)) if node.op_type == "Gather" and attribute(node, "axis") == 1 else None
		if index is None or index.ndim or len(shape := list(operand(node).shape or ())) != 3:
			continue
		region = {node}
		for step in reversed(graph):
			is_private = step.successors() and region.issuperset(step.successors())
			if is_private and not step.outputs[0].is_graph_output() and _is_tokenwise(step, shape[1]):
				region.add(step)
		if not any(step.op_type == "MatMul" for step in region):
			continue
		taken: dict[ir.Value, ir.Value] = {}
		for step in [step for step in graph if step in region]:
			for place, value in enumerate(step.inputs):
				if value and not value.is_initializer() and floats([value]) and value.producer() not in region:
					if value not in taken:
						op = Builder(step)
						taken[value] = op("Gather", value, [index], axis=1)
						taken[value].dtype = FLOAT
					step.replace_input_with(place, taken[value])
		node.replace_input_with(1, Builder(node).constant(0))
		moved = True
	return moved


def _is_tokenwise(node: ir.Node, tokens: object) -> bool:
	for value in floats(node.inputs):
		shape = list(value.shape or ())
		if value.is_initializer():
			if len(shape) > 1 + (node.op_type == "MatMul"):
				return False
		elif len(shape) != 3 or shape[1] != tokens or (node.op_type == "MatMul" and value is node.inputs[1]):
			return False
	if node.op_type == "ReduceMean":
		axes = attribute(node, "axes", constant(argument(node, 1)))
		return axes is not None and list(axes) in ([-1], [2]) and bool(attribute(node, "keepdims", 1))
	if node.op_type == "LayerNormalization":
		return attribute(node, "axis", -1) in (-1, 2) and len(node.outputs) == 1
	return node.op_type in (*POINTWISE, "MatMul") and len(floats(node.inputs)) == len(node.inputs)
