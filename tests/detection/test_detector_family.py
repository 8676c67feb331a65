"""Each of torchvision's detectors, made by its own constructor, matches on ONNX Runtime and builds."""

import pytest
from detectors import AXES, assert_same_results, picture, stock
from helpers import nodes, slow

from torch2trtkit import load_onnx

FAMILY = {
	"ssdlite320_mobilenet_v3_large": {"num_classes": 7},
	"fasterrcnn_resnet50_fpn": {},
	"fasterrcnn_resnet50_fpn_v2": {},
	"fasterrcnn_mobilenet_v3_large_fpn": {},
	"maskrcnn_resnet50_fpn": {"num_classes": 5, "box_detections_per_img": 8},
	"keypointrcnn_resnet50_fpn": {"box_detections_per_img": 4},
	"retinanet_resnet50_fpn": {},
	"fcos_resnet50_fpn": {},
	"fasterrcnn_mobilenet_v3_large_320_fpn": {},
	"maskrcnn_resnet50_fpn_v2": {"num_classes": 5, "box_detections_per_img": 8},
	"retinanet_resnet50_fpn_v2": {},
	"ssd300_vgg16": {"num_classes": 7},
}


@pytest.mark.parametrize("name", [name if "ssdlite" in name else slow(name) for name in FAMILY])
def test_it_matches_and_builds(name, engine_path, built):
	model = stock(name, **FAMILY[name])
	export = built(model, ([picture(96, 128)],), dynamic_axes=AXES)
	operators = {(node.domain, node.op_type) for node in nodes(export.onnx_path)}
	assert {domain for domain, _ in operators} == {""}
	assert not {op for _, op in operators} & {"If", "Loop", "NonMaxSuppression", "NonZero", "RoiAlign"}
	images = [picture(141, 77, 2), picture(61, 149, 3), picture(141, 77, 4)]
	assert assert_same_results(load_onnx(engine_path), model, images) > 0
