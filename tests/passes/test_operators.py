"""Families of layers go all the way: lowered for TensorRT 8.5, and built by the installed TensorRT."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, QUIET, Net, Pair, assert_matches, load_best, nodes, skip_without, slow
from torch import nn
from torchvision.ops import FrozenBatchNorm2d, roi_pool

from torch2trtkit import export_engine
from torch2trtkit.operators.rewrites.basics import exact_ratio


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


def sampling():
	def forward(m, x):
		y = x.clone()
		y[:, 1] = F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)[:, 0]
		return y, x.shape[0]

	return Net(forward)


FAMILIES = [norms, resizes, reductions, sampling]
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


def layers():
	return {
		"relu6": nn.ReLU6(),
		"clamp": lambda x: x.clamp(min=-0.3) + x.clamp(max=0.4) + x.clamp(-0.2, 0.7),
		"prelu": nn.PReLU(4),
		"activations": lambda x: F.silu(x) + F.leaky_relu(x) + F.elu(x) + F.hardsigmoid(x) + F.softplus(x) + F.gelu(x),
		"powers": lambda x: x**3 + (x.abs() + 1).rsqrt() + F.gelu(x, approximate="tanh") + (x * x + 1).log(),
		"batch norm": nn.Sequential(nn.ReLU(), nn.BatchNorm2d(4)),
		"transposed conv": nn.ConvTranspose2d(4, 2, 3, stride=2),
		"pools": nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1)),
		"pixel shuffle": nn.PixelShuffle(2),
		"constant pad": nn.ConstantPad2d((1, 0, 2, 1), 0.75),
		"masked softmax": lambda x: x.masked_fill(torch.arange(5) > 2, -torch.inf).softmax(-1),
		"filled": lambda x: torch.cat([x, torch.full_like(x, 1.5), x.new_zeros(x.shape)], 1),
		"einsum": lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
		"running sum": lambda x: x.cumsum(2).flip(3).repeat(1, 2, 1, 1),
		"top k": lambda x: x.flatten(1).topk(3).values,
		"normalize": lambda x: F.normalize(x).log_softmax(1),
		"scaled attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
		"lstm": Net(lambda m, x: m.lstm(x.mean(2))[0], lstm=nn.LSTM(5, 8, batch_first=True)),
	}


@pytest.mark.parametrize("name", layers())
def test_a_layer_in_fp16(name, built):
	model = Net(lambda m, x: m.layer(x), layer=layers()[name])
	built(model, torch.randn(2, 4, 6, 5) * 3, dynamic_axes=AXES, precision="fp16")


@pytest.mark.filterwarnings("ignore:no layer is in bf16")
@pytest.mark.parametrize("name", ["norms", "transposed conv", "lstm"])
def test_what_has_no_bf16_stays_in_fp32(name, builder, built):
	skip_without("bf16", builder)
	model = Net(lambda m, x: m.layer(x), layer=layers().get(name) or norms())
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
		assert_matches(engine_path, model, torch.rand(1, 3, *size))


@pytest.fixture
def folded(assert_converts, onnx_path):
	"""Returns the operators that are left once work is folded into the weights beside it."""

	def export(model):
		assert_converts(model, torch.randn(2, 4, 3, 6), [(5, 4, 3, 6)], dynamic_axes=BATCH, target="10")
		return [node.op_type for node in nodes(onnx_path)]

	return export


@pytest.mark.parametrize("settings", [{"bias": False}, {"groups": 2}])
def test_a_frozen_batch_norm_joins_its_convolution(settings, folded):
	model = Net(lambda m, x: m.norm(m.conv(x)), conv=nn.Conv2d(4, 6, 1, **settings), norm=FrozenBatchNorm2d(6))
	for buffer in model.buffers():
		buffer.uniform_(0.5, 2)
	assert folded(model) == ["Conv"]


@pytest.mark.parametrize(
	("forward", "shape"),
	[(lambda m, x: m.conv(x) * m.factor, (6,)), (lambda m, x: (y := m.conv(x)) * m.factor - y, (1, 6, 1, 1))],
	ids=["along the width", "the plain result is used too"],
)
def test_other_factors_stay(forward, shape, folded):
	model = Net(forward, conv=nn.Conv2d(4, 6, 1), factor=nn.Parameter(torch.randn(shape)))
	assert "Mul" in folded(model)


@pytest.mark.parametrize(("order", "stays"), [((0, 3, 1, 2), False), ((0, 2, 1, 3), False), ((1, 0, 2, 3), True)])
def test_a_transpose_joins_a_linear_layer(order, stays, folded):
	model = Net(lambda m, x: m.fc(x.permute(order).reshape(-1, 72)), fc=nn.Linear(72, 5))
	assert ("Transpose" in folded(model)) == stays


# Lines that torch 2.11, ONNX Runtime 1.23 or TensorRT 8.5 refused or got wrong.
def assigned(x):
	x = x.clone()
	x[:, :1, 2:8] = x[:, 1:, 2:8] * 2
	x[..., ::2] += 1
	return F.max_pool2d(x[:, :, :7, -7:], 3, 1, 1)


def padded(x):
	means = [F.avg_pool2d(x, k, 2, pad, True, counts) for k, pad, counts in ((3, 1, True), (3, 0, True), (2, 1, False))]
	wrapped = F.pad(x, (2, -x.shape[3] % 4, -1, 2), mode="circular")
	return *means, wrapped, F.pad(x, (-1, 2, 1, -1), value=0.5), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)


def picked(x):
	return x.sort(3, descending=True)[0], x.median(2)[0], F.interpolate(x, (6, 14))


@pytest.mark.parametrize("lines", [assigned, padded, picked])
def test_the_forms_for_8_5(lines, onnx_path, assert_converts):
	model = Net(lambda m, x: lines(x))
	axes = {"x": {2: (5, 9, 12), 3: (5, 8, 12)}}
	shapes = [(1, 2, side, 17 - side) for side in range(5, 13)]
	assert_converts(model, torch.randn(1, 2, 9, 8), shapes, target="8.5", dynamic_axes=axes)
	assert not any("Scatter" in node.op_type for node in nodes(onnx_path))
	assert all(node.inputs[1].const_value.numpy().min() >= 0 for node in nodes(onnx_path, "Pad"))


def test_a_ratio_is_exact_though_the_division_is_not(monkeypatch):
	a, b = torch.cartesian_prod(torch.arange(1.0, 999), torch.arange(1.0, 40)).T
	monkeypatch.setattr(torch.Tensor, "__truediv__", lambda x, y: x * (1 / y))
	assert exact_ratio(a, b).equal(a.div(b)) and not (a / b).equal(a.div(b))


ENGINES = {
	"roi_pool": lambda x, y: roi_pool(x, F.pad(y.view(3, 4).abs() * 3 + torch.tensor([0, 0, 5, 5]), (1, 0)), (3, 7)),
	"affine_grid": lambda x, y: F.grid_sample(x, F.affine_grid(y, x.shape, False), align_corners=False),
	"einsum": lambda x, y: (torch.einsum("...ij,...kj", x, x), torch.einsum("abi,abj,ack", y, y, y)),
	"median": lambda x, y: (x.median(), x.median(3)[0]),
	"argsort": lambda x, y: (x.view(-1, 1) * y.view(12)).flatten().argsort()[::512],
	"paddings": lambda x, y: padded(x),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENGINES)
def test_engines(name, engine_path):
	example = torch.randn(2, 2, 9, 10), torch.randn(2, 2, 3)
	model = Pair(lambda m, x, y: ENGINES[name](x, y))
	assert export_engine(model, example, engine_path, build=QUIET).status == "verified"
