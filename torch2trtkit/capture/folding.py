"""Computes in PyTorch what has no ONNX form but follows from the weights alone, such as a matrix's pseudo-inverse."""

from functools import cache
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..inputs.arrays import to_array
from ..torch_compat.programs import weights_of


def fold(node: Node, program: ExportedProgram, graph: ir.Graph) -> ir.Value | list[ir.Value] | None:
	"""Adds the node's results to `graph` as constants. None if they depend on an input, or on chance."""
	weights = weights_of(program)

	@cache
	def value(part: Node) -> Any:
		if (weight := weights.get(part.name)) is not None:
			return weight
		if not callable(part.target) or torch.Tag.nondeterministic_seeded in getattr(part.target, "tags", ()):
			raise ValueError("it is no constant")
		args, kwargs = torch.fx.node.map_arg((part.args, part.kwargs), value)
		return part.target(*args, **kwargs)

	try:
		result = value(node)
		constants = [_constant(tensor) for tensor in (result if isinstance(result, list | tuple) else [result])]
	except Exception:  # the operator is then reported as one with no form
		return None
	graph.extend(constants)
	outputs = [constant.outputs[0] for constant in constants]
	return outputs if isinstance(result, list | tuple) else outputs[0]


def _constant(tensor: torch.Tensor) -> ir.Node:
	tensor = tensor.detach().resolve_conj()
	array = ir.tensor(to_array((torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()))
	node = ir.node("Constant", [], {"value": array})
	node.outputs[0].dtype = array.dtype
	node.outputs[0].shape = ir.Shape(array.numpy().shape)
	return node
