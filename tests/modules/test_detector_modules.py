"""The replacements for torchvision's detectors, in PyTorch."""

import copy
import pickle

import pytest
import torch
from detectors import Pyramid, assert_same_results, picture, tiny
from hypothesis import given
from hypothesis import strategies as st
from torch2trtkit.modules.detection.ranking import LOWEST, top_k
from torch2trtkit.modules.detection.roi_align import RoIAlign
from torch2trtkit.modules.detection.transform import Canvas
from torchvision.models.detection import FCOS, FasterRCNN, MaskRCNN, RetinaNet
from torchvision.ops import MultiScaleRoIAlign

from torch2trtkit.modules import swap_modules

KINDS = [FasterRCNN, MaskRCNN, RetinaNet, FCOS]
IMAGES = [picture(141, 77, 2), picture(61, 149, 3), picture(141, 77, 4), picture(96, 96, 5)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_image_gets_torchvisions_result_for_it_alone(kind):
	model = tiny(kind)
	swapped = swap_modules(model)
	assert isinstance(swapped, kind) and type(swapped) is not kind and type(model) is kind
	assert assert_same_results(swapped, model, IMAGES) > 20


@pytest.mark.parametrize(
	"settings",
	[
		{"rpn_score_thresh": 0.8},
		{"rpn_pre_nms_top_n_test": 5},
		{"rpn_pre_nms_top_n_test": 2000, "rpn_post_nms_top_n_test": 3000},
		{"box_score_thresh": 0.0, "box_detections_per_img": 200},
		{"box_score_thresh": 0.34},  # at most two of a region's three classes
		{"bbox_reg_weights": (4.0, 3.0, 2.0, 1.0)},
		{"min_size": (64, 80), "max_size": 100, "size_divisible": 16},
		{"fixed_size": (120, 72)},
	],
	ids=str,
)
def test_every_setting_is_read_from_the_model(settings):
	model = tiny(**settings)
	assert assert_same_results(swap_modules(model), model, IMAGES) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_no_detections_is_a_result(kind):
	model = tiny(kind)
	getattr(model, "roi_heads", model).score_thresh = 1
	assert assert_same_results(swap_modules(model), model, IMAGES[:2]) == 0


def test_no_proposals_is_a_result():
	model = tiny()
	model.rpn.min_size = 1000
	assert assert_same_results(swap_modules(model), model, IMAGES[:2]) == 0


@pytest.mark.parametrize("kind", [FasterRCNN, RetinaNet])
def test_it_trains_as_torchvisions(kind):
	model = tiny(kind).train()
	swapped = swap_modules(model)
	targets = [{"boxes": torch.tensor([[5.0, 8, 50, 55]]), "labels": torch.tensor([1])}] * 2
	for one in (model, swapped):
		torch.manual_seed(0)
		sum(one(IMAGES[:2], targets).values()).backward()
	assert model.backbone.first.weight.grad.any()
	torch.testing.assert_close(*({key: p.grad for key, p in one.named_parameters()} for one in (model, swapped)))


@pytest.mark.parametrize("clone", [copy.deepcopy, swap_modules, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_and_checkpoints(clone):
	model = tiny()
	swapped = clone(swap_modules(model))
	torch.testing.assert_close(swapped.state_dict(), model.state_dict())
	assert assert_same_results(swapped, model, IMAGES[:1]) > 0


def test_a_subclass_keeps_its_other_methods():
	class Named(FasterRCNN):
		def name(self):
			return "mine"

	assert swap_modules(tiny(Named)).name() == "mine"


def test_an_override_is_refused_by_name():
	class Custom(RetinaNet):
		def postprocess_detections(self, *arguments):
			return super().postprocess_detections(*arguments)[::-1]

	with pytest.raises(TypeError, match=r"Custom .* overrides RetinaNet.postprocess_detections at .*modules.py:\d+"):
		swap_modules(Custom(Pyramid(), 3))


@given(st.lists(st.integers(1, 900), min_size=1, max_size=4), st.integers(1, 12), st.none() | st.integers(0, 300))
def test_top_k_of_each_run(lengths, k, spare):
	scores = torch.randn(2, sum(lengths), generator=torch.Generator().manual_seed(k)).mul(20).round()  # with ties
	values, places = top_k(scores, lengths, k, None if spare is None else [length + spare for length in lengths])
	start = 0
	for run, length in enumerate(lengths):
		count = min(k, length)
		found = places[:, run, :count]
		assert values[:, run, :count].equal(scores[:, start : start + length].topk(count)[0])
		assert scores.gather(1, found).equal(values[:, run, :count]) and (values[:, run, count:] == LOWEST).all()
		assert all(len(set(row)) == count and start <= min(row) <= max(row) < start + length for row in found.tolist())
		start += length


@given(st.integers(0, 1000), st.integers(1, 3), st.tuples(st.integers(1, 5), st.integers(1, 5)), st.booleans())
def test_roi_align_on_boxes_of_any_size_and_place(seed, ratio, size, bounded):
	torch.manual_seed(seed)
	features = {str(level): torch.randn(2, 3, 32 >> level, 48 >> level) for level in range(3)}
	corners = torch.rand(2, 40, 2) * 230 - 20
	boxes = torch.cat([corners, corners + torch.rand(2, 40, 2) ** 3 * 200], 2)
	stock = MultiScaleRoIAlign(list(features), size, ratio, canonical_scale=50, canonical_level=3)
	canvas = Canvas(torch.zeros(2, 3, 128, 192), None, None, dict.fromkeys(features, 2000) if bounded else None)
	pooled = RoIAlign.replacing(stock, "pool").padded(features, boxes, canvas)
	torch.testing.assert_close(pooled, stock(features, list(boxes), [(128, 192)] * 2), rtol=0, atol=1e-4)
