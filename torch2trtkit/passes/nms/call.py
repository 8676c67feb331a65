"""The placeholder node that capture leaves for NMS."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...graph import edit


@dataclass(frozen=True)
class Call:
	"""Holds the inputs and settings of one call of `modules.NMS`."""

	boxes: ir.Value
	"""Corners, [B, N, 4] or [B, N, C, 4]."""
	scores: ir.Value
	dimensions: ir.Shape
	"""B, N and C."""
	returns_indices: bool
	iou_threshold: float
	score_threshold: float
	max_detections: int
	class_agnostic: bool
	form: str
	max_candidates: int
	max_rounds: int

	@classmethod
	def of(cls, node: ir.Node) -> Call:
		"""Reads a call from its placeholder node."""
		settings = {name: attribute.value for name, attribute in node.attributes.items()}
		settings["iou_threshold"] = iou_threshold(node)
		settings["class_agnostic"] = bool(settings["class_agnostic"])
		scores = edit.operand(node, 1)
		indices = node.outputs[4]
		assert scores.shape is not None
		return cls(
			edit.operand(node), scores, scores.shape, bool(indices.uses()) or indices.is_graph_output(), **settings
		)

	@property
	def pairs(self) -> int | None:
		"""Returns the number of pairs of box and class, N * C, or None if it is dynamic."""
		_, boxes, classes = self.dimensions
		return boxes * classes if isinstance(boxes, int) and isinstance(classes, int) else None

	def candidates_per_image(self, op: edit.Builder) -> ir.Value:
		"""Adds the nodes that count the scores above the threshold, as floats of shape [B]."""
		above = op("Greater", self.scores, op.number(self.score_threshold))
		return op("ReduceSum", op.indicator(above), [1, 2], keepdims=0)


def iou_threshold(node: ir.Node) -> float:
	"""Returns the node's IoU threshold, rounded down to a float32.

	torchvision compares a float32 overlap with a double, which is comparing it with the float32 at or below that.
	"""
	exact = float(edit.attribute(node, "iou_threshold"))
	rounded = np.float32(exact)
	return float(rounded if float(rounded) <= exact else np.nextafter(rounded, np.float32(0)))
