"""Exporting each of torchvision's detectors, and calling the export."""

import copy
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import torch
from detectors import AXES, assert_same_results, picture, stock, tiny
from helpers import QUIET, Net, assert_matches, nodes, refused, session_of, slow
from torchvision.models.detection import FasterRCNN, MaskRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.roi_heads import RoIHeads

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.backend.weak_typing import ROUNDED
from torch2trtkit.modules import swap_modules
from torch2trtkit.passes.unfuse import unfuse
from torch2trtkit.runtime.onnx import OnnxModule

EXAMPLE = ([picture()],)
IMAGES = [picture(141, 77, 2), picture(61, 149, 3), picture(141, 77, 4), picture(141, 77, 5), picture(150, 150, 6)]
BLANK = torch.zeros(3, 96, 128)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
	torch.manual_seed(0)
	before = copy.deepcopy(model := tiny())
	path = tmp_path_factory.mktemp("tiny") / "m.onnx"
	return before, model, export_onnx(model, EXAMPLE, path, dynamic_axes=AXES, target="8.5")


def test_the_model_is_left_as_it_was(shared):
	before, model, export = shared
	assert [type(module) for module in model.modules()] == [type(module) for module in before.modules()]
	torch.testing.assert_close(model(IMAGES[:1]), before(IMAGES[:1]), rtol=0, atol=0)
	assert len(export.report.swapped) == 6


def test_a_list_of_any_length_and_sizes(shared):
	model, _, export = shared
	loaded = load_onnx(export.onnx_path)
	assert assert_same_results(loaded, model, IMAGES) > 20
	assert assert_same_results(loaded, model, torch.stack(IMAGES[2:4])) > 0
	assert loaded([]) == []
	results = loaded.map([IMAGES[:2], (tuple(IMAGES[:2]), ({}, {})), []])
	torch.testing.assert_close(list(results), [loaded(IMAGES[:2])] * 2 + [[]])


def test_sizes_at_which_torchvision_rounds_down(shared):
	model, _, export = shared
	heights = [height for height in range(60, 150) if int(height * (96 / height)) == 95]
	assert heights and assert_same_results(load_onnx(export.onnx_path), model, [picture(h, h + 1) for h in heights])


@pytest.mark.parametrize(
	("images", "message"),
	[
		([picture(96, 151)], "151"),
		([picture().double()], "float64"),
		([(picture() * 255).byte()], "item 0 is torch.uint8"),
		(picture(), r"list of float images \[C, H, W\]"),
		([picture(), "a.jpg"], "item 1 is a str"),
	],
)
def test_bad_images(images, message, shared):
	with refused(message):
		load_onnx(shared[2].onnx_path)(images)


@pytest.mark.parametrize(("flag", "limit"), [(1, "max_candidates"), (2, "max_rounds"), (4, "max_proposal_rounds")])
def test_the_caller_is_told_which_image_hit_a_limit(flag, limit, shared, monkeypatch):
	def flagged(self, inputs, run=OnnxModule._run):
		outputs = run(self, inputs)
		return outputs | {"limit": outputs["limit"] + flag * (inputs["images"].shape[2] == 61)}

	monkeypatch.setattr(OnnxModule, "_run", flagged)
	path = shared[2].onnx_path
	message = f"image 1 has .*model.{limit} higher"
	with refused(message):
		load_onnx(path, on_limit="raise")(IMAGES[:3])
	with pytest.warns(RuntimeWarning, match=message) as caught:
		assert len(load_onnx(path, on_limit="warn")(IMAGES[:3])) == 3
	assert caught[0].filename == __file__
	assert len(load_onnx(path, on_limit="ignore")(IMAGES[:3])) == 3
	with pytest.warns(RuntimeWarning, match="image 0 has") as caught:
		load_onnx(path, on_limit="warn").bind(IMAGES[1][None])()
	assert caught[0].filename == __file__


@pytest.mark.parametrize("opset", [slow(12), 16])
def test_unfusing_changes_no_result(opset, onnx_path, shared):
	_, model, export = shared
	if opset != export.report.opset:
		export = export_onnx(model, EXAMPLE, onnx_path, dynamic_axes=AXES, target="8.5", opset=opset)
	before = ir.load(export.onnx_path)
	after = ir.load(export.onnx_path)
	unfuse(after)
	assert not any(node.op_type == "Gemm" for node in after.graph)

	images = {"images": np.stack([picture(70, 141, seed) for seed in (2, 3)])}
	expected, actual = (session_of(model).run(None, images) for model in (before, after))
	assert expected[0].min() > 0
	for one, other in zip(expected, actual, strict=True):
		np.testing.assert_allclose(other, one, rtol=1e-4, atol=1e-4)


def test_a_batch_can_be_bound(shared):
	loaded = load_onnx(shared[2].onnx_path)
	buffer = torch.zeros(2, 3, 141, 77)
	call = loaded.bind(buffer)
	buffer.copy_(torch.stack(IMAGES[2:4]))
	torch.testing.assert_close(call(), loaded(IMAGES[2:4]))
	with refused("binds one tensor"):
		loaded.bind(IMAGES)


@pytest.mark.parametrize(
	("kind", "limit", "value"),
	[
		slow(FasterRCNN, "max_candidates", 8),
		(FasterRCNN, "max_rounds", 1),
		slow(FasterRCNN, "max_proposal_rounds", 1),
		(RetinaNet, "max_candidates", 8),
	],
)
def test_an_image_past_a_limit_is_finished_exactly(kind, limit, value, onnx_path):
	model = tiny(kind, **{"detections_per_img" if kind is RetinaNet else "box_detections_per_img": 8})
	setattr(model, limit, value)
	export_onnx(model, EXAMPLE, onnx_path, target="10")
	images = [picture(seed=seed) for seed in range(6)]
	assert assert_same_results(load_onnx(onnx_path), model, images) > 0
	with refused(f"set model.{limit} higher"):
		load_onnx(onnx_path, on_limit="raise")(images)


def test_one_size_and_an_image_with_no_detections(exported):
	model = tiny(MaskRCNN)
	model.roi_heads.score_thresh = model([BLANK])[0]["scores"].max().item() + 0.01
	loaded = exported(swap_modules(model), EXAMPLE, target="10")
	assert assert_same_results(loaded, model, [BLANK]) == 0
	assert assert_same_results(loaded, model, [BLANK, *EXAMPLE[0]]) > 0


def test_a_detector_that_finds_nothing_is_not_called_checked(refusal):
	refusal(tiny(box_score_thresh=1), EXAMPLE, "nothing was compared", target="10")


@pytest.mark.parametrize("kind", [slow(FasterRCNN), MaskRCNN, RetinaNet])
def test_fp16_holds_no_coordinate_in_half(kind, built):
	"""Whatever follows from a box is half only as a weight of at most 1, or as features."""
	model = tiny(kind)
	export = built(model, EXAMPLE, dynamic_axes=AXES, precision="fp16")
	assert ROUNDED not in export.report.notes
	assert {node.inputs[0].dtype for node in nodes(export.onnx_path, "Conv")} == {ir.DataType.FLOAT16}

	from_boxes = set()
	for node in nodes(export.onnx_path):
		half, single = (node.outputs[0].dtype == dtype for dtype in (ir.DataType.FLOAT16, ir.DataType.FLOAT))
		starts = node.op_type == "Exp" or (node.op_type == "Cast" and node.inputs[0].dtype == ir.DataType.INT64)
		if starts or node.op_type in ("Floor", "Min", "Softmax", "TopK"):
			assert not half, node
		if single and (starts or from_boxes & set(node.inputs)):
			from_boxes.update(node.outputs)
		elif half and from_boxes & set(node.inputs):
			assert node.op_type == "Cast" and only_blends(node.outputs[0]), node


def only_blends(weight):
	"""Whether it is only multiplied and moved until it multiplies gathered features."""
	for user in weight.consumers():
		others = {value.producer().op_type for value in user.inputs if value is not weight and value.producer()}
		if user.op_type == "Mul" and others == {"Gather"}:
			continue
		if user.op_type not in ("Concat", "Mul", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
			return False
		if not only_blends(user.outputs[0]):
			return False
	return not weight.is_graph_output()


def test_labels_need_no_test_for_an_overflow(onnx_path):
	export_onnx(tiny(RetinaNet), EXAMPLE, onnx_path, target="8.5")
	assert "int32.overflow" not in [value.name for value in ir.load(onnx_path).graph.outputs]


def test_fp16_tells_apart_ranks_beyond_2048(exported):
	def forward(m, x):
		return torch.ops.torch2trtkit.suppress.default(m.pairs, torch.zeros_like(x), x > 0, 0.5, 0, 2)[0]

	corners = (torch.arange(2100.0) // 2)[None, :, None] * torch.ones(2) * 2
	model = Net(forward, pairs=torch.cat([corners, corners + 1], 2))
	scores = torch.rand(1, 2100) + 1
	loaded = exported(model, scores, precision="fp16", target="10")
	assert loaded(scores).tolist() == [[True, False] * 1050]


@pytest.mark.gpu
def test_the_engine_is_called_like_the_model(engine_path):
	model = tiny().cuda()
	options = replace(QUIET, tf32=False)
	export = export_engine(model, ([EXAMPLE[0][0].cuda()],), engine_path, dynamic_axes=AXES, build=options)
	engine = load_engine(export.engine_path)
	for _ in range(3):
		assert assert_same_results(engine, model.cpu(), IMAGES) > 20
	assert len(engine.batched._launcher.cache.entries) == 4
	torch.testing.assert_close(list(engine.map([IMAGES] * 4)), [engine(IMAGES)] * 4)


class OwnHeads(RoIHeads):
	def postprocess_detections(self, *arguments):
		return super().postprocess_detections(*arguments)


REFUSALS = {
	r"OwnHeads \(roi_heads\) overrides RoIHeads.postprocess_detections at .*test_detector_export.py": lambda m: setattr(
		m.roi_heads, "__class__", OwnHeads
	),
	"overrides GeneralizedRCNNTransform.normalize": lambda m: setattr(m.transform, "normalize", lambda image: image),
	r"\(rpn\) has a hook": lambda m: m.rpn.register_forward_hook(lambda *arguments: None),
	"box_roi_pool is adaptive": lambda m: setattr(m.roi_heads.box_roi_pool, "sampling_ratio", -1),
	"model.max_rounds is 0": lambda m: setattr(m, "max_rounds", 0),
	"must be float32": lambda m: m.half(),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_the_replacements_cannot_follow_is_refused(message, refusal):
	REFUSALS[message](model := tiny())
	refusal(model, EXAMPLE, message, target="10")


@pytest.mark.parametrize(
	("axes", "message"), [({1: (1, 3, 4)}, "it is the channels"), ({2: (60, 96, 9000)}, "up to 8192 pixels")]
)
def test_bad_axes(axes, message, refusal):
	refusal(tiny(), EXAMPLE, message, dynamic_axes={"images": axes}, target="10")


def test_a_detector_with_code_of_its_own_converts_inside_a_model_at_a_fixed_size(exported):
	model = Net(lambda m, x: m.detector([x])[0], detector=tiny())
	model.detector.roi_heads.__class__ = OwnHeads
	loaded = exported(model, picture(), target="10")
	for image in torch.rand(3, 3, 96, 128):
		assert_matches(loaded, model, image, tolerance=1e-3)


@pytest.mark.parametrize(("count", "axes"), [(1, {"images": {0: (1, 1, 2)}}), slow(2, None)], ids=["a range", "fixed"])
def test_a_backbone_that_looks_at_the_whole_batch(count, axes, refusal):
	model = tiny()
	model.backbone.first.register_forward_pre_hook(lambda _, x: torch.where(x[0].max() > 50, x[0] / 255, x[0]))
	why = r"(?s)ReduceMax works across the rows.*test_detector_export\.py:"
	refusal(model, (EXAMPLE[0] * count,), why, dynamic_axes=axes)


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
	export = built(model, EXAMPLE, dynamic_axes=AXES)
	operators = {(node.domain, node.op_type) for node in nodes(export.onnx_path)}
	assert {domain for domain, _ in operators} == {""}
	assert not {op for _, op in operators} & {"If", "Loop", "NonMaxSuppression", "NonZero", "RoiAlign"}
	assert assert_same_results(load_onnx(engine_path), model, IMAGES[:3]) > 0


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
	images = [picture(), picture(seed=2)]
	built(model, (images,), dynamic_axes={"images": {0: (1, 2, 3)}}, precision="fp16")
	assert len(load_onnx(engine_path, on_limit="raise")(images)[1]["boxes"]) == len(model(images)[1]["boxes"])
