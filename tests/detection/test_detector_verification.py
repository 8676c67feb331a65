"""A wrong detector must fail, and an honest rounding error must not."""

import copy

import numpy as np
import pytest
import torch
from detectors import picture, tiny
from helpers import slow
from torch2trtkit.modules.detection.roi_align import RoIAlign
from torch2trtkit.modules.detection.transform import Transform
from torchvision.models.detection import MaskRCNN, RetinaNet

from torch2trtkit import export_onnx
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, load_cases
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.pipeline.family import judge_of
from torch2trtkit.spec.precisions import FP16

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
