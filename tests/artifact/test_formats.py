"""Exports stored by earlier releases still open whole."""

import numpy as np
import torch
from helpers import DATA
from torch.testing import assert_close
from transformers import DynamicCache

from torch2trtkit import load_onnx
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.artifact.vectors import ONNX_RUNTIME, PYTORCH, SOURCE, load_cases
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.modules import NMS
from torch2trtkit.pipeline.family import judge_of


def opened(name):
	"""The manifest, the loaded module and the cases of a stored export, whose files must be whole."""
	files = Files(DATA / name, has_engine=name.endswith(".engine"))
	manifest = Manifest.read(files)
	manifest.check(files, "onnx", "weights", "vectors")
	return manifest, load_onnx(files.onnx), load_cases(files.vectors)


def failures(cases, report):
	checks = compare(cases, (PYTORCH, ONNX_RUNTIME), report.tolerance, Criteria.of_report(report, judge_of(report)))
	return [check for check in checks if not check.passed]


def test_format_1():
	manifest, loaded, cases = opened("format1/model.engine")
	assert (manifest.status, manifest.built_with.package, manifest.report.tolerance) == ("built", "tensorrt_rtx", 0.01)
	assert manifest.space.summary() == ["batch.a [2..8 by 2, 3], batch.b [2..8 by 2, 3]"]
	assert manifest.report.checks and not manifest.report.failures

	assert [case.name for case in cases] == ["example", "min", "opt", "max", "between"]
	for case in cases:
		a, b = (torch.from_numpy(case.inputs[name]) for name in ("batch.a", "batch.b"))
		result = loaded({"a": a, "b": b}, gain=2.0)
		assert torch.equal(torch.from_numpy(case.outputs["PyTorch"]["sum"]), (a + b) * 2)
		assert_close(result["sum"], (a + b) * 2, rtol=1e-2, atol=1e-2)
		assert result["more"] == (None, len(a))


def test_format_2():
	manifest, loaded, cases = opened("format2/model.onnx")
	report = manifest.report
	assert [spec.form for spec in report.nms] == ["plugin"] and len(cases) == len(report.checks) == 3
	for case in cases:
		inputs = [torch.from_numpy(case.inputs[name]) for name in ("boxes", "scores")]
		assert_close(loaded(*inputs), NMS(max_detections=4)(*inputs))

	cases[0].outputs[ONNX_RUNTIME][report.nms[0].outputs["boxes"]] += 1
	assert [check.case for check in failures(cases, report)] == [str(cases[0])]


def test_format_3():
	manifest, loaded, cases = opened("format3/model.onnx")
	report = manifest.report
	assert (report.detector.keys, report.detector.max_rounds) == (["boxes", "labels", "scores", "masks"], 4)
	for case in cases:
		(result,) = loaded(list(torch.from_numpy(case.inputs["images"])))
		assert_close(result["boxes"], torch.from_numpy(case.outputs[PYTORCH]["boxes"][0]))
		assert result["masks"].shape == (4, 1, 20, 24)

	cases[0].outputs[ONNX_RUNTIME]["boxes"] += 1
	assert [(check.case, check.output) for check in failures(cases, report)] == [(str(cases[0]), "detections")]


def test_format_4():
	manifest, loaded, cases = opened("format4/model.onnx")
	report = manifest.report
	assert (report.layers, report.metric) == ({"int8": 2, "fp16": 1}, "cosine, at least 0.999")
	assert "(module b)" in report.not_quantized[0] and report.scores[ONNX_RUNTIME] >= 0.999
	for case in cases:
		result = loaded(torch.from_numpy(case.inputs["x"]))
		expected = case.outputs[PYTORCH]["output"]
		assert_close(result, torch.from_numpy(expected), rtol=0.02, atol=0.02)


def test_format_5():
	manifest, loaded, cases = opened("format5/model.engine")
	report = manifest.report
	assert report.origin == "build" and report.source.startswith("found.onnx") and "opset 13" in report.repairs[0]
	for case in cases:
		assert_close(loaded(x=torch.from_numpy(case.inputs["x"])), torch.from_numpy(case.outputs[SOURCE]["y"]))


def test_format_6():
	manifest, loaded, cases = opened("format6/model.engine")
	assert [(spec.input, spec.kind) for spec in manifest.state] == [("state.total", "attribute"), ("calls", "written")]
	assert manifest.checked_integers == ("calls",)
	calls = torch.zeros(1, dtype=torch.long)
	assert [loaded(torch.ones(2), calls).tolist() for _ in range(2)] == [[4, 6], [6, 8]] and calls == 2
	loaded.reset_state()
	sequence = cases[-1]
	results = [loaded(torch.from_numpy(inputs["x"]), calls) for inputs in sequence.calls]
	assert len(results) == 16
	assert_close(results[-1], torch.from_numpy(sequence.expected["output"]))


def test_format_7():
	manifest, loaded, cases = opened("format7/model.engine")
	assert manifest.space.inputs[0].name == "scores" and manifest.space.sums == {"past + new": ("past", "new")}
	cache = DynamicCache()
	scores = torch.eye(16, dtype=torch.bfloat16)[[3, 5]]
	for length, total in ((2, 3), (4, 6)):
		classes, _, sums, returned = loaded(scores, torch.tensor([[1, 2]]), torch.ones(1, length), cache)
		assert classes.tolist() == [3, 5] and sums == total and returned is cache
	largest = next(case for case in cases if case.name == "max")
	assert largest.recipes and "classes" in largest.margins and not failures(cases, manifest.report)
	assert np.array_equal(largest.parts["twice"].of(largest.inputs["scores"] * 2), largest.expected["twice"])


def test_format_8():
	manifest, loaded, cases = opened("format8/model.engine")
	assert "exact" in manifest.files and manifest.truncated["count"] == "count.truncated"
	boxes = torch.from_numpy(cases[0].inputs["boxes"])
	scores = torch.tensor([[[0.9], [0.8], [0.7], [0.6]]])
	assert_close(loaded(boxes, scores), NMS(max_detections=2)(boxes, scores))
