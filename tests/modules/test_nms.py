"""`NMS` in PyTorch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nms_cases import assert_is_torchvisions, chain, reference, scene, turned
from torchvision.ops import box_convert

from torch2trtkit.modules import NMS

scenes = st.builds(
	scene, st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 60), st.integers(1, 4), st.booleans()
)
modules = st.builds(
	NMS,
	st.sampled_from([0, 0.2, 0.25, 1 / 3, 0.5, 0.7, 1]),
	st.sampled_from([-1, 0, 0.25, 0.5, 2]),
	st.sampled_from([1, 7, 300]),
	class_agnostic=st.booleans(),
	return_indices=st.booleans(),
)


@given(modules, scenes)
def test_it_equals_batched_nms(nms, inputs):
	result = nms(*inputs)
	assert len(result) == 4 + nms.return_indices
	assert_is_torchvisions(result, nms, *inputs)


@given(scenes)
def test_centre_boxes_come_out_as_corners(inputs):
	boxes, scores = inputs
	nms = NMS(box_format="cxcywh")
	assert_is_torchvisions(nms(box_convert(boxes, "xyxy", "cxcywh"), scores), nms, boxes, scores)


def test_any_two_opposite_corners_are_a_box():
	boxes, scores = scene(0)
	nms = NMS(return_indices=True)
	result = nms(turned(boxes), scores)
	assert torch.equal(result.indices, nms(boxes, scores).indices)
	assert torch.equal(result.boxes[0, :9], turned(boxes)[0, result.indices[0, :9]])


@pytest.mark.parametrize("per_class", [False, True])
def test_gradients_are_those_of_indexing(per_class):
	nms = NMS(max_detections=60)
	inputs = [tensor.requires_grad_() for tensor in scene(0, per_class=per_class)]
	result = nms(*inputs)
	ours = result.boxes.square().sum() + (result.scores + 1).square().sum()
	theirs = sum(boxes.square().sum() + (scores + 1).square().sum() for boxes, scores, *_ in reference(nms, *inputs))
	torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))
	assert not nms.state_dict()


def test_pytorch_has_no_limits():
	result = NMS(max_detections=200, return_indices=True, max_candidates=4, max_rounds=1)(*chain(300))
	assert result.indices[0, : int(result.count)].tolist() == list(range(0, 300, 2))


def test_classes_stay_apart_at_negative_coordinates():
	boxes = torch.tensor([[[-30.0, -30, -1, -1]]])
	scores = torch.tensor([[[0.9, 0.8]]])
	assert NMS()(boxes, scores).count.item() == 2


def test_half_boxes_do_not_overflow():
	boxes, scores = scene(1)
	result = NMS()((boxes * 16).half(), scores.half())
	assert result.boxes.dtype == result.scores.dtype == torch.float16
	assert torch.equal(result.boxes.float(), NMS()(boxes * 16, scores).boxes)


@pytest.mark.parametrize(
	"setting", [{"iou_threshold": 45}, {"score_threshold": float("nan")}, {"max_detections": 0}, {"form": "native"}]
)
def test_bad_settings_are_named(setting):
	with pytest.raises(ValueError, match=f"`{next(iter(setting))}` is"):
		NMS(**setting)


def test_scores_in_onnxs_order_are_refused():
	boxes, scores = scene(0)
	with pytest.raises(ValueError, match=r"scores \[B, N, C\], not \[2, 40, 4\] and \[2, 3, 40\]"):
		NMS()(boxes, scores.transpose(1, 2))
