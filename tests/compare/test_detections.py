"""Which differences between two results of NMS verification accepts."""

import numpy as np
import pytest
import torch
from helpers import Pair, line_of
from hypothesis import given
from hypothesis import strategies as st
from nms_cases import scene

from torch2trtkit.artifact.vectors import ENGINE, PYTORCH, Case
from torch2trtkit.capture.reference.recorder import NmsRecorder
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.modules import NMS
from torch2trtkit.passes.nms import plugin
from torch2trtkit.spec.nms import ROLES, NmsSpec
from torch2trtkit.spec.precisions import FP16

SPEC = NmsSpec("nms", "", "plain", "", 0.5, 0.25, False, 1024, 16, {role: role for role in ROLES[:4]}, None, ["areas"])
BOXES = [[0, 0, 100, 100], [10, 0, 110, 100], [200, 200, 300, 300], [400, 0, 420, 30]]


def inputs(boxes=BOXES, scores=(0.9, 0.8, 0.7, 0.6)):
	"""Of class 0, out of two."""
	return torch.tensor([boxes]).float(), torch.tensor([[[score, 0.0] for score in scores]])


def arrays(result):
	areas = (result.boxes[..., 2:] - result.boxes[..., :2]).prod(2)
	return {name: tensor.numpy().copy() for name, tensor in zip((*ROLES[:4], "areas"), (*result, areas))}


def failures(ours, theirs=None, spoil=lambda result: None, rows=10):
	"""The details of each failed check at fp16's tolerance, when the engine's NMS gets `theirs`."""
	nms = NMS(max_detections=rows)
	with NmsRecorder([SPEC]) as recorder:
		case = Case("example", 0, {}, {PYTORCH: arrays(nms(*ours))})
	recorder.store(case)
	case.outputs[ENGINE] = arrays(nms(*(theirs or ours)))
	spoil(case.outputs[ENGINE])
	checks = compare([case], (PYTORCH, ENGINE), 1e-2, Criteria(FP16, 1e-2, [SPEC]))
	return "\n".join(f"{check.output}: {check.detail}" for check in checks if not check.passed)


def drop_last(result):
	result["count"] -= 1
	for role in ROLES[1:4]:
		result[role][0, 2] = 0


def put(role, index, value):
	return lambda result: result[role].__setitem__(index, value)


@pytest.mark.parametrize(
	("spoil", "message"),
	[
		(drop_last, "box [400, 0, 420, 30]) is missing"),
		(put("boxes", (0, 2), [402, 0, 422, 30]), "is nearest to the candidate (class 0, score 0.6"),
		(put("classes", (0, 1), 1), "(class 0, score 0.7, box [200, 200, 300, 300]) is missing"),
		(put("scores", (0, 0), 0.99), "scores are off"),
		(lambda result: result.update(arrays(NMS(0.9, max_detections=10)(*inputs()))), "should have suppressed"),
		(put("count", 0, 2), "the count is 2"),
		(put("scores", (0, 7), 0.3), "the count is 3"),
		(put("boxes", (0, 0, 0), np.nan), "NaN"),
		(put("areas", (0, 1), 8000), "areas: at [0, 1]"),
	],
)
def test_a_wrong_result_fails(spoil, message):
	assert not failures(inputs())
	assert message in failures(inputs(), spoil=spoil)


def shifted(by):
	"""The overlap of the two boxes is 0.5 at 33.33."""
	return inputs([BOXES[0], [by, 0, 100 + by, 100]], (0.9, 0.8))


@pytest.mark.parametrize(
	("near", "far"),
	[
		pytest.param(
			*[[inputs(scores=(0.9, 0.8, 0.7, 0.25 + s)) for s in (d, -0.001)] for d in (0.002, 0.03)], id="score"
		),
		pytest.param(*[[shifted(33.33 + s) for s in (d, -0.1)] for d in (0.2, 2)], id="overlap"),
		pytest.param(
			*[[inputs(scores=(0.8 + s, 0.8, 0.7, 0.6)) for s in (d, -0.001)] for d in (0.002, 0.03)], id="tie"
		),
	],
)
def test_a_decision_may_flip_only_near_its_threshold(near, far):
	assert not torch.equal(NMS()(*near[0]).boxes, NMS()(*near[1]).boxes)
	for order in (slice(None), slice(None, None, -1)):
		assert not failures(*near[order]) and failures(*far[order])


def test_tied_rows_may_change_places_or_fall_off_the_end():
	ours = inputs(scores=(0.9, 0.1, 0.701, 0.7))
	theirs = inputs(scores=(0.9, 0.1, 0.7, 0.701))
	assert not failures(ours, theirs) and not failures(ours, theirs, rows=2)
	assert "is missing" in failures(inputs(scores=(0.9, 0.1, 0.73, 0.7)), theirs, rows=2)


@given(st.integers(0, 10**6))
def test_rounding_passes_and_a_lost_detection_does_not(seed):
	boxes, scores = scene(seed, 1, 60)
	torch.manual_seed(seed)
	noisy = boxes + torch.rand_like(boxes) * 0.004, scores + (torch.rand_like(scores) - 0.5) * 0.008
	assert not failures((boxes, scores), noisy, rows=200)
	assert failures((boxes, scores), (boxes, scores * (scores < scores.max() - 0.05)), rows=200)


def test_no_detections_is_no_pass(onnx_path, mismatch):
	def forward(m, x, y):
		return m.nms(x, y)

	message = mismatch(Pair(forward, nms=NMS(score_threshold=2)), scene(0), "nothing was compared")
	assert line_of(forward, "m.nms") in message and not onnx_path.exists()


def test_the_twin_follows_the_plugins_attributes(monkeypatch, mismatch):
	monkeypatch.setattr(plugin, "_just_above", lambda threshold: threshold + 0.1)
	mismatch(NMS(), scene(0), r"(?s)ONNX Runtime differs.*(is missing|should have suppressed)", target="10.3")
