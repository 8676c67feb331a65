"""What the float32 graph is held to before it gets a reduced precision."""

import onnx_ir as ir
import pytest
import torch
from torch import nn

import torch2trtkit.passes.captured
from torch2trtkit import VerificationError, export_onnx


def export_with_gain(gain, monkeypatch, path, **options):
	lower = torch2trtkit.passes.captured.lower

	def faulty(model, *rest):
		lower(model, *rest)
		for value in model.graph.initializers.values():
			value.const_value = ir.tensor(value.const_value.numpy() * gain, name=value.name)

	monkeypatch.setattr(torch2trtkit.passes.captured, "lower", faulty)
	return export_onnx(nn.Linear(16, 16), torch.randn(8, 16), path, target="10.3", **options)


def test_noise_far_below_the_results_tolerance_passes(monkeypatch, onnx_path):
	assert export_with_gain(1.0003, monkeypatch, onnx_path, precision="fp16").report.layers == {"fp16": 1}


def test_that_noise_fails_in_fp32(monkeypatch, onnx_path):
	with pytest.raises(VerificationError, match=r"tolerance 5e-05"):
		export_with_gain(1.0003, monkeypatch, onnx_path)


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_a_small_fault_does_not_hide_behind_a_wide_tolerance(precision, monkeypatch, onnx_path):
	with pytest.raises(VerificationError, match=r"(?s)fp32 graph.*tolerance 0\.001"):
		export_with_gain(1.003, monkeypatch, onnx_path, precision=precision, samples=[torch.randn(8, 16)])


def test_the_users_number_holds_for_the_float32_graph_too(monkeypatch, onnx_path):
	report = export_with_gain(1.003, monkeypatch, onnx_path, precision="fp16", tolerance=5e-3).report
	assert {check.tolerance for check in report.checks} == {5e-3}
