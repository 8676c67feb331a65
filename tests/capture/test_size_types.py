"""Sizes that a model tests for their type, and counts that it scales by a float."""

import numbers

import pytest
import torch
from helpers import Net, assert_matches, line_of

from torch2trtkit import ExportError, export_onnx, load_onnx

WIDTH = {"x": {1: (2, 4, 40)}}


@pytest.mark.parametrize("kind", [int, (float, int), numbers.Integral])
def test_a_branch_behind_isinstance(kind, onnx_path):
    model = Net(lambda m, x: x * 2 if isinstance(x.shape[1], kind) and x.shape[1] == 11 else x * 3)
    export_onnx(model, torch.rand(1, 4), onnx_path, dynamic_axes=WIDTH, target="10")
    for width in (10, 11):
        assert_matches(load_onnx(onnx_path), model, torch.rand(1, width))


def test_a_branch_behind_type_is_refused(onnx_path):
    def forward(m, x):
        width = x.shape[1]
        return x * 2 if type(width) is int and width == 11 else x * 3

    with pytest.raises(ExportError, match=f"(?s)exact type.*{line_of(forward, 'type(width)')}"):
        export_onnx(Net(forward), torch.rand(1, 4), onnx_path, dynamic_axes=WIDTH, target="10")


def test_a_share_of_a_count_that_cannot_be_written_in_integers_is_refused(onnx_path):
    def forward(m, x):
        return x[: int(x[x > 0].shape[0] * 0.7)].sum()

    with pytest.raises(ExportError, match=f"(?s){line_of(forward, '0.7')}.*integer arithmetic"):
        export_onnx(Net(forward), torch.randn(200_000), onnx_path, target="10")
