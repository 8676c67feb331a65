"""Decides whether an engine gets a latency profile: a second optimization profile that holds only the smallest size.

TensorRT chooses a profile's kernels for its `opt` size, and those suit a batch of 1 badly.
"""

from collections.abc import Sequence

import onnx_ir as ir

from ..artifact.vectors import Case
from ..graph.edit import HEAVY
from ..spec.shapes import ShapeSpace

_WEIGHT_BYTES = range(2**21, 2**27)
"""Below these there is little to gain. Above them, a second copy of the weights costs too much."""
_MOST_LAYERS = 200


def can_have_latency_profile(space: ShapeSpace, cases: Sequence[Case]) -> bool:
	"""Returns whether there is one profile, whose smallest size has a test case and is neither its `opt` nor empty."""
	smallest = space.corner(0, "min")
	is_tested = any(case.shapes == space.shapes(smallest) for case in cases)
	return len(space.profiles) == 1 and is_tested and smallest != space.corner(0, "opt") and all(smallest.values())


def is_worth_latency_profile(graph: ir.Model, space: ShapeSpace) -> bool:
	"""Returns whether only the batch is dynamic, and the model is neither tiny nor too large to build twice."""
	positions = {index for axis in space.axes for _, index in space.places(axis)}
	weights = sum(
		value.const_value.nbytes for value in graph.graph.initializers.values() if value.const_value is not None
	)
	layers = sum(node.op_type in HEAVY for node in graph.graph.all_nodes())
	return len(space.axes) == 1 and positions == {0} and weights in _WEIGHT_BYTES and 0 < layers <= _MOST_LAYERS
