"""Joins the traces of a model's branches into one graph, which chooses among them by its inputs' sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...graph.edit import Builder
from ...passes.sizes import floor_divide, floor_modulo
from ...provenance import source
from ...spec.shapes import ShapeSpace, TensorSpec
from ..trace import Trace
from .formulas import Formula
from .guards import Guard
from .merge import merge

_FOLDED = {"+": "Add", "*": "Mul", "max": "Max", "min": "Min", "and": "And", "or": "Or", "==": "Equal"}
_FOLDED |= {">=": "GreaterOrEqual", "<=": "LessOrEqual", ">": "Greater", "<": "Less"}
_DIVISIONS = {"//": floor_divide, "%": floor_modulo}
_Inputs = dict[str, ir.Value]
_Results = list[list[ir.Value]]


class _NoOnnxForm(Exception):
	pass


def dispatch(sides: Sequence[tuple[Trace, Guard]], space: ShapeSpace) -> Trace | None:
	"""Joins the graphs of a branch's sides into one that chooses by the sizes, or returns None if it cannot.

	The last side takes what the others' conditions leave.
	"""
	traces = [trace for trace, _ in sides]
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
	bodies = [_body(model.graph, f"side{number}", inputs, weights) for number, model in enumerate(models)]
	graph = ir.Graph([], [], nodes=[], name="choices")
	named = {s.name: v for s, v in zip(space.inputs, inputs)}
	guards = [guard for _, guard in sides]
	try:
		results = _merged(graph, bodies, guards, named) or _chosen(graph, bodies, guards, named, outputs)
	except _NoOnnxForm:
		return None
	for parts, spec in zip(zip(*results), outputs):
		graph.outputs.append(end := ir.val(f"{parts[0].name}.result", type=parts[0].type, shape=spec.shape))
		graph.append(last := ir.node("Identity", [None], outputs=[end]))
		last.replace_input_with(0, reduce(partial(Builder(last), "Or" if spec.dtype == "bool" else "Add"), parts))
	graph.inputs.extend(inputs)
	graph.opset_imports[""] = models[0].opset_imports[""]
	for weight in weights:
		graph.register_initializer(weight)
	model = ir.Model(graph, ir_version=models[0].ir_version)
	common.RemoveUnusedNodesPass()(model)
	common.NameFixPass()(model)
	notes, problems = ([*dict.fromkeys(x for t in traces for x in getattr(t, key))] for key in ("notes", "problems"))
	return replace(traces[0], model=model, outputs=outputs, notes=notes, problems=problems)


def _merged(graph: ir.Graph, bodies: list[ir.Graph], guards: list[Guard], named: _Inputs) -> _Results:
	"""Writes the sides as one computation, if they can be."""
	graph.append(end := ir.node("Identity", [None]))
	results: list[ir.Value] | None = list(bodies[-1].outputs)
	for body, guard in zip(bodies[-2::-1], guards[-2::-1]):
		op = Builder(end)
		results = results and merge(op, _write(op, guard.condition, named), list(body.outputs), results)
	graph.remove(end if results else list(graph))
	return [results] if results else []


def _chosen(
	graph: ir.Graph, bodies: list[ir.Graph], guards: list[Guard], named: _Inputs, outputs: Sequence[TensorSpec]
) -> _Results:
	"""Puts the sides under an If. RTX builds none inside or after another, so the results of more than two add up."""
	pairs = [bodies] if len(bodies) == 2 else [[body, _zeros(body, outputs)] for body in bodies]
	taken: list[ir.Value] = []
	results = []
	for (body, other), guard in zip(pairs, guards):
		results.append([ir.val(f"{value.name}.chosen", type=value.type) for value in body.outputs])
		graph.append(choice := ir.node("If", [None], {"then_branch": body, "else_branch": other}, outputs=results[-1]))
		choice.metadata_props[source.LINE] = guard.line or guard.text
		op = Builder(choice)
		tests = [] if body is bodies[-1] else [_write(op, guard.condition, named)]
		taken.append(reduce(partial(op, "And"), [*tests, *(op("Not", earlier) for earlier in taken)]))
		choice.replace_input_with(0, taken[-1])
	return results


def _body(graph: ir.Graph, name: str, inputs: Sequence[ir.Value], weights: list[ir.Value]) -> ir.Graph:
	"""Makes `graph` read `inputs`, and share those of `weights` that it has too. Adds its others to them."""
	for index, value in enumerate(graph.outputs):
		graph.append(copy := ir.node("Identity", [value], outputs=[ir.val(f"{value.name}.out", type=value.type)]))
		graph.outputs[index] = copy.outputs[0]
	_forget_fixed_sizes(graph, inputs)
	for own, shared in zip(graph.inputs, inputs, strict=True):
		own.replace_all_uses_with(shared)
	graph.inputs.clear()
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
	graph.name = name
	return graph


def _forget_fixed_sizes(graph: ir.Graph, inputs: Sequence[ir.Value]) -> None:
	"""Drops the sizes that only this side fixes from each value that may turn out to be one of its inputs.

	onnxscript's folding copies the shape of an Identity's result to its input, which the other sides read too.
	"""
	pairs = [(own.shape, shared.shape) for own, shared in zip(graph.inputs, inputs) if own.shape and shared.shape]
	for value in (value for node in graph.all_nodes() for value in node.outputs if value.shape):
		if alike := [shared for own, shared in pairs if own == value.shape]:
			axes = zip(value.shape or (), zip(*alike))
			value.shape = ir.Shape([None if isinstance(n, int) and set(ends) != {n} else n for n, ends in axes])


def _zeros(body: ir.Graph, outputs: Sequence[TensorSpec]) -> ir.Graph:
	"""The branch that stands against `body`. Its results broadcast to any side's."""
	graph = ir.Graph([], [], nodes=[], name=f"{body.name}.skipped")
	for value, spec in zip(body.outputs, outputs):
		assert value.dtype is not None
		graph.outputs.append(end := ir.val(f"{value.name}.skipped", type=value.type))
		graph.append(last := ir.node("Identity", [None], outputs=[end]))
		last.replace_input_with(0, Builder(last).constant(np.zeros([size or 1 for size in spec.shape]), value.dtype))
	return graph


def _equal(first: ir.Value, second: ir.Value) -> bool:
	assert first.const_value is not None and second.const_value is not None
	return first.dtype == second.dtype and np.array_equal(first.const_value.numpy(), second.const_value.numpy())


def _write(op: Builder, formula: Formula, inputs: _Inputs) -> ir.Value:
	if formula.op == "number" and type(formula.value) is int:
		return op.constant(formula.value)
	if formula.op == "size":
		name, axis = formula.value
		return op.size(inputs[name], axis)
	parts = [_write(op, part, inputs) for part in formula.args]
	if formula.op in _FOLDED:
		return reduce(partial(op, _FOLDED[formula.op]), parts)
	if formula.op in _DIVISIONS:
		return _DIVISIONS[formula.op](op, parts[0], parts[1], ir.DataType.INT64)
	if formula.op == "**" and formula.args[1].value in (2, 3, 4):
		return reduce(partial(op, "Mul"), parts[:1] * formula.args[1].value)
	if formula.op == "not":
		return op("Not", parts[0])
	raise _NoOnnxForm
