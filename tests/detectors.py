"""torchvision's detectors at a size for tests, with weights under which they find a fair number of objects."""

import random

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.transforms.functional import to_tensor

from examples.common.shapes import scene

AXES = {"images": {0: (1, 1, 2), 2: (60, 96, 150), 3: (60, 128, 150)}}
SIZES = {"min_size": 96, "max_size": 160}
FEW = {"rpn_pre_nms_top_n_test": 60, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 20}


def picture(height=96, width=128, seed=1):
	noise = torch.rand(3, height, width, generator=torch.Generator().manual_seed(seed))
	return 0.9 * to_tensor(scene(random.Random(seed), 160)[0].resize((width, height))) + 0.1 * noise


@torch.no_grad()
def calibrated(model):
	"""Scales each last layer, so that scores spread out and boxes move by a part of their size."""
	for name, module in model.named_modules():
		if isinstance(module, nn.BatchNorm2d):
			module.momentum = 1
			module.weight *= 0.2 if name.endswith("bn3") else 1
			module.bias += 1  # or a deep network of random weights multiplies every rounding error

	def spread(deviation, mean):
		def hook(module, inputs, output):
			factor = deviation / output.std()
			module.weight *= factor
			module.bias.copy_((module.bias - output.mean()) * factor + mean)
			handles.pop(module).remove()
			return module.forward(*inputs)

		return hook

	handles = {}
	for name, module in model.named_modules():
		last = name.split(".")[-1]
		of_ssd = "module_list" in name and isinstance(module, nn.Conv2d) and module.bias is not None
		if last in ("cls_logits", "cls_score", "mask_fcn_logits") or (of_ssd and "classification" in name):
			handles[module] = module.register_forward_hook(spread(1.5, -5 if name.startswith("head") else 0))
		elif last in ("bbox_pred", "bbox_reg") or of_ssd:
			handles[module] = module.register_forward_hook(spread(0.3, 1.5 if "FCOS" in type(model).__name__ else 0))
	model.eval()
	for module in model.modules():
		module.training = isinstance(module, nn.BatchNorm2d)
	model([picture(96, 128, seed) for seed in range(8)])
	return model.eval()


def stock(name, **settings):
	"""As torchvision makes it, but for the sizes."""
	small = {} if name.startswith("ssd") else SIZES | (FEW if "rcnn" in name else {"topk_candidates": 40})
	return calibrated(getattr(detection, name)(weights=None, weights_backbone=None, **small | settings))


class Pyramid(nn.Module):
	out_channels = 32

	def __init__(self):
		super().__init__()
		self.first = nn.Conv2d(3, 8, 8, 8)
		self.second = nn.Conv2d(8, 8, 3, 2, 1)
		self.fpn = FeaturePyramidNetwork([8, 8], 32)

	def forward(self, x):
		x = self.first(x).relu()
		return self.fpn({"0": x, "1": self.second(x).relu()})


def tiny(kind=detection.FasterRCNN, **settings):
	"""A detector on two levels, with hardly a setting at its default."""
	common = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.3, 0.2, 0.25], **SIZES}
	anchors = AnchorGenerator(((16, 24), (40, 64)), ((0.6, 1.4),) * 2)
	if issubclass(kind, detection.RetinaNet | detection.FCOS):
		anchors = anchors if issubclass(kind, detection.RetinaNet) else AnchorGenerator(((8,), (16,)), ((1,),) * 2)
		common |= {"anchor_generator": anchors, "topk_candidates": 20, "detections_per_img": 30, "score_thresh": 0.1}
		return calibrated(kind(Pyramid(), 3, **common | settings))

	def pool(size):
		return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=40)

	common |= {"rpn_anchor_generator": anchors, "rpn_nms_thresh": 0.6, "box_nms_thresh": 0.4, "box_score_thresh": 0.3}
	common |= {
		"box_roi_pool": pool(3),
		"box_head": TwoMLPHead(288, 16),
		"box_predictor": FastRCNNPredictor(16, 4),
		**FEW,
	}
	if issubclass(kind, detection.MaskRCNN):
		common |= {"mask_roi_pool": pool(4), "mask_head": MaskRCNNHeads(32, (8,), 1)}
		common |= {"mask_predictor": MaskRCNNPredictor(8, 8, 4)}
	if issubclass(kind, detection.KeypointRCNN):
		common |= {"keypoint_roi_pool": pool(4), "keypoint_head": KeypointRCNNHeads(32, (8,))}
		common |= {"keypoint_predictor": KeypointRCNNPredictor(8, 3)}
	return calibrated(kind(Pyramid(), **common | settings))


@torch.no_grad()
def assert_same_results(runner, model, images, tolerance=1e-4):
	"""Each image's result is the model's on that image alone. Returns how many detections there are."""
	results = runner(images)
	assert len(results) == len(images)
	for image, found in zip(images, results):
		(expected,) = model([image])
		assert [(key, v.shape, v.dtype) for key, v in found.items()] == [
			(k, v.shape, v.dtype) for k, v in expected.items()
		]
		if len(expected["boxes"]):  # rows of nearly one score may come in either order
			distances = torch.cdist(
				*(torch.cat([r["boxes"], 1e3 * r["labels"][:, None]], 1) for r in (expected, found)), p=1
			)
			found = {key: value[distances.argmin(1)] for key, value in found.items()}
		for key, value in expected.items():
			scale = max(image.shape) if key in ("boxes", "keypoints") else 1
			torch.testing.assert_close(found[key], value, rtol=0, atol=tolerance * scale)
	return sum(len(result["boxes"]) for result in results)
