"""Keeps the state that a model carries between calls in float32."""

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import HEAVY, floats
from ..spec.state import StateSpec

_ACCUMULATING = {"Add", "Sub", "Mul", "Div", "Sum", "Pow"}


def keep_state_exact(graph: ir.Graph, specs: tuple[StateSpec, ...]) -> None:
	"""Marks the way from each state to its next value for float32, where rounding errors would add up over the calls.

	A sum can also grow without bound, so what is computed from one stays in float32 up to the next layer.
	"""
	values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
	for spec in specs:
		reached = {values[spec.input]}
		downstream = []
		for node in graph:
			if node.op_type not in HEAVY and reached.intersection(floats(node.inputs)):
				reached.update(node.outputs)
				downstream.append(node)
		needed = {values[spec.output]}
		cycle = []
		for node in reversed(downstream):
			if needed.intersection(node.outputs):
				needed.update(floats(node.inputs))
				cycle.append(node)
		accumulates = spec.kind == "attribute" and any(node.op_type in _ACCUMULATING for node in cycle)
		for node in downstream if accumulates else cycle:
			node.metadata_props.setdefault(edit.KEEP_FP32, "state that later calls build on")
