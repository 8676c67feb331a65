"""Brings the channels of an activation closer in range, so that its one scale serves them all.

The convolution that makes the activation scales each channel up, and those that read it scale it down again. The graph
computes the same, at the same speed. But a channel that was small in every sample is then clipped where a later input
makes it much larger, so this is done only where quantization is measured to do most harm.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..graph.edit import Builder, argument, constant, operand, weight_of
from .layers import along_inputs

_SCALE_FREE = ("LeakyRelu", "MaxPool", "Relu")
"""f(c x) is c f(x) for any positive c."""
_MOST = 64
_PART = 0.75
"""The share of its gap, in bits, that a channel is raised by. The rest is room for inputs unlike the samples."""


def source_convolution(value: ir.Value) -> ir.Node | None:
	"""Returns the convolution behind `value`, if its channels can be scaled with no effect on anything else."""
	if value.is_graph_output() or not all(index == 0 and _has_weights(user) for user, index in value.uses()):
		return None
	node = value.producer()
	while node is not None and node.op_type in _SCALE_FREE:
		value = operand(node)
		node = value.producer() if len(value.uses()) == 1 and not value.is_graph_output() else None
	return node if node is not None and _has_weights(node) else None


def _has_weights(node: ir.Node) -> bool:
	return node.op_type == "Conv" and all(constant(value) is not None for value in node.inputs[1:] if value is not None)


def gains(peaks: np.ndarray) -> np.ndarray:
	"""Returns the factors that bring each channel's largest magnitude near the largest of all.

	A channel that was always 0 stays.
	"""
	return np.minimum(np.divide(peaks.max(), peaks, out=np.ones_like(peaks), where=peaks > 0) ** _PART, _MOST)


def equalize(graph: ir.Graph, by_value: Mapping[str, np.ndarray]) -> None:
	"""Multiplies the channels of each named value by its gains."""
	for value in [value for node in graph for value in node.outputs if value.name in by_value]:
		gain = by_value[str(value.name)]
		source = source_convolution(value)
		assert source is not None
		for index in (1, 2):
			if (array := constant(argument(source, index))) is not None:
				source.replace_input_with(index, Builder(source).number((array.T * gain).T))
		for user in value.consumers():
			weight = weight_of(user)
			user.replace_input_with(1, Builder(user).number(weight / along_inputs(user, weight, gain)))
