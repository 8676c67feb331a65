"""A detector's reference costs the CPU few images, and an engine that is wrong in any row still fails."""

import itertools
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectors import picture, tiny
from helpers import QUIET
from torch2trtkit.modules.detection import select
from torchvision.models.detection import MaskRCNN

from torch2trtkit import BuildOptions, export_engine, export_onnx, verify_engine
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.recipes import checksum
from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, Case, load_cases, save_cases
from torch2trtkit.backend import client
from torch2trtkit.capture.model import borrowed
from torch2trtkit.capture.reference import gpu
from torch2trtkit.capture.trace import Captured
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.detection import candidates, reference
from torch2trtkit.detection.cases import _cpu_rows, detector_cases
from torch2trtkit.detection.judge import DetectorJudge
from torch2trtkit.detection.reference import Reference
from torch2trtkit.detection.repeats import reordered
from torch2trtkit.detection.trace import read_images
from torch2trtkit.inputs.plan import plan
from torch2trtkit.spec.axes import read_axes
from torch2trtkit.spec.detector import DetectorSpec
from torch2trtkit.spec.precisions import FP16
from torch2trtkit.spec.shapes import TensorSpec
from torch2trtkit.verify.engine import check_engine

AXES = {"images": {0: (1, 4, 8), 2: (60, 96, 150), 3: (60, 128, 150)}}
IMAGE = picture()


@pytest.fixture(scope="module")
def model():
	torch.manual_seed(0)
	return tiny(MaskRCNN)


@pytest.fixture(scope="module")
def cases(model):
	examples = read_images(model, ([IMAGE],), None, ())
	space = read_axes(AXES, {"images": "float32"}, examples.shapes)
	return detector_cases(model, examples, Captured(None, space, []))


@pytest.fixture
def failures(model, cases, monkeypatch):
	"""The cases on which an engine fails whose outputs are PyTorch's for `change(images)`."""
	for case in cases:
		case.outputs[ONNX_RUNTIME] = {name: array[: case.cpu_rows] for name, array in case.expected.items()}
	outputs = [TensorSpec(name, array.dtype.name, ()) for name, array in cases[0].expected.items()]
	spec = DetectorSpec(["boxes", "labels", "scores", "masks"], 0.4, 0.6, 2048, 16, 96)
	criteria = Criteria(FP16, FP16.tolerance, judge=DetectorJudge(spec))
	recorder = Reference(model, torch.device("cpu"))

	def run(change):
		def engine(path, built_with, calls, *_):
			changed = [Case("", 0, {"images": change(inputs["images"].copy())}) for _, inputs in calls]
			with borrowed(model):
				for case in changed:
					recorder.record(case)
			return [case.expected for case in changed]

		monkeypatch.setattr(client, "run", engine)
		checks = check_engine(None, None, outputs, cases, criteria, BuildOptions())
		return {check.case.split(" (")[0] for check in checks if not check.passed}

	return run


def test_the_cases_cover_the_range(cases):
	shapes = {case.name: case.inputs["images"].shape for case in cases}
	assert [shapes[name] for name in ("min", "opt", "max")] == [(1, 3, 60, 60), (4, 3, 96, 128), (8, 3, 150, 150)]
	assert (shapes["between"][0], shapes["widest"][0]) == (3, 8)


def test_large_inputs_are_not_stored(cases, tmp_path):
	stored = [replace(case, outputs=dict.fromkeys((PYTORCH, ONNX_RUNTIME), case.expected)) for case in cases]
	save_cases(path := tmp_path / "vectors.npz", stored)
	assert path.stat().st_size < max(case.inputs["images"].nbytes for case in cases)
	for case, loaded in zip(cases, load_cases(path), strict=True):
		assert loaded.cpu_rows == case.cpu_rows and np.array_equal(loaded.inputs["images"], case.inputs["images"])


@pytest.mark.slow
def test_pytorch_runs_each_image_once_and_onnx_runtime_one_batch(model, onnx_path, monkeypatch):
	seen = []
	examine = candidates.examine
	monkeypatch.setattr(
		candidates, "examine", lambda m, image: seen.append(checksum(image.numpy())) or examine(m, image)
	)
	export_onnx(model, ([IMAGE],), onnx_path, samples=[([IMAGE],)], dynamic_axes=AXES, target="10")
	cases = load_cases(Files(onnx_path, has_engine=False).vectors)
	assert sorted(seen) == sorted({checksum(image) for case in cases for image in case.inputs["images"]})
	assert len(seen) == 12
	rows = {case.name: len(case.outputs[ONNX_RUNTIME]["count"]) for case in cases}
	assert {name: count for name, count in rows.items() if count > 1} == {"between": 2}


@pytest.mark.gpu
def test_an_engine_is_verified_on_whole_batches(model, engine_path):
	export = export_engine(model, ([IMAGE],), engine_path, dynamic_axes=AXES, precision="fp16", build=QUIET)
	for result in (export, verify_engine(engine_path)):
		names = {check.case.split(" (")[0] for check in result.report.checks if check.pair == (PYTORCH, ENGINE)}
		assert result.status == "verified" and names >= {"min", "opt", "max", "between", "widest in order 3"}


def test_any_two_rows_differ_in_some_order(cases):
	batches = [case.inputs["images"] for case in (*cases, *reordered(cases)) if case.name.startswith("widest")]
	for first, second in itertools.combinations(range(8), 2):
		assert any(not np.array_equal(images[first], images[second]) for images in batches)


def mixed_up(images):
	images[6:7] = images[5:6][: len(images[6:7])]  # these hold the same image in the first order
	return images


def cut_short(images):
	images.reshape(-1)[7 * 3 * 150 * 150 + 150 * 150 :] = 0
	return images


@pytest.mark.parametrize(("change", "names"), [(np.copy, []), (mixed_up, ["widest in order 2"]), (cut_short, ["max"])])
def test_only_an_engine_that_is_wrong_in_some_row_fails(change, names, failures):
	assert failures(change) == set(names)


@pytest.mark.parametrize(
	("counts", "rows"),
	[
		((1, 4, 8), {"min": None, "opt": 1, "max": 1, "between": 2}),
		((2, 4, 8), {"min": None, "opt": 2, "max": 2, "between": None}),
		((1, 1, 2), {"min": None, "max": None}),
	],
)
def test_the_rows_that_onnx_runtime_runs(counts, rows):
	space = read_axes({"images": {0: counts}}, {"images": "float32"}, [{"images": (2, 3, 8, 8)}])
	points = plan(space, [], [])
	assert dict(zip((point.name for point in points), _cpu_rows(points, space))) == rows


@pytest.fixture
def every_image_is_slow(monkeypatch):
	monkeypatch.setattr(reference, "_SLOW", 0)


def recorded(model):
	case = Case("three", 0, {"images": np.stack([picture(96, 128, seed).numpy() for seed in range(3)])})
	with borrowed(model):
		Reference(model, torch.device("cpu")).record(case)
	return case


def test_the_cpu_can_replace_what_a_gpu_gave(every_image_is_slow, monkeypatch):
	@contextmanager
	def unsound_gpu(model):
		with model.backbone.first.register_forward_hook(lambda module, inputs, output: output * 1.01):
			yield torch.device("cpu")

	model = tiny()
	monkeypatch.setattr(gpu, "has_gpu", lambda: False)
	exact = recorded(model)
	monkeypatch.setattr(gpu, "has_gpu", lambda: True)
	monkeypatch.setattr(gpu, "on_the_gpu", unsound_gpu)
	case = recorded(model)
	same = (case.expected["proposals.scores"] == exact.expected["proposals.scores"]).all(1)
	assert exact.on_cpu is None and same.tolist() == [True, False, False]
	np.testing.assert_equal(case.on_cpu(), exact.expected)
	np.testing.assert_equal(case.candidates, exact.candidates)


@pytest.mark.slow
def test_a_refusal_does_not_wait_for_the_other_images(every_image_is_slow, monkeypatch, mismatch):
	images = []
	examine = candidates.examine
	monkeypatch.setattr(candidates, "examine", lambda model, image: images.append(image) or examine(model, image))
	model = tiny()
	monkeypatch.setattr(select, "pick", lambda table, rows, pick=select.pick: pick(table, rows) * 2)
	mismatch(model, ([picture()],), "ONNX Runtime differs", samples=[([picture(96, 128, 2)],)], target="10")
	assert len(images) == 1


@pytest.mark.gpu
@pytest.mark.usefixtures("every_image_is_slow")
def test_a_detector_on_the_cpu_is_lent_to_the_gpu(onnx_path, monkeypatch):
	devices = []
	examine = candidates.examine
	monkeypatch.setattr(candidates, "examine", lambda model, x: devices.append(x.device.type) or examine(model, x))
	torch.manual_seed(0)
	model = tiny()
	export_onnx(model, ([picture(96, 128)],), onnx_path, samples=[([picture(96, 128, 2)],)], target="10")
	assert devices == ["cpu", "cuda", "cuda"]
	assert all(tensor.is_cpu for tensor in model.state_dict().values())
