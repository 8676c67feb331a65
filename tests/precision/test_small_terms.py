"""Terms below fp16's range."""

import pytest
import torch
from helpers import Net, assert_matches
from torch import nn

from torch2trtkit import export_onnx, load_onnx


@pytest.mark.parametrize(
	("function", "is_kept"),
	[
		(lambda m, x: x + 1e-6 * m.a(x).tanh(), False),
		(lambda m, x: m.a(x.relu() / (x.relu() + 1e-8 * x.cos().exp())), True),
		(lambda m, x: 1e-5 * x + 1e-6 * m.a(x).tanh(), True),
	],
	ids=["layer scale", "epsilon", "small sum"],
)
def test_only_a_term_that_matters_stays_in_float32(function, is_kept, onnx_path):
	model = Net(function, a=nn.Linear(16, 16))
	x = torch.randn(4, 16)
	assert bool(export_onnx(model, x, onnx_path, precision="fp16").report.kept_fp32) == is_kept
	assert_matches(load_onnx(onnx_path), model, x, tolerance=1e-2)


@pytest.mark.parametrize("shape", [(4, 16), (2, 4, 16)], ids=["Gemm", "MatMul"])
def test_a_small_bias_does_not_keep_its_layer_in_float32(shape, onnx_path):
	model = nn.Linear(16, 16)
	nn.init.normal_(model.bias, std=1e-6)
	assert not export_onnx(model, torch.randn(shape), onnx_path, precision="fp16").report.kept_fp32
