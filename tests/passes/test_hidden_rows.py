"""Where attention zeroes the rows that see nothing."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Pair, assert_matches, nodes
from torch import nn

from torch2trtkit import export_onnx, load_onnx


def block(mask_of, rows=lambda x: x.shape[1]):
    def forward(m, x, y):
        heads = x.unflatten(2, (2, 4)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), mask_of(y))
        return m.out(mixed.transpose(1, 2).reshape(-1, rows(x), 8))

    return Pair(forward, out=nn.Linear(8, 8))


def inputs(batch, length, hidden=0):
    mask = torch.ones(batch, 2, length, length, dtype=torch.bool).tril() & (torch.arange(length) >= hidden)
    return torch.randn(batch, length, 8), mask


@pytest.mark.parametrize(
    ("model", "samples", "after"),
    [
        (block(lambda y: y[:, :1]), [inputs(5, 7)], "Transpose"),
        (block(lambda y: y), [], "Mul"),
        (block(lambda y: y[:, :1], rows=lambda x: 3), [], "Mul"),
        (block(lambda y: torch.ones(4, 4, dtype=torch.bool).tril()), [], "Transpose"),
        (block(lambda y: torch.ones(4, 4, dtype=torch.bool).tril(-1)), [], "Mul"),
    ],
    ids=["shared by the heads", "for each head", "other rows", "constant", "constant with a hidden row"],
)
def test_hidden_rows_stay_zero(model, samples, after, onnx_path):
    export_onnx(model, inputs(3, 4), onnx_path, samples=samples)
    assert_matches(load_onnx(onnx_path), model, *inputs(3, 4, hidden=2))
    assert nodes(onnx_path, "Softmax")[0].successors()[0].successors()[0].op_type == after
