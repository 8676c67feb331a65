"""Families of layers go all the way: lowered for TensorRT 8.5, and built by the installed TensorRT."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import Net, assert_matches, load_best, nodes, slow
from torch import nn

from torch2trtkit import load_onnx
from torch2trtkit.spec import targets
from torch2trtkit.spec.precisions import BF16


def norms():
	layers = [nn.Conv2d(4, 8, 1), nn.GroupNorm(2, 8), nn.Hardswish(), nn.InstanceNorm2d(8, affine=True), nn.Mish()]
	return Net(lambda m, x: m.norm(m.body(x).permute(0, 2, 3, 1)), body=nn.Sequential(*layers), norm=nn.LayerNorm(8))


def resizes():
	def forward(m, x):
		padded = F.pad(F.pad(x, (1, 2, 0, 1), mode="reflect"), (1, 0), value=0.5)
		return F.interpolate(padded, scale_factor=2), F.interpolate(x, size=(7, 9), mode="bilinear")

	return Net(forward)


def reductions():
	def forward(m, x):
		first, second = x.chunk(2, 1)
		return (first * second).mean((2, 3)), x.amax(1), x.std(3), x.flatten(1).norm(dim=1), x.logsumexp(1)

	return Net(forward)


def attention():
	def forward(m, x):
		tokens = m.embed(x.flatten(2).transpose(1, 2))
		causal = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.bool).triu(1)
		return F.gelu(m.attention(tokens, tokens, tokens, attn_mask=causal, need_weights=False)[0])

	return Net(forward, embed=nn.Linear(4, 16), attention=nn.MultiheadAttention(16, 2, batch_first=True))


def sampling():
	def forward(m, x):
		y = x.clone()
		y[:, 1] = F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)[:, 0]
		return y, x.shape[0]

	return Net(forward)


FAMILIES = [norms, resizes, reductions, attention, sampling]
AXES = {"x": {0: (1, 2, 3), 2: (4, 6, 9)}}


@pytest.mark.parametrize("family", FAMILIES)
def test_lowered_for_8_5(family, onnx_path, assert_converts):
	model = family()
	assert_converts(model, torch.randn(1, 4, 6, 5), [(3, 4, 7, 5)], dynamic_axes=AXES, target="8.5")
	onnx.checker.check_model(onnx_path, full_check=True)
	assert all(
		"test_operators.py" in node.metadata_props["pkg.torch.onnx.stack_trace"]
		for node in nodes(onnx_path, "ReduceMean")
	)


@pytest.mark.parametrize("precision", [slow("fp32"), "fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_built(family, precision, built):
	model = family()
	loaded = load_best(built(model, torch.randn(1, 4, 6, 5), dynamic_axes=AXES, precision=precision))
	for height in (7, 7, 4, 4, 7, 9, 4):
		assert_matches(loaded, model, torch.randn(3, 4, height, 5), tolerance=2e-2)


LAYERS = {
	"relu6": nn.ReLU6,
	"clamp": lambda: Net(lambda m, x: x.clamp(min=-0.3) + x.clamp(max=0.4) + x.clamp(-0.2, 0.7)),
	"prelu": lambda: nn.PReLU(4),
	"activations": lambda: Net(lambda m, x: F.silu(x) + F.leaky_relu(x) + F.elu(x) + F.hardsigmoid(x) + F.softplus(x)),
	"powers": lambda: Net(
		lambda m, x: x**3 + (x.abs() + 1).rsqrt() + F.gelu(x, approximate="tanh") + (x * x + 1).log()
	),
	"batch norm": lambda: nn.Sequential(nn.ReLU(), nn.BatchNorm2d(4)),
	"transposed conv": lambda: nn.ConvTranspose2d(4, 2, 3, stride=2),
	"pools": lambda: nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1)),
	"pixel shuffle": lambda: nn.PixelShuffle(2),
	"constant pad": lambda: nn.ConstantPad2d((1, 0, 2, 1), 0.75),
	"masked softmax": lambda: Net(lambda m, x: x.masked_fill(torch.arange(5) > 2, -torch.inf).softmax(-1)),
	"filled": lambda: Net(lambda m, x: torch.cat([x, torch.full_like(x, 1.5), x.new_zeros(x.shape)], 1)),
	"einsum": lambda: Net(lambda m, x: torch.einsum("bchw,bdhw->bcd", x, x)),
	"running sum": lambda: Net(lambda m, x: x.cumsum(2).flip(3).repeat(1, 2, 1, 1)),
	"top k": lambda: Net(lambda m, x: x.flatten(1).topk(3).values),
	"normalize": lambda: Net(lambda m, x: F.normalize(x).log_softmax(1)),
	"scaled attention": lambda: Net(lambda m, x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
	"lstm": lambda: Net(lambda m, x: m.lstm(x.mean(2))[0], lstm=nn.LSTM(5, 8, batch_first=True)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_in_fp16(name, built):
	model = Net(lambda m, x: m.layer(x), layer=LAYERS[name]())
	built(model, torch.randn(2, 4, 6, 5) * 3, dynamic_axes=AXES, precision="fp16")


@pytest.mark.filterwarnings("ignore:no layer is in bf16")
@pytest.mark.parametrize("make", [norms, LAYERS["transposed conv"], LAYERS["lstm"]], ids=["norms", "deconv", "lstm"])
def test_what_has_no_bf16_stays_in_fp32(make, builder, built):
	if BF16 not in targets.find(builder.target).offers(builder.compute_capability):
		pytest.skip(f"{builder} has no bf16")
	model = Net(lambda m, x: m.layer(x), layer=make())
	export = built(model, torch.randn(2, 4, 6, 5), dynamic_axes=AXES, precision="bf16")
	assert any("in bf16" in place for place in export.report.kept_fp32)


def letterbox(m, x):
	ratio = min(32 / x.shape[2], 32 / x.shape[3])
	height, width = (round(side * ratio) for side in x.shape[2:])
	top = (32 - height) // 2
	left = (32 - width) // 2
	x = F.pad(F.interpolate(x, (height, width), mode="bilinear"), (left, 32 - width - left, top, 32 - height - top))
	return F.interpolate(m.conv(x), scale_factor=2)


def test_a_letterbox_written_by_hand_builds_before_a_resize(engine_path, built):
	model = Net(letterbox, conv=nn.Conv2d(3, 4, 3, 2, 1))
	axes = {"x": {2: (20, 30, 60), 3: (20, 40, 60)}}
	built(model, torch.rand(1, 3, 30, 40), dynamic_axes=axes)
	for size in ((57, 23), (21, 60)):
		assert_matches(load_onnx(engine_path), model, torch.rand(1, 3, *size))
