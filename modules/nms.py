"""Non-maximum suppression with outputs of a fixed shape."""

import math
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn


class Detections(NamedTuple):
	"""Holds EfficientNMS's outputs for B images and at most M detections each, best first. Unused rows are zero."""

	count: Tensor  # type: ignore[assignment]
	"""[B, 1], int32."""
	boxes: Tensor
	"""[B, M, 4], as corners."""
	scores: Tensor
	"""[B, M]."""
	classes: Tensor
	"""[B, M], int32."""


class IndexedDetections(NamedTuple):
	"""Holds the fields of `Detections`, and which of the N input boxes each row is."""

	count: Tensor  # type: ignore[assignment]
	boxes: Tensor
	scores: Tensor
	classes: Tensor
	indices: Tensor
	"""[B, M], int64."""


class NMS(nn.Module):
	"""Runs greedy non-maximum suppression on a batch, equal to torchvision's `batched_nms` on each image.

	Every pair of a box and a class is a candidate, so a box may come out under several classes. Among equal scores the
	earlier pair goes first in PyTorch; an engine may choose otherwise. torchvision requires x1 < x2 and y1 < y2; here,
	as in TensorRT's plugin, any two opposite corners are a box.

	Args:
		iou_threshold: A candidate is dropped if its overlap with a better, kept one is above this.
		score_threshold: Only scores above this are candidates.
		max_detections: The rows of the result, for all classes together.
		class_agnostic: Whether candidates of different classes suppress one another.
		box_format: Of the input: corners ("xyxy"), or centre and size ("cxcywh").
		return_indices: Whether to return `IndexedDetections`.
		form: What an export writes: the "plugin" EfficientNMS_TRT, "plain" operators, or the first that fits ("auto").
		max_candidates: How many of the best candidates of an image the plain form looks at.
		max_rounds: The longest chain of boxes, each overlapping the next, that the plain form resolves.

	PyTorch has neither limit. Past one of them, a loaded export finishes the call on a slower path.
	"""

	def __init__(
		self,
		iou_threshold: float = 0.5,
		score_threshold: float = 0.25,
		max_detections: int = 100,
		*,
		class_agnostic: bool = False,
		box_format: Literal["xyxy", "cxcywh"] = "xyxy",
		return_indices: bool = False,
		form: Literal["auto", "plugin", "plain"] = "auto",
		max_candidates: int = 1024,
		max_rounds: int = 16,
	) -> None:
		super().__init__()
		self.iou_threshold = iou_threshold
		self.score_threshold = score_threshold
		self.max_detections = max_detections
		self.class_agnostic = class_agnostic
		self.box_format = box_format
		self.return_indices = return_indices
		self.form = form
		self.max_candidates = max_candidates
		self.max_rounds = max_rounds
		self._check_settings()

	def forward(self, boxes: Tensor, scores: Tensor) -> Detections | IndexedDetections:
		"""Returns the detections of each image, padded to `max_detections` rows.

		`boxes` is [B, N, 4], or [B, N, C, 4] for a box per class. `scores` is [B, N, C].
		"""
		self._check_settings()  # they may have been assigned since
		if boxes.ndim == 4 and boxes.shape[2] == 1:
			boxes = boxes.squeeze(2)
		leading = boxes.ndim - 1
		if scores.ndim != 3 or leading not in (2, 3) or boxes.shape != (*scores.shape[:leading], 4):
			raise ValueError(
				"NMS takes boxes [B, N, 4] or [B, N, C, 4] and scores [B, N, C], "
				f"not {list(boxes.shape)} and {list(scores.shape)}."
			)
		if not (boxes.is_floating_point() and scores.is_floating_point()):
			raise ValueError(f"NMS takes floating-point boxes and scores, not {boxes.dtype} and {scores.dtype}.")
		if self.box_format == "cxcywh":
			centres = boxes[..., :2]
			halves = boxes[..., 2:] * 0.5
			boxes = torch.cat([centres - halves, centres + halves], -1)
		result = torch.ops.torch2trtkit.nms.default(
			boxes,
			scores,
			float(self.iou_threshold),
			float(self.score_threshold),
			int(self.max_detections),
			int(self.class_agnostic),
			self.form,
			int(self.max_candidates),
			int(self.max_rounds),
		)
		return IndexedDetections(*result) if self.return_indices else Detections(*result[:4])

	def _check_settings(self) -> None:
		if not (isinstance(self.iou_threshold, Real) and 0 <= self.iou_threshold <= 1):
			raise ValueError(f"`iou_threshold` is {self.iou_threshold!r}, but must be from 0 to 1.")
		if not (isinstance(self.score_threshold, Real) and -math.inf < self.score_threshold < math.inf):
			raise ValueError(f"`score_threshold` is {self.score_threshold!r}, but must be a finite number.")
		for name in ("max_detections", "max_candidates", "max_rounds"):
			if not (isinstance(getattr(self, name), Integral) and getattr(self, name) > 0):
				raise ValueError(f"`{name}` is {getattr(self, name)!r}, but must be a positive whole number.")
		for name, choices in (("box_format", ("xyxy", "cxcywh")), ("form", ("auto", "plugin", "plain"))):
			if getattr(self, name) not in choices:
				raise ValueError(f"`{name}` is {getattr(self, name)!r}, but must be one of {choices}.")

	def extra_repr(self) -> str:
		"""Lists the main settings, for printing the module."""
		names = ("iou_threshold", "score_threshold", "max_detections", "class_agnostic", "form")
		return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


# One operator, so that a trace holds no size that depends on the data, and each target can get its own form.
@torch.library.custom_op("torch2trtkit::nms", mutates_args=())
def _nms(
	boxes: Tensor,
	scores: Tensor,
	iou_threshold: float,
	score_threshold: float,
	max_detections: int,
	class_agnostic: int,
	form: str,
	max_candidates: int,
	max_rounds: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
	from torchvision.ops import nms  # slow to import, and of no use to a model without NMS

	outputs = _unused_rows(boxes, scores, iou_threshold, score_threshold, max_detections)
	dtype = torch.promote_types(torch.promote_types(boxes.dtype, scores.dtype), torch.float32)
	for image, table in enumerate(scores.to(dtype)):
		index, label = torch.where(table > score_threshold)
		score, order = table[index, label].sort(descending=True, stable=True)
		index = index[order]
		label = label[order]
		box = (boxes[image, index, label] if boxes.ndim == 4 else boxes[image, index]).to(dtype)
		ordered = torch.cat([box[:, :2].minimum(box[:, 2:]), box[:, :2].maximum(box[:, 2:])], 1)
		# Class by class: batched_nms moves the classes apart, which rounds coordinates and fails for negative ones.
		group = torch.zeros_like(label) if class_agnostic else label
		rank = -torch.arange(len(score), dtype=dtype, device=score.device)
		kept = torch.zeros_like(label, dtype=torch.bool)
		for one in group.unique():
			members = torch.where(group == one)[0]
			kept[members[nms(ordered[members], rank[members], iou_threshold)]] = True
		rows = torch.where(kept)[0][:max_detections]
		outputs[0][image] = len(rows)
		for output, values in zip(outputs[1:], (box, score, label, index)):
			output[image, : len(rows)] = values[rows]
	return outputs


def _unused_rows(
	boxes: Tensor, scores: Tensor, iou_threshold: float, score_threshold: float, max_detections: int, *limits: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
	rows = (scores.shape[0], max_detections)
	return (
		scores.new_zeros((rows[0], 1), dtype=torch.int32),
		boxes.new_zeros((*rows, 4)),
		scores.new_zeros(rows),
		scores.new_zeros(rows, dtype=torch.int32),
		scores.new_zeros(rows, dtype=torch.int64),
	)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
	ctx.shapes = (inputs[0].shape, inputs[1].shape)
	ctx.settings = len(inputs) - 2
	ctx.save_for_backward(*(output[position].clone() for position in (0, 3, 4)))


def _backward(ctx: Any, _: Any, of_boxes: Tensor, of_scores: Tensor, *others: Any) -> tuple[Tensor | None, ...]:
	"""The gradient of indexing the inputs with the kept rows."""
	count, classes, indices = ctx.saved_tensors
	used = torch.arange(indices.shape[1], device=count.device) < count
	images = torch.arange(indices.shape[0], device=count.device)[:, None]
	gradients = [of_boxes.new_zeros(ctx.shapes[0]), of_scores.new_zeros(ctx.shapes[1])]
	if gradients[1].numel():
		place = (images, indices, classes.long())
		gradients[0].index_put_(place[: gradients[0].ndim - 1], of_boxes.where(used[..., None], 0), accumulate=True)
		gradients[1].index_put_(place, of_scores.where(used, 0), accumulate=True)
	return (*gradients, *[None] * ctx.settings)


_nms.register_fake(_unused_rows)
_nms.register_autograd(_backward, setup_context=_remember)
