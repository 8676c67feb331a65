"""Tells TensorRT the sizes that a Pad reaches whatever its input is, as in a letterbox."""

import onnx_ir as ir

from ..graph.edit import Builder, constant, operand


def state_padded_sizes(model: ir.Model) -> None:
	"""Reshapes the result of each Pad that brings a dynamic axis to a fixed size.

	TensorRT does not see that `size + pads` is a constant, and RTX then takes later sizes for negative.
	"""
	for node in list(model.graph.all_nodes()):
		if node.op_type != "Pad" or len(node.inputs) < 2 or constant(node.inputs[1]) is not None:
			continue
		result = node.outputs[0]
		if (after := result.shape) is None or (before := operand(node).shape) is None or result.is_graph_output():
			continue
		sizes = [size if isinstance(size, int) else 0 for size in after]  # 0 keeps a size
		if any(size and not isinstance(old, int) for size, old in zip(sizes, before)):
			uses = result.uses()
			op = Builder(node)
			stated = ir.node("Reshape", [result, op.constant(sizes)], metadata_props=op.metadata)
			stated.outputs[0].type = result.type
			stated.outputs[0].shape = after
			node.append(stated)
			for user, index in uses:
				user.replace_input_with(index, stated.outputs[0])
