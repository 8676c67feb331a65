"""With no real samples, fp16 must not overflow at any scale that inputs usually have."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import Net, Pair, line_of, run_rounded, slow, types
from onnx_files import write
from torch import nn


def assert_right(export, model, **inputs):
	with torch.no_grad():
		expected = model(**inputs)
	torch.testing.assert_close(
		run_rounded(export.onnx_path, **inputs), expected, rtol=0.02, atol=0.02 * expected.abs().max().item()
	)


def gram(m, x):
	y = m.conv(x.float()).flatten(2)
	return y @ y.mT / y.shape[2]


@pytest.mark.parametrize(
	"placeholder", [torch.zeros, torch.randn, lambda *shape: torch.zeros(shape, dtype=torch.uint8)]
)
def test_pixels_do_not_overflow(placeholder, fp16):
	model = Net(gram, conv=nn.Conv2d(3, 8, 3))
	example = placeholder(1, 3, 16, 16)
	export = fp16(model, example)
	assert export.report.layers == {"fp16": 1, "fp32": 1}
	assert any(line_of(gram, "y.mT") in place and "probe" in place for place in export.report.kept_fp32)
	assert_right(export, model, x=(torch.rand(1, 3, 16, 16) * 255).to(example.dtype))


@pytest.mark.parametrize(
	("function", "values"),
	[
		(lambda m, x: x.sum(1), torch.full((1, 400), 250.0)),  # only a bright picture overflows
		(lambda m, x: x.norm(dim=1), torch.rand(1, 400) * 255),  # the sum inside does
		(lambda m, x: (-x).relu().pow(3), torch.rand(1, 400) * 200 - 100),  # only negative values do
	],
)
def test_each_scale_is_probed_at_the_largest_shape(function, values, fp16):
	model = Net(function)
	export = fp16(model, torch.rand(1, 4) - 0.5, dynamic_axes={"x": {1: (2, 4, 400)}})
	assert_right(export, model, x=values)


def test_one_input_may_be_large_while_another_is_not(fp16):
	model = Pair(lambda m, x, y: (x / (y + 1)).pow(3) + x.clamp(max=1))
	export = fp16(model, (torch.rand(1), torch.rand(1)))
	assert_right(export, model, x=torch.tensor([200.0]), y=torch.tensor([0.5]))


def test_a_mask_still_hides_the_scores_of_pixels(onnx_path, fp16):
	model = Net(lambda m, x: F.scaled_dot_product_attention(x, x, x, is_causal=True))
	export = fp16(model, torch.randn(1, 1, 6, 4))
	assert types(onnx_path, "Softmax") == ["FLOAT"]
	assert_right(export, model, x=torch.linspace(0, 255, 24).reshape(1, 1, 6, 4))


@pytest.mark.parametrize(("sample", "layers"), [(torch.rand, {"fp16": 2}), (torch.zeros, {"fp16": 1, "fp32": 1})])
def test_real_samples_say_what_the_scale_is(sample, layers, fp16):
	model = Net(gram, conv=nn.Conv2d(3, 8, 3))
	export = fp16(model, torch.zeros(1, 3, 16, 16), samples=[sample(1, 3, 16, 16)])
	assert export.report.layers == layers


def test_a_probe_that_the_model_does_not_take_changes_nothing(fp16):
	model = Net(
		lambda m, x: m.fc(m.table((x * 3).long()) + x.sqrt()[..., None]), table=nn.Embedding(4, 4), fc=nn.Linear(4, 4)
	)
	assert fp16(model, torch.rand(2, 3)).report.layers == {"fp16": 1}


def test_a_file_is_probed(tmp_path, stand_in, build_file):
	graph = "(float[4, 6] x) => (float[4, 4] y) { p = MatMul(x, w) t = Transpose(p) y = MatMul(p, t) }"
	export = build_file(write(tmp_path / "file.onnx", graph, w=(6, 6)), precision="fp16")
	assert export.report.layers == {"fp16": 1, "fp32": 1}
	assert run_rounded(export.onnx_path, x=torch.rand(4, 6) * 255).isfinite().all()


@pytest.mark.parametrize(("name", "side"), [("resnet18", 64), slow("resnet50", 224)])
def test_resnet_is_half_throughout(name, side, fp16):
	report = fp16(getattr(torchvision.models, name)(), torch.rand(2, 3, side, side)).report
	assert list(report.layers) == ["fp16"] and not report.kept_fp32
