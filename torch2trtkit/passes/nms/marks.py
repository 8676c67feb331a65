"""Marks the tensors that each NMS chooses from, so that they can be found in the finished graph and in its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import onnx_ir as ir

from ...graph import edit

_MARK = "pkg.torch2trtkit.candidates"
"""Node metadata: the call's number, the tensor's role, and the `Rule`, as JSON."""
_DOMAIN = "torch2trtkit.marks"
"""Until `settle`, a mark is in this domain and has an attribute of its own, so no pass removes, merges or folds it."""
_ROLES = ("boxes", "scores", "classes")


@dataclass(frozen=True)
class Rule:
	"""Says how one NMS chooses among its scores, which have three axes."""

	iou_threshold: float
	score_threshold: float
	count: int
	class_axis: int | None
	"""The axis of the scores along which the class changes. With None, the classes are a tensor, or do not matter."""
	shares_boxes: bool = False
	"""Whether the boxes lack the last axis of the scores."""


def mark(node: ir.Node, number: int, values: Sequence[ir.Value], rule: Rule) -> list[ir.Value]:
	"""Returns the boxes, the scores and any classes in `values`, each by way of a mark before `node`."""
	assert node.graph is not None
	node.graph.opset_imports[_DOMAIN] = 1
	marked = []
	for role, value in zip(_ROLES, values):
		op = edit.Builder(node)
		op.metadata.update({edit.KEEP_FP32: "boxes and scores of NMS", _MARK: json.dumps([number, role, asdict(rule)])})
		identity = op.node("Mark", [value], {"of": f"{number} {role}"}, 1)
		identity.domain = _DOMAIN
		marked.append(identity.outputs[0])
		marked[-1].type = value.type
		marked[-1].shape = value.shape
	return marked


def settle(model: ir.Model) -> None:
	"""Turns the marks into Identity nodes, once the passes that would remove those have run."""
	for node in model.graph:
		if node.domain == _DOMAIN:
			node.domain = ""
			node.op_type = "Identity"
			node.attributes.clear()
	model.opset_imports.pop(_DOMAIN, None)


def settled(model: ir.Model) -> ir.Model:
	"""Returns the model as `settle` will leave it, and does not change it."""
	if _DOMAIN in model.opset_imports:
		settle(model := model.clone())
	return model


def marked_calls(model: ir.Model) -> list[tuple[dict[str, ir.Node], Rule]]:
	"""Returns the marks of each NMS by role, with its rule."""
	calls: dict[int, tuple[dict[str, ir.Node], Rule]] = {}
	for node in model.graph:
		if node.op_type == "Identity" and _MARK in node.metadata_props:
			number, role, rule = json.loads(node.metadata_props[_MARK])
			calls.setdefault(number, ({}, Rule(**rule)))[0][role] = node
	return list(calls.values())
