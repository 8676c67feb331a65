"""Detectors that a model calls, and Keypoint R-CNN. A wrong one must fail, and an honest rounding error must not."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectors import AXES, assert_same_results, picture, tiny
from helpers import QUIET, Net, Pair, assert_matches, line_of, nodes, slow
from torch import nn
from torch2trtkit.modules.detection import detectors
from torch2trtkit.modules.detection.padded import pasted
from torch2trtkit.modules.detection.roi_align import RoIAlign
from torch2trtkit.modules.detection.transform import Transform
from torchvision.models.detection import FCOS, FasterRCNN, KeypointRCNN, MaskRCNN, RetinaNet
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import roi_align

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, load_cases
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.detection.replay import add_replays
from torch2trtkit.modules import PaddedDetector, Preprocess, swap_modules
from torch2trtkit.pipeline.family import judge_of
from torch2trtkit.spec.precisions import FP16

SIDES = {1: (64, 96, 160), 2: (64, 128, 160)}
FRAMES = {"x": {0: (1, 2, 3), 1: (60, 96, 200), 2: (60, 128, 200)}}


def frames(count, *size):
	return torch.stack([(picture(*size, seed) * 255).byte().permute(1, 2, 0) for seed in range(count)])


def frames_to_boxes(detector):
	def forward(m, x):
		found = m.detector(m.preprocess(x))
		return found | {"boxes": m.preprocess.to_frame(found["boxes"], x)}

	return Net(forward, detector=PaddedDetector(detector), preprocess=Preprocess((96, 128)))


def classified(m, x):
	found = m.inner[0]([x / 255])[0]
	found = {key: value[found["scores"] > 0.5] for key, value in found.items()}
	crops = roi_align(x[None] / 255, [found["boxes"]], 4)
	return found | {"kinds": m.classifier(crops.flatten(1)), "areas": (found["masks"] > 0.5).sum((1, 2, 3))}


def test_scaling_a_filter_masks_and_crops(exported):
	model = Net(classified, inner=nn.Sequential(tiny(MaskRCNN)), classifier=nn.Linear(48, 2))
	loaded = exported(model, picture() * 255, dynamic_axes={"x": SIDES}, target="10")
	assert_matches(loaded, model, picture(150, 77) * 255, tolerance=1e-3)


@pytest.mark.slow
def test_fp16_is_judged_on_its_own_detections_and_a_fault_after_them_shows(onnx_path):
	model = Net(classified, inner=nn.Sequential(tiny(MaskRCNN)), classifier=nn.Linear(48, 2))
	options = {"dynamic_axes": {"x": SIDES}, "precision": "fp16", "output_names": {"detector.boxes": "all"}}
	report = export_onnx(model, picture() * 255, onnx_path, target="10", **options).report
	assert "fp32" not in report.layers
	files = Files(onnx_path, has_engine=False)
	add_replays(cases := load_cases(files.vectors), files, Manifest.read(files))

	def failed():
		checks = compare(cases, (PYTORCH, ONNX_RUNTIME), report.tolerance, Criteria.of_report(report))
		return {check.output for check in checks if not check.passed}

	assert not failed()
	outputs = cases[0].outputs[ONNX_RUNTIME]
	outputs |= {"kinds": outputs["kinds"][::-1], "labels": outputs["labels"][:-1], "areas": outputs["areas"] * 2}
	assert failed() == {"kinds", "labels", "areas"}
	outputs["all"] = outputs["all"] * 1.2
	assert "detector detections" in failed()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KeypointRCNN, RetinaNet])
def test_a_list_of_mixed_sizes_is_padded_as_torchvision_does(kind, exported):
	model = Pair(lambda m, x, y: m.detector([x, y]), detector=tiny(kind))
	loaded = exported(model, (picture(), picture(128, 80)), dynamic_axes={"x": SIDES}, target="10")
	assert_matches(loaded, model, picture(70, 150, 2), picture(128, 80, 3), tolerance=1e-3)


@pytest.mark.slow
def test_a_subclass_that_calls_itself_twice_and_another(exported):
	class Twice(FasterRCNN):
		def forward(self, x):
			return super().forward(x), super().forward(x.flip(3)), self.other(list(x))

	model = tiny()
	model.__class__ = Twice
	model.other = tiny(FCOS)
	model.max_proposal_rounds = model.other.max_rounds = 1  # so every call takes the slow path
	loaded = exported(model, torch.stack([picture(), picture(96, 128, 2)]), target="10")
	assert_matches(loaded, model, torch.stack([picture(96, 128, n) for n in (3, 4)]), tolerance=1e-3)


@pytest.mark.slow
def test_a_padded_detector_keeps_shapes_fixed(onnx_path, exported):
	model = frames_to_boxes(tiny())
	loaded = exported(model, frames(1, 96, 140), dynamic_axes=FRAMES, target="8.5")
	assert not nodes(onnx_path, "NonZero")
	assert_matches(loaded, model, frames(3, 150, 90), tolerance=1e-3)


@pytest.mark.gpu
def test_an_engine_from_frames_to_keypoints(engine_path):
	model = frames_to_boxes(tiny(KeypointRCNN))
	export_engine(model, frames(1, 96, 140), engine_path, dynamic_axes=FRAMES, build=replace(QUIET, tf32=False))
	assert_matches(load_engine(engine_path), model, frames(3, 150, 90), tolerance=1e-3)


def listed(m, x):
	return m.detector(x)


def adjusted(m, x):
	m.detector.roi_heads.score_thresh = 0.6
	return m.detector(x[:1])


def cropped(m, x):
	return m.detector([x[0][:, x[0, 0, :, 0] > 0]])


@pytest.mark.parametrize(
	("forward", "cause"), [(listed, "PaddedDetector"), (adjusted, "score_thresh"), (cropped, "a tensor's values")]
)
def test_what_cannot_be_had_is_refused_by_line(forward, cause, refusal):
	axes = {"x": {0: (2, 2, 4), 2: SIDES[1]}}
	message = refusal(Net(forward, detector=tiny()), torch.rand(2, 3, 96, 96), cause, dynamic_axes=axes, target="10")
	assert line_of(forward, "return") in message


def test_masks_are_pasted_as_torchvision_does():
	starts = torch.rand(60, 2) * 50
	boxes = torch.cat([starts, starts + torch.rand(60, 2) ** 3 * 60], 1).clamp(0, 56)
	masks = torch.rand(60, 8, 8)
	torch.testing.assert_close(pasted(masks, boxes, (56, 70)), paste_masks_in_image(masks[:, None], boxes, (56, 70)))


def test_keypoints_are_those_of_torchvision():
	model = tiny(KeypointRCNN)
	assert assert_same_results(swap_modules(model), model, [picture(141, 77), picture(61, 149)]) > 20


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 2])
def test_keypoints_are_verified(shift, onnx_path, monkeypatch, mismatch):
	def shifted(*arguments, right=detectors.padded_keypoints):
		found = right(*arguments)
		return found | {"keypoints": found["keypoints"] + found["keypoints"].new_tensor([shift, 0, 0])}

	monkeypatch.setattr(detectors, "padded_keypoints", shifted)
	model = tiny(KeypointRCNN)
	if shift:
		mismatch(model, ([picture()],), "keypoints are off", target="10")
	else:
		export_onnx(model, ([picture()],), onnx_path, dynamic_axes=AXES, precision="fp16", target="10")
		assert load_onnx(onnx_path)([picture(141, 77)])[0]["keypoints"].shape[1:] == (3, 3)


EXAMPLE = ([picture(90, 130)],)


@pytest.fixture(scope="module", params=[MaskRCNN, RetinaNet])
def failures(request, tmp_path_factory):
	"""The stages that fail at fp16's tolerance, when `fault` changes a correct result."""
	torch.manual_seed(0)
	files = Files(tmp_path_factory.mktemp("stages") / "model.onnx", has_engine=False)
	export_onnx(tiny(request.param), EXAMPLE, files.onnx, target="10")

	def run(fault):
		report = Manifest.read(files).report
		cases = load_cases(files.vectors)
		for case in cases:
			case.outputs[ENGINE] = copy.deepcopy(case.outputs[ONNX_RUNTIME])
		fault(cases[0].outputs[ENGINE])
		checks = compare(cases, (PYTORCH, ENGINE), FP16.tolerance, Criteria.of_report(report, judge_of(report)))
		return {check.output for check in checks if not check.passed}

	return run


def change(name, function):
	def fault(outputs):
		outputs[name][0, 0] = function(outputs[name][0, 0])

	return fault


def rearranged(prefix, rows_of):
	"""Keeps the rows that `rows_of(count)` lists, in that order."""

	def fault(outputs):
		rows = rows_of(int(outputs[f"{prefix}count"][0, 0]))
		outputs[f"{prefix}count"][0] = len(rows)
		for name in outputs.keys() & {prefix + name for name in ("boxes", "scores", "labels", "masks")}:
			outputs[name][0, : len(rows)] = outputs[name][0, rows]
			outputs[name][0, len(rows) :] = 0

	return fault


FAULTS = {
	"shifted": change("boxes", lambda box: box + 3),
	"relabelled": change("labels", lambda label: label % 2 + 1),
	"overrated": change("scores", lambda score: score + 0.1),
	"not a number": change("boxes", lambda box: np.nan),
	"dropped": rearranged("", lambda count: [*range(1, count)]),
	"doubled": rearranged("", lambda count: [0, *range(count - 1)]),
	"out of order": rearranged("", lambda count: [*range(count)][::-1]),
	"all dropped": rearranged("", lambda count: []),
	"a limit": lambda outputs: outputs["limit"].fill(2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_detection_fails(fault, failures):
	assert "detections" in failures(FAULTS[fault])


def test_rounding_passes(failures):
	def rounded(outputs):
		outputs.update({name: array.astype(np.float16).astype(array.dtype) for name, array in outputs.items()})

	assert failures(rounded) == set()


@pytest.mark.parametrize("failures", [MaskRCNN], indirect=True)
def test_wrong_proposals_and_masks_fail(failures):
	assert "proposals" in failures(rearranged("proposals.", lambda count: [*range(1, count)]))
	assert "proposals" in failures(change("proposals.boxes", lambda box: box + 10))
	assert failures(change("masks", lambda mask: mask.T)) == {"masks"}


@pytest.mark.parametrize(
	("part", "name", "wrap"),
	[
		(RoIAlign, "_taps", lambda taps: lambda self, start, end, *rest: taps(self, start - 0.5, end - 0.5, *rest)),
		slow(Transform, "resized_size", lambda size: lambda *arguments: [side - 1 for side in size(*arguments)]),
	],
	ids=["sampling half a pixel off", "resized a pixel short"],
)
def test_a_wrong_replacement_fails_the_export(part, name, wrap, onnx_path, monkeypatch, mismatch):
	monkeypatch.setattr(part, name, wrap(getattr(part, name)))
	mismatch(tiny(), EXAMPLE, "differs from PyTorch", precision="fp16", target="10")
	assert not onnx_path.exists()
