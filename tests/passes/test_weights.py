"""Work that is folded into the weights of the layer beside it."""

import pytest
import torch
from helpers import BATCH, Net, nodes
from torch import nn
from torchvision.ops import FrozenBatchNorm2d


@pytest.fixture
def operators(assert_converts, onnx_path):
	def export(model):
		assert_converts(model, torch.randn(2, 4, 3, 6), [(5, 4, 3, 6)], dynamic_axes=BATCH, target="10")
		return [node.op_type for node in nodes(onnx_path)]

	return export


@pytest.mark.parametrize("settings", [{"bias": False}, {"groups": 2}])
def test_a_frozen_batch_norm_joins_its_convolution(settings, operators):
	model = Net(lambda m, x: m.norm(m.conv(x)), conv=nn.Conv2d(4, 6, 1, **settings), norm=FrozenBatchNorm2d(6))
	for buffer in model.buffers():
		buffer.uniform_(0.5, 2)
	assert operators(model) == ["Conv"]


@pytest.mark.parametrize(
	("forward", "shape"),
	[(lambda m, x: m.conv(x) * m.factor, (6,)), (lambda m, x: (y := m.conv(x)) * m.factor - y, (1, 6, 1, 1))],
	ids=["along the width", "the plain result is used too"],
)
def test_other_factors_stay(forward, shape, operators):
	model = Net(forward, conv=nn.Conv2d(4, 6, 1), factor=nn.Parameter(torch.randn(shape)))
	assert "Mul" in operators(model)


@pytest.mark.parametrize(("order", "stays"), [((0, 3, 1, 2), False), ((0, 2, 1, 3), False), ((1, 0, 2, 3), True)])
def test_a_transpose_joins_a_linear_layer(order, stays, operators):
	model = Net(lambda m, x: m.fc(x.permute(order).reshape(-1, 72)), fc=nn.Linear(72, 5))
	assert ("Transpose" in operators(model)) == stays
