"""What the float32 graph is held to before it gets a reduced precision."""

import pytest
import torch
from helpers import on_weights
from torch import nn

from torch2trtkit import VerificationError


@pytest.fixture
def export_with_gain(plant, checked):
	def export(gain, **options):
		plant(on_weights(lambda weight: weight * gain))
		return checked(nn.Linear(16, 16), torch.randn(8, 16), "10.3", **options)

	return export


def test_noise_far_below_the_results_tolerance_passes(export_with_gain):
	assert export_with_gain(1.0003, precision="fp16").report.layers == {"fp16": 1}


def test_that_noise_fails_in_fp32(export_with_gain):
	with pytest.raises(VerificationError, match=r"tolerance 5e-05"):
		export_with_gain(1.0003)


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_a_small_fault_does_not_hide_behind_a_wide_tolerance(precision, export_with_gain):
	with pytest.raises(VerificationError, match=r"(?s)fp32 graph.*tolerance 0\.001"):
		export_with_gain(1.003, precision=precision, samples=[torch.randn(8, 16)])


def test_the_users_number_holds_for_the_float32_graph_too(export_with_gain):
	report = export_with_gain(1.003, precision="fp16", tolerance=5e-3).report
	assert {check.tolerance for check in report.checks} == {5e-3}
