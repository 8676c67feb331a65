"""Attention under a constant mask."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, nodes


@pytest.mark.parametrize(("diagonal", "after"), [(0, "Transpose"), (-1, "Mul")])
def test_rows_are_zeroed_only_if_one_is_hidden(diagonal, after, onnx_path, assert_converts):
	mask = torch.ones(4, 4, dtype=torch.bool).tril(diagonal)
	model = Net(lambda m, x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), mask).transpose(1, 2))
	assert_converts(model, torch.randn(3, 2, 4, 8), [(3, 2, 4, 8)])
	assert nodes(onnx_path, "Softmax")[0].successors()[0].successors()[0].op_type == after
