"""Captures each detector that a model calls as if it were exported alone, and puts that graph in its placeholder."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common
from torch import nn

from ..capture.fake_quantize import fake_quantize_replacements
from ..capture.swapped import Swapped
from ..capture.trace import Trace
from ..errors import ExportError
from ..graph import edit
from ..graph.insert import inserted
from ..passes import plugins
from ..passes.limits import refuse
from ..provenance import source
from ..spec.axes import read_axes
from ..spec.detector import DetectorSpec
from ..spec.nms import NmsSpec
from ..spec.shapes import TensorSpec
from ..spec.targets import Target
from .resized import LARGEST_SIDE
from .trace import capture_detector, describe_detector, detector_replacements, examples_of, require_no_state


def splice(
	trace: Trace, detectors: Mapping[str, nn.Module], taken: list[str], target: Target, opset: int
) -> tuple[Trace, list[NmsSpec]]:
	"""Fills the placeholders in the trace's graph. Returns the trace with more outputs, and a record of each call.

	All of a detector's padded results become outputs, to be judged stage by stage. `taken` are the inputs' names.
	"""
	refuse(trace.problems, target)  # before the slow part
	graph = trace.model.graph
	common.RemoveUnusedNodesPass()(trace.model)
	calls = {node: json.loads(edit.attribute(node, "call")) for node in graph if node.domain == plugins.DOMAIN}
	calls = {node: call for node, call in calls.items() if "detector" in call}
	dependents = {node: _dependents(node, trace) for node in calls}
	specs = []
	for number, (node, call) in enumerate(calls.items()):
		name = f"detector{number or ''}"
		line = source.of_node(node)
		try:
			inner, spec = _captured(detectors[call["detector"]], call["ranges"], target, opset)
		except ExportError as error:
			raise ExportError(error.what, line, *error.evidence, remedy=error.remedy) from error.__cause__
		values = inserted(inner.model, node, name, call["detector"])
		trace.model.opset_imports.update(inner.model.opset_imports)
		op = edit.Builder(node)
		names = {}
		outputs = list(trace.outputs)
		for value, output in zip(values, inner.outputs):
			names[output.name] = f"{name}.{output.name}"
			while names[output.name] in (*taken, *(other.name for other in outputs)):
				names[output.name] += "_"
			graph.outputs.append(shown := op("Identity", value))
			shown.type = value.type
			shown.shape = value.shape
			outputs.append(TensorSpec(names[output.name], output.dtype, output.shape))
		by_key = dict(zip(names, values))
		edit.replace(node, [op("Identity", by_key[key]) for key in call["keys"].split()])
		notes = [*trace.notes, *inner.notes]
		trace = replace(trace, outputs=tuple(outputs), notes=notes, problems=[*trace.problems, *inner.problems])
		limit = names.pop("limit")
		settings = (spec.iou_threshold, 0, False, spec.max_candidates, spec.max_rounds)
		specs.append(NmsSpec(name, line, "plain", "a detector", *settings, names, limit, dependents[node], spec))
	common.NameFixPass()(trace.model)
	return trace, specs


def _captured(detector: nn.Module, ranges: list[Any], target: Target, opset: int) -> tuple[Trace, DetectorSpec]:
	"""`ranges` has the bounds of each axis of each batch."""
	if any(high > LARGEST_SIDE for batch in ranges for low, high in batch if low != high):
		raise ExportError(
			f"a detector's images can be dynamic up to {LARGEST_SIDE} pixels a side, and these may be larger.",
			remedy="Narrow `dynamic_axes`, or resize the images to a fixed size.",
		)
	bounds = [[(max(low, 1), min(max(low, 2), high), high) for low, high in batch] for batch in ranges]
	weight = next(detector.parameters())
	examples = examples_of(detector, [weight.new_zeros([size for _, size, _ in batch]) for batch in bounds])
	axes = {name: dict(enumerate(batch)) for name, batch in zip(examples.dtypes, bounds)}
	space = read_axes(axes, examples.dtypes, examples.shapes)
	require_no_state(detector, examples)
	swapped = Swapped(detector, target, fake_quantize_replacements(detector) | detector_replacements(detector))
	with swapped.applied() as root:
		spec = describe_detector(root)
		return capture_detector(root, examples, space, target, opset).trace, spec


def _dependents(start: ir.Node, trace: Trace) -> list[str]:
	reached = set(start.outputs)
	for node in trace.model.graph:
		if node.attributes.keys() & {"body", "then_branch"} or not reached.isdisjoint(node.inputs):
			reached.update(node.outputs)
	return [spec.name for spec, value in zip(trace.outputs, trace.model.graph.outputs) if value in reached]
