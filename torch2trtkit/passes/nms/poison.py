"""Makes a result that a limit of NMS may have changed look invalid, for programs that run the bare plan.

Its floats become NaN, and its signed integers -1. The values that it had go to one more output, for the loaded module.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ...graph.edit import INT32, KEEP_FP32, Builder
from ...graph.flow import downstream
from ...spec.limits import Limits
from ..tidy import tidy
from .marks import marked_calls

_TRUNCATED = "pkg.torch2trtkit.poisoned"
"""Model metadata: the positions of the poisoned outputs. The outputs with their values come last, in that order."""


def add_poison(model: ir.Model, limits: Limits) -> dict[str, str]:
	"""Poisons the outputs that follow from NMS. Returns the name of the added output for each.

	Of a limit's own results, only the rows of the images that hit it are poisoned.
	"""
	graph = model.graph
	outputs = {str(value.name): value for value in graph.outputs}
	names = {*outputs, *(value.name for value in graph.inputs)}
	internal = {*limits, *(name for own in limits.values() for role, name in own.items() if "proposals." in role)}
	reached = downstream(graph, (marks["scores"].outputs[0] for marks, _ in marked_calls(model)), stops=())
	op = Builder(graph, model.opset_imports[""])
	op.metadata[KEEP_FP32] = "results of NMS"
	added = {}
	positions = []
	for position, (name, value) in enumerate(outputs.items()):
		assert value.dtype is not None and value.shape is not None
		if name in internal or value not in reached or not value.dtype.is_signed():
			continue
		flags = []
		for limit, own in limits.items():
			by_image = name in own.values()
			flag = outputs[limit] if by_image else op.reduce("ReduceMax", outputs[limit], [0], keepdims=0)
			flag = op("Reshape", flag, [-1] + [1] * (len(value.shape) - 1)) if value.shape else flag
			flags.append(op("Greater", flag, op.constant(0, INT32)))
		invalid = op.constant(np.nan if value.dtype.is_floating_point() else -1, value.dtype)
		poisoned = op("Where", reduce(lambda a, b: op("Or", a, b), flags), invalid, value)
		added[name] = f"{name}.truncated"
		while added[name] in names:
			added[name] += "_"
		_take_over(poisoned, value, position, added[name])
		graph.outputs.append(value)
		positions.append(position)
	model.metadata_props[_TRUNCATED] = " ".join(map(str, positions))
	tidy(model)
	return added


def remove_poison(model: ir.Model) -> None:
	"""Undoes `add_poison`, if it was applied."""
	outputs = model.graph.outputs
	if positions := model.metadata_props.pop(_TRUNCATED, "").split():
		for position in map(int, reversed(positions)):
			_take_over(outputs.pop(), outputs[position], position, f"{outputs[position].name}.unused")
		tidy(model)


def _take_over(new: ir.Value, old: ir.Value, position: int, old_name: str) -> None:
	assert old.graph is not None
	new.name, old.name = old.name, old_name
	new.type = old.type
	new.shape = old.shape
	old.graph.outputs[position] = new
