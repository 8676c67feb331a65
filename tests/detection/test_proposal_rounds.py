"""The rounds of NMS that an export gives to a detector's proposals."""

import pytest
import torch
from detectors import assert_same_results, picture, tiny
from helpers import refused
from torchvision.models.detection.anchor_utils import AnchorGenerator

from torch2trtkit import export_onnx, load_onnx

IMAGES = [picture(96, 128), picture(96, 128, 2)]


@torch.no_grad()
def test_the_slow_path_finishes_a_long_chain_that_no_test_input_has(onnx_path):
	"""On a smooth background each anchor of a row can suppress the next."""
	anchors = AnchorGenerator(((40,), (8,)), ((1,),) * 2)
	counts = {"rpn_pre_nms_top_n_test": 88, "rpn_post_nms_top_n_test": 42}  # which leave out the dark rows' ties
	model = tiny(min_size=32, max_size=704, rpn_anchor_generator=anchors, box_nms_thresh=0.9, **counts)
	for module in (*model.backbone.modules(), *model.rpn.head.modules()):
		if isinstance(module, torch.nn.Conv2d):  # an anchor stays as it is, and scores by its own pixels
			middle = module.kernel_size[0] // 2
			module.weight.zero_()[..., middle, middle] = (module is not model.rpn.head.bbox_pred) / module.in_channels
			module.bias.zero_()
	noise, ramp = torch.zeros(2, 3, 32, 704)
	noise[:, 8:16] = 0.5 + torch.rand(3, 8, 704) / 2
	ramp[:, 8:16] = torch.linspace(0.5, 1, 704)

	export_onnx(model, ([noise],), onnx_path, target="10")
	assert assert_same_results(load_onnx(onnx_path), model, [ramp]) > 0
	with refused("a chain of over 64 overlapping boxes"):
		load_onnx(onnx_path, on_limit="raise")([ramp])


@pytest.mark.slow
def test_a_batch_with_a_thousand_candidates_a_level(engine_path, built):
	model = tiny(rpn_pre_nms_top_n_test=1000, rpn_nms_thresh=0.3)
	axes = {"images": {0: (1, 2, 3)}}
	built(model, (IMAGES,), dynamic_axes=axes, precision="fp16")
	assert len(load_onnx(engine_path, on_limit="raise")(IMAGES)[1]["boxes"]) == len(model(IMAGES)[1]["boxes"])
