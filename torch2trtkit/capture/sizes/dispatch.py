"""Joins the traces of a model's branches into one graph, which chooses among them by its inputs' sizes.

It writes no `If`. TensorRT wants equal sizes from an If's branches, and checks the shapes in both at every size.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...graph.edit import INT64, Builder
from ...passes.sizes import floor_divide, floor_modulo
from ...provenance import source
from ...spec.shapes import Shapes, ShapeSpace
from ..trace import Trace
from .formulas import Formula
from .guards import Guard
from .merge import merge
from .side_by_side import side_by_side

_FOLDED = {"+": "Add", "*": "Mul", "max": "Max", "min": "Min", "and": "And", "or": "Or", "==": "Equal"}
_FOLDED |= {">=": "GreaterOrEqual", "<=": "LessOrEqual", ">": "Greater", "<": "Less"}
_DIVISIONS = {"//": floor_divide, "%": floor_modulo}
_MOST_MERGED = 4
"""Each merged side nests the sizes once more, and RTX has not finished simplifying those of eight."""
_Inputs = dict[str, ir.Value]


class Side(NamedTuple):
	"""A trace, the condition under which the model runs it, and the smallest shapes that meet that."""

	trace: Trace
	guard: Guard
	smallest: Shapes


class _NoOnnxForm(Exception):
	pass


def dispatch(sides: Sequence[Side], space: ShapeSpace) -> tuple[Trace, bool] | None:
	"""Joins the graphs of a branch's sides into one that chooses by the sizes, or returns None if it cannot.

	Also returns whether they became one computation. The last side takes what the others' conditions leave.
	"""
	traces = [side.trace for side in sides]
	models = [common.InlinePass()(trace.model).model for trace in traces]
	kinds = {tuple((spec.dtype, len(spec.shape)) for spec in trace.outputs) for trace in traces}
	if len(kinds) > 1 or any(node.domain for model in models for node in model.graph.all_nodes()):
		return None
	inputs = [ir.val(v.name, type=v.type, shape=spec.shape) for v, spec in zip(models[0].graph.inputs, space.inputs)]
	outputs = tuple(
		replace(specs[0], shape=tuple(n[0] if len(set(n)) == 1 else None for n in zip(*(s.shape for s in specs))))
		for specs in zip(*(trace.outputs for trace in traces))
	)
	weights: list[ir.Value] = []
	for number, model in enumerate(models):
		_share_weights(model.graph, f"side{number}", weights)
	bodies = [model.graph for model in models]
	graph = ir.Graph([], [], nodes=[end := ir.node("Identity", [None])], name="choices")
	op = Builder(end)
	op.metadata[source.LINE] = sides[0].guard.line or sides[0].guard.text
	named = {spec.name: value for spec, value in zip(space.inputs, inputs)}
	try:
		tests = [_write(op, side.guard.condition, named) for side in sides[:-1]]
	except _NoOnnxForm:
		return None
	for body in bodies:
		for own, shared in zip(body.inputs, inputs, strict=True):
			own.replace_all_uses_with(shared)
	types = [value.type for value in bodies[0].outputs]
	merged: list[ir.Value] | None = list(bodies[-1].outputs) if len(bodies) <= _MOST_MERGED else None
	for body, test in zip(bodies[-2::-1], tests[::-1]):
		merged = merged and merge(Builder(end), test, list(body.outputs), merged)
	results = merged or side_by_side(op, bodies, tests, [side.smallest for side in sides], named, space, outputs)
	for value, kind, spec in zip(results, types, outputs):
		graph.outputs.append(result := op("Identity", value))
		result.type = kind
		result.shape = ir.Shape(spec.shape)
	graph.remove(end)
	graph.inputs.extend(inputs)
	graph.opset_imports[""] = models[0].opset_imports[""]
	for weight in weights:
		graph.register_initializer(weight)
	model = ir.Model(graph, ir_version=models[0].ir_version)
	common.RemoveUnusedNodesPass()(model)
	common.NameFixPass()(model)
	notes, problems = ([*dict.fromkeys(x for t in traces for x in getattr(t, key))] for key in ("notes", "problems"))
	return replace(traces[0], model=model, outputs=outputs, notes=notes, problems=problems), bool(merged)


def _share_weights(graph: ir.Graph, name: str, weights: list[ir.Value]) -> None:
	"""Makes `graph` read those of `weights` that it has too, and adds its others to them. Its names get a prefix."""
	for index, value in enumerate(graph.outputs):
		graph.append(copy := ir.node("Identity", [value], outputs=[ir.val(f"{value.name}.out", type=value.type)]))
		graph.outputs[index] = copy.outputs[0]
	for own in list(graph.initializers.values()):
		del graph.initializers[str(own.name)]
		duplicate = next((w for w in weights if str(w.name).partition("/")[2] == own.name and _equal(w, own)), None)
		if duplicate is None:
			own.name = f"{name}/{own.name}"
			weights.append(own)
		else:
			own.replace_all_uses_with(duplicate)
	for node in graph.all_nodes():
		for value in node.outputs:
			value.name = f"{name}/{value.name}"


def _equal(first: ir.Value, second: ir.Value) -> bool:
	assert first.const_value is not None and second.const_value is not None
	return first.dtype == second.dtype and np.array_equal(first.const_value.numpy(), second.const_value.numpy())


def _write(op: Builder, formula: Formula, inputs: _Inputs) -> ir.Value:
	if formula.op == "number" and type(formula.value) is int:
		return op.constant(formula.value)
	if formula.op == "size":
		name, axis = formula.value
		return op.size(inputs[name], axis)
	if formula.op == "trunc" and formula.args[0].op == "*" and len(formula.args[0].args) == 2:
		scale, scaled = formula.args[0].args  # the size of a resize, which is exact for a scale such as 1.5
		if (
			scale.op == "number"
			and scaled.op == "float"
			and (ratio := float(scale.value).as_integer_ratio())[1] <= 2**8
		):
			return op("Div", op("Mul", _write(op, scaled.args[0], inputs), ratio[0]), ratio[1])
	if (sign := {"floor": 1, "ceil": -1}.get(formula.op)) and formula.args[0].op == "/":
		a, b = (_write(op, part, inputs) for part in formula.args[0].args)
		return op("Mul", floor_divide(op, op("Mul", a, sign), b, INT64), sign)
	parts = [_write(op, part, inputs) for part in formula.args]
	if formula.op in _FOLDED:
		return reduce(partial(op, _FOLDED[formula.op]), parts)
	if formula.op in _DIVISIONS:
		return _DIVISIONS[formula.op](op, parts[0], parts[1], INT64)
	if formula.op == "**" and formula.args[1].value in (2, 3, 4):
		return reduce(partial(op, "Mul"), parts[:1] * formula.args[1].value)
	if formula.op == "not":
		return op("Not", parts[0])
	raise _NoOnnxForm
