"""Builds torchvision's model, with nothing of torch2trtkit in it, and saves and loads its weights."""

import os
from pathlib import Path
from typing import NamedTuple

from torchvision.models import detection, resnet18
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

from ..common.errors import InputError
from ..common.frames import DEVICE
from ..common.weights import opened_weights, write_weights

STOCK = "resnet50"
SMALL = "resnet18"
_FORMAT = 1
_DETR = "facebook/detr-resnet-50"
_IN_DETR = "model.backbone.conv_encoder.model."


class Trained(NamedTuple):
	"""A fine-tuned model, with the name of its backbone and those of its classes."""

	model: detection.FasterRCNN
	backbone: str
	names: list[str]
	"""Label 0 is the background, and label 1 the first of these."""

	@property
	def size(self) -> int:
		"""The length that the model resizes an image's shorter side to."""
		return self.model.transform.min_size[-1]


def build(backbone: str, classes: int) -> detection.FasterRCNN:
	"""Builds an untrained model: `fasterrcnn_resnet50_fpn`, or a small relative that a CPU trains in a minute.

	`classes` counts the background too.
	"""
	if backbone == STOCK:
		return detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=classes)
	return detection.FasterRCNN(
		BackboneWithFPN(
			resnet18(), {f"layer{number + 1}": str(number) for number in range(4)}, [64, 128, 256, 512], 32
		),
		min_size=128,
		max_size=192,
		rpn_pre_nms_top_n_train=200,
		rpn_pre_nms_top_n_test=100,
		rpn_post_nms_top_n_test=100,
		box_head=TwoMLPHead(32 * 7 * 7, 256),
		box_predictor=FastRCNNPredictor(256, classes),
		box_batch_size_per_image=64,
	)


def load_start(model: detection.FasterRCNN, backbone: str, start: str) -> None:
	"""Loads what fine-tuning starts from: "coco", "detr", "imagenet", or a file with the weights of a ResNet."""
	try:
		if start == "coco":
			state = detection.fasterrcnn_resnet50_fpn(weights="DEFAULT").state_dict()
			model.load_state_dict(model.state_dict() | {k: v for k, v in state.items() if "box_predictor" not in k})
			return
		import timm

		if start == "imagenet":
			state = timm.create_model(f"{backbone}.a1_in1k", pretrained=True).state_dict()
		elif start == "detr":
			state = timm.models.load_state_dict_from_hf(_DETR)
			state = {key.removeprefix(_IN_DETR): value for key, value in state.items() if key.startswith(_IN_DETR)}
		else:
			state = timm.models.load_state_dict(os.path.expanduser(start))
		model.backbone.body.load_state_dict({key: value for key, value in state.items() if not key.startswith("fc.")})
	except Exception as error:
		raise InputError(f"cannot start a {backbone} from {start!r}: {error!r:.300}") from error


def save_weights(trained: Trained, path: Path) -> None:
	"""Saves the model's weights with the names of its backbone and classes."""
	write_weights(trained.model, path, _FORMAT, backbone=trained.backbone, names=trained.names)


def load_weights(path: Path) -> Trained:
	"""Builds the model that `save_weights` saved, in eval mode and on the GPU if there is one."""
	with opened_weights(path, _FORMAT) as saved:
		model = build(saved["backbone"], len(saved["state_dict"]["roi_heads.box_predictor.cls_score.bias"]))
		model.load_state_dict(saved["state_dict"])
		return Trained(model.eval().to(DEVICE), saved["backbone"], saved["names"])
