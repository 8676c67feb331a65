import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import QUIET, Net, mismatched, refused
from stand_in import StandIn
from torch import nn

from torch2trtkit import Metric, build_engine, export_engine, export_onnx, verify_engine
from torch2trtkit.artifact import spill
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.vectors import ENGINE, PYTORCH, Case, in_parts, load_cases, load_shapes
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.simulate.session import Session
from torch2trtkit.spec.precisions import FP32
from torch2trtkit.verify.parts import compare_all, for_storage

CRITERIA = Criteria(FP32, FP32.tolerance)
WHOLE = np.random.default_rng(0).random((20, 3, 150, 200), np.float32)
FRAMES = {"x": {0: (1, 2, 24)}}


def pixelwise():
	return Net(lambda m, x: m.conv(x), conv=nn.Conv2d(3, 3, 1))


def check_of(case, actual):
	case = replace(case, outputs=case.outputs | {ENGINE: {"y": actual}})
	(check,) = compare_all([case], (PYTORCH, ENGINE), FP32.tolerance, CRITERIA)
	return check


def changed(index, value):
	array = WHOLE.copy()
	array[index] = value
	return array


@pytest.fixture
def cases():
	whole = Case("max", 0, {}, {PYTORCH: {"y": WHOLE}})
	(cut,) = in_parts([whole], ["y"])
	left_out = (0, 0, 0, next(column for column in range(200) if column not in cut.parts["y"].places[3]))
	return whole, cut, left_out


def test_a_stored_part_shows_its_elements_the_shape_and_any_nan(cases):
	_, cut, left_out = cases
	assert cut.expected["y"].nbytes <= 2**21
	assert check_of(cut, WHOLE).passed
	for wrong in (changed(0, 2), changed((-1,) * 4, 2), changed(left_out, np.nan), changed(left_out, -np.inf)):
		assert not check_of(cut, wrong).passed
	assert "instead of [20, 3, 150, 200]" in check_of(cut, cut.expected["y"]).detail


def test_an_output_whose_scale_a_part_would_miss_stays_whole(cases):
	whole, _, left_out = cases
	peaked = replace(whole, outputs={PYTORCH: {"y": changed(left_out, 5000)}})
	assert [bool(for_storage([case], CRITERIA, None)[0].parts) for case in (whole, peaked)] == [True, False]


def test_margins_are_cut_with_their_output_or_keep_it_whole(cases):
	whole = cases[0]
	(cut,) = in_parts([replace(whole, margins={"y": np.stack([WHOLE, -WHOLE], -1)})], ["y"])
	np.testing.assert_array_equal(cut.margins["y"][..., 0], cut.expected["y"])
	assert cut.parts and not in_parts([replace(whole, margins={"y": np.ones(7)})], ["y"])[0].parts


def test_a_large_array_lies_in_a_file(monkeypatch):
	monkeypatch.setattr(spill, "LARGE", 2**20)
	array = spill.spilled(WHOLE.T)
	np.testing.assert_array_equal(array, WHOLE.T)
	assert isinstance(array.base, np.memmap) and array.flags.c_contiguous


def test_large_vectors_are_small_and_serve_every_later_check(onnx_path, engine_path, monkeypatch, build_file):
	export_onnx(pixelwise(), torch.rand(1, 3, 100, 150), onnx_path, dynamic_axes=FRAMES)
	vectors = Files(onnx_path, has_engine=False).vectors
	assert vectors.stat().st_size < 10e6
	assert [len(case.expected["output"]) for case in load_shapes(vectors)] == [1, 1, 2, 24, 9]
	assert len({frame.tobytes() for frame in load_cases(vectors)[3].inputs["x"]}) == 24
	StandIn(monkeypatch)
	assert build_file(onnx_path, precision="fp16").status == "verified"
	assert verify_engine(engine_path).status == "verified"
	StandIn(monkeypatch, fault=lambda graph: 0.1)
	with mismatched("engine differs"):
		verify_engine(engine_path)


def test_a_later_metric_gets_whole_outputs(onnx_path, engine_path, stand_in, build_file):
	shapes = set()
	metric = Metric(lambda expected, actual: shapes.update([expected.shape, actual.shape]) or 0, at_most=1)
	example = torch.rand(1, 3, 420, 420)
	export_onnx(pixelwise(), example, onnx_path)
	build_file(onnx_path, precision="fp16", tolerance=metric)
	assert shapes == {example.shape}
	export_engine(pixelwise(), example, engine_path, precision="fp16", build=QUIET)
	with refused("a metric needs whole outputs"):
		build_engine(f"{engine_path}.onnx", engine_path.with_stem("other"), tolerance=metric, build=QUIET)


def test_pytorch_out_of_memory_names_the_case(refusal):
	def hungry(module, inputs, output):
		if type(output) is torch.Tensor and len(output) == 24:
			torch.empty(2**60, dtype=torch.uint8)

	model = pixelwise()
	model.register_forward_hook(hungry)
	refusal(
		model,
		torch.rand(2, 3, 4, 4),
		r"(?s)memory ran out .* PyTorch on max \(x \[24, 3, 4, 4\].*dynamic_axes",
		dynamic_axes=FRAMES,
	)


def test_a_trial_out_of_memory_is_not_taken_for_rounding(monkeypatch, refusal):
	class Hungry(Session):
		def run(self, inputs):
			raise MemoryError

	monkeypatch.setattr("torch2trtkit.precision.trial.open_onnx", lambda *_, **__: Hungry.__new__(Hungry))
	refusal(
		pixelwise(), torch.rand(2, 3, 4, 4), "memory ran out while running ONNX Runtime on example", precision="fp16"
	)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_32_frames_of_1080p_fit_in_6_gb(precision, tmp_path):
	job = (
		"import torch, torch2trtkit; torch2trtkit.export_onnx(torch.nn.Conv2d(3, 3, 1), torch.rand(1, 3, 1080, 1920),"
		f"{str(tmp_path / 'm.onnx')!r}, dynamic_axes={{'input': {{0: (1, 1, 32)}}}}, precision={precision!r})"
	)
	limit = resource.RLIMIT_DATA, (6 * 10**9,) * 2
	subprocess.run([sys.executable, "-c", job], check=True, preexec_fn=lambda: resource.setrlimit(*limit))
	assert (tmp_path / "m.onnx.npz").stat().st_size < 50e6


def test_many_cases_and_outputs_share_one_budget():
	cases = [Case(str(number), 0, {}, {PYTORCH: dict.fromkeys("abcdef", WHOLE[:8])}) for number in range(10)]
	stored = for_storage(cases, CRITERIA, None)
	assert 2**23 < sum(array.nbytes for case in stored for array in case.expected.values()) <= 2**24
