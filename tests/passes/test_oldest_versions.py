"""Lines that torch 2.11, ONNX Runtime 1.23 or TensorRT 8.5 refused or got wrong."""

import pytest
import torch
import torch.nn.functional as F
from helpers import QUIET, Net, Pair, nodes
from torchvision.ops import roi_pool

from torch2trtkit import export_engine
from torch2trtkit.operators.rewrites.basics import exact_ratio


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
