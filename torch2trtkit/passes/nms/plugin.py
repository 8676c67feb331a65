"""NMS as TensorRT's EfficientNMS_TRT plugin."""

import numpy as np
import onnx_ir as ir

from ...graph.edit import FLOAT, INT32, Builder
from ...spec.detector import CANDIDATES_HIT
from ...spec.targets import Target
from .call import Call

DOMAIN = "TRT"
OPERATOR = "EfficientNMS_TRT"
_LOWEST_THRESHOLD = 0.007
"""Below this the plugin keeps rejected candidates in its list, from where they can reach the result."""


def obstacle(call: Call, target: Target) -> str | None:
	"""Returns why the plugin cannot do this call, or None if it can."""
	if not target.nms_plugin:
		return f"{target} has no such plugin"
	if call.returns_indices:
		return "the plugin returns no indices"
	if call.class_agnostic and not target.nms_plugin_agnostic:
		return f"the plugin of {target} is never class-agnostic"
	if not _LOWEST_THRESHOLD <= call.score_threshold < 1:
		return f"the plugin needs a score threshold from {_LOWEST_THRESHOLD} to below 1"
	return None


def write(op: Builder, call: Call, candidates: int) -> tuple[list[ir.Value], ir.Value | None]:
	"""Writes the plugin node, and returns its four results and the limit flags.

	The flags say which images had more than `candidates`. They are None if no image can.
	"""
	attributes = {
		"plugin_version": "1",
		"plugin_namespace": "",
		"score_threshold": _just_above(call.score_threshold),
		"iou_threshold": _just_above(call.iou_threshold),
		"max_output_boxes": call.max_detections,
		"background_class": -1,
		"score_activation": 0,
		"box_coding": 0,
		"class_agnostic": int(call.class_agnostic),  # left out, it would be the previous node's
	}
	node = op.node(OPERATOR, [call.boxes, call.scores], attributes, 4)
	node.domain = DOMAIN
	if call.pairs is not None and call.pairs <= candidates:
		return list(node.outputs), None
	count = op("Reshape", op.cast(node.outputs[0], FLOAT), [-1])
	has_room = op("Less", count, op.number(call.max_detections))
	cut = op("And", op("Greater", call.candidates_per_image(op), op.number(candidates)), has_room)
	return list(node.outputs), op.cast(op("Where", cut, op.number(CANDIDATES_HIT), op.number(0)), INT32)


def _just_above(threshold: float) -> float:
	"""The plugin tests with >= where NMS tests with >."""
	return float(max(np.nextafter(np.float32(threshold), np.float32(2)), np.finfo(np.float32).tiny))
