"""Gives an export's tensors the names that the user chose, just before its files are written.

The stages before that use the default names, so only what is stored has to be renamed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..artifact.report import Check
from ..passes.interface import rename_interface
from ..spec.names import Names, new_names, require_distinct
from ..spec.nms import NmsSpec
from .results import Converted, Results


def chosen_names(converted: Converted, inputs: Mapping[str, str], output_names: Names | None) -> dict[str, str]:
	"""Returns the new name of each renamed tensor by its default name. `inputs` has those of the inputs.

	The next value of a renamed input follows its name. Raises if the names do not fit the model.
	"""
	names = {spec.output: f"{inputs[spec.input]}.next" for spec in converted.state if spec.input in inputs}
	outputs = {spec.name for spec in converted.outputs}
	names |= {f"{old}.next": f"{new}.next" for old, new in inputs.items() if f"{old}.next" in outputs}  # of a cache
	names |= {**inputs, **new_names(output_names, [spec.name for spec in converted.outputs], "output_names")}
	require_distinct(names, [spec.name for spec in (*converted.space.inputs, *converted.outputs)])
	return {old: new for old, new in names.items() if old != new}


def renamed(results: Results) -> Results:
	"""Returns the results of the precision stage under the new names. They share arrays with `results`."""
	if not (names := results.converted.names):
		return results
	assert results.tuned is not None and results.baseline is not None
	converted = _converted(results.converted, names)
	baseline = results.baseline
	criteria = replace(baseline.criteria, nms=converted.nms, judge=converted.judge)
	scorer = baseline.scorer and replace(baseline.scorer, result=converted.result, judge=converted.judge)
	tuned = results.tuned
	return replace(
		results,
		converted=converted,
		baseline=replace(baseline, criteria=criteria, scorer=scorer),
		checks=_checks(results.checks, names),
		tuned=replace(tuned, graph=_graph(tuned.graph, names), checks=_checks(tuned.checks, names)),
	)


def _converted(converted: Converted, names: Mapping[str, str]) -> Converted:
	def new(name: str) -> str:
		return names.get(name, name)

	space = converted.space
	return replace(
		converted,
		space=replace(space, inputs=tuple(replace(spec, name=new(spec.name)) for spec in space.inputs)),
		outputs=tuple(replace(spec, name=new(spec.name)) for spec in converted.outputs),
		signature=converted.signature | {"arguments": _layout(converted.signature["arguments"], names)},
		result=_layout(converted.result, names),
		cases=[case.renamed(names) for case in converted.cases],
		state=tuple(replace(spec, input=new(spec.input), output=new(spec.output)) for spec in converted.state),
		nms=[_nms(spec, names) for spec in converted.nms],
		judge=converted.judge and converted.judge.renamed(names),
		names={},
	)


def _layout(part: Any, names: Mapping[str, str]) -> Any:
	if isinstance(part, list):
		return [_layout(item, names) for item in part]
	if not isinstance(part, dict):
		return part
	if part.get("kind") in ("tensor", "number"):
		return part | {"name": names.get(part["name"], part["name"])}
	return {key: _layout(item, names) for key, item in part.items()}


def _nms(spec: NmsSpec, names: Mapping[str, str]) -> NmsSpec:
	return replace(
		spec,
		outputs={role: names.get(name, name) for role, name in spec.outputs.items()},
		limit=spec.limit and names.get(spec.limit, spec.limit),
		dependents=[names.get(name, name) for name in spec.dependents],
	)


def _checks(checks: Sequence[Check], names: Mapping[str, str]) -> list[Check]:
	return [replace(check, output=names.get(check.output, check.output)) for check in checks]


def _graph(graph: ir.Model, names: Mapping[str, str]) -> ir.Model:
	graph = graph.clone()
	values = (*graph.graph.inputs, *graph.graph.outputs)
	rename_interface(graph, [names.get(str(value.name), str(value.name)) for value in values])
	return graph
