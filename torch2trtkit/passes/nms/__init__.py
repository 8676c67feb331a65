"""Writes each call of `modules.NMS` in a form that the target runs."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir
from onnx_ir.passes import common

from ...errors import ExportError
from ...graph import edit
from ...graph.flow import closure
from ...provenance import source
from ...spec.nms import DOMAIN, ROLES, NmsSpec
from ...spec.shapes import TensorSpec
from ...spec.targets import Target
from . import greedy, plain, plugin
from .call import Call, iou_threshold
from .marks import Rule, mark

_NO_ROW = -1e30
"""`modules.detection.ranking.LOWEST`, the score of a row that is no candidate."""


def lower_nms(
	model: ir.Model, target: Target, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> tuple[list[NmsSpec], tuple[TensorSpec, ...]]:
	"""Writes out each NMS for `target`, and returns the calls in order and all outputs of the graph.

	Each call adds an output that reports its limits. Parts of its result that the model changes or drops become outputs
	too: detections can be matched only as NMS gave them.
	"""
	graph = model.graph
	specs = []
	all_outputs = list(outputs)
	first_number = _mark_detectors(model)
	greedy.write_placeholders(model, target.needs_fences)
	greedy.write_loops(model)
	nodes = [node for node in graph.all_nodes() if node.domain == DOMAIN]
	if not nodes:
		return [], tuple(outputs)
	common.IdentityEliminationPass()(model)
	common.OutputFixPass()(model)

	def expose(value: ir.Value, name: str) -> str:
		for output, spec in zip(graph.outputs, all_outputs):
			if edit.behind(output, {"Identity"}) is value:
				return spec.name
		while any(spec.name == name for spec in (*inputs, *all_outputs)):
			name += "_"
		assert value.dtype is not None and value.shape is not None
		graph.outputs.append(value)
		sizes = tuple(size if isinstance(size, int) else None for size in value.shape)
		all_outputs.append(TensorSpec(name, value.dtype.numpy().name, sizes))
		return name

	reached = {node: closure(node.outputs, _next_values) for node in nodes}
	downstream = {n: [s.name for s, v in zip(outputs, graph.outputs) if v in values] for n, values in reached.items()}
	for number, node in enumerate(nodes):
		if node.graph is not graph:
			raise edit.refusal(node, "is inside a branch or loop, from which it cannot report its limits")
		call = Call.of(node)
		name = f"nms{number or ''}"
		line = source.of_node(node)
		form, reason = _choose_form(node, call, target)
		roles = ROLES if call.returns_indices else ROLES[:4]
		names = {role: expose(value, f"{name}.{role}") for role, value in zip(roles, node.outputs)}

		if form == "plain" or not call.pairs or call.pairs > target.max_nms_candidates:
			call = _marked(node, first_number + number, call)
		op = edit.Builder(node)
		op.metadata.update({edit.KEEP_FP32: "boxes and scores of NMS", edit.COORDINATES: "1"})
		if form == "plugin":
			model.opset_imports[plugin.DOMAIN] = 1
			candidates = target.max_nms_candidates
			rounds = None
			results, limit = plugin.write(op, call, candidates)
		else:
			candidates = max(call.max_candidates, call.max_detections)
			rounds = call.max_rounds
			results, limit = plain.write(op, call, _candidates(node, call, target))
		limit_name = None
		if limit is not None:
			limit.dtype = ir.DataType.INT32
			limit.shape = ir.Shape([call.dimensions[0]])
			limit_name = expose(limit, f"{name}.limit")
		edit.replace(node, results)

		thresholds = (call.iou_threshold, call.score_threshold, call.class_agnostic)
		dependents = [output for output in downstream[node] if output not in names.values()]
		specs.append(NmsSpec(name, line, form, reason, *thresholds, candidates, rounds, names, limit_name, dependents))
	model.opset_imports.pop(DOMAIN, None)
	common.NameFixPass()(model)
	return specs, tuple(all_outputs)


def _mark_detectors(model: ir.Model) -> int:
	"""Writes the detectors' `candidates` operators as marks, and returns how many there were."""
	nodes = [node for node in model.graph if (node.domain, node.op_type) == (DOMAIN, "Candidates")]
	for number, node in enumerate(nodes):
		by_class = edit.attribute(node, "by_class")
		rule = Rule(iou_threshold(node), _NO_ROW, edit.attribute(node, "count"), None if by_class else 1)
		edit.replace(node, mark(node, number, [edit.operand(node, index) for index in range(2 + by_class)], rule))
	return len(nodes)


def _marked(node: ir.Node, number: int, call: Call) -> Call:
	class_axis = None if call.class_agnostic else 2
	rule = Rule(call.iou_threshold, call.score_threshold, call.max_detections, class_axis, edit.rank(node) == 3)
	boxes, scores = mark(node, number, [call.boxes, call.scores], rule)
	return replace(call, boxes=boxes, scores=scores)


def _choose_form(node: ir.Node, call: Call, target: Target) -> tuple[str, str]:
	if call.form == "plain":
		return "plain", "as requested"
	obstacle = plugin.obstacle(call, target)
	if call.form == "plugin":
		if obstacle:
			raise ExportError(
				f"NMS cannot be written as EfficientNMS_TRT: {obstacle}.",
				source.of_node(node),
				remedy='Leave `form` out, or pass form="plain".',
			)
		return "plugin", "as requested"
	if obstacle is None and not target.nms_plugin_confirmed:
		obstacle = f"the plugin is deprecated, and {target} may lack it"
	return ("plain", obstacle) if obstacle else ("plugin", f"{target} has the plugin")


def _candidates(node: ir.Node, call: Call, target: Target) -> int:
	count = max(call.max_detections, min(call.max_candidates, call.pairs or call.max_candidates))
	if count > target.max_top_k:
		raise ExportError(
			f"NMS would sort {count} candidates, and {target} sorts at most {target.max_top_k}.",
			source.of_node(node),
			remedy="Lower max_candidates and max_detections.",
		)
	return count


def _next_values(value: ir.Value) -> list[ir.Value]:
	return [output for node in value.consumers() if node.op_type != "Shape" for output in node.outputs]
