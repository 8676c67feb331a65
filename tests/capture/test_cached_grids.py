import pytest
import torch
from helpers import assert_matches, nodes
from torch import nn

from torch2trtkit import export_onnx, load_onnx

GRIDS = {
    "type_as": lambda x: torch.arange(x.shape[1]).type_as(x),
    "new_ones": lambda x: x.new_ones(x.shape[1]).cumsum(0),
    "ones_like": lambda x: torch.ones_like(x).cumsum(1),
    "expand_as": lambda x: torch.arange(x.shape[1]).expand_as(x),
}


class Cached(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.make = make
        self.length = None

    def forward(self, x):
        if self.length != x.shape[1]:
            self.grid = self.make(x)
            self.length = x.shape[1]
        return x + self.grid


@pytest.mark.parametrize("name", GRIDS)
def test_a_filled_cache_that_takes_only_the_form_of_an_input_needs_no_branch(name, onnx_path):
    model = Cached(GRIDS[name])
    model(torch.rand(2, 5))
    export_onnx(model, torch.rand(2, 4), onnx_path, dynamic_axes={"x": {1: (2, 4, 8)}}, target="rtx")
    assert not nodes(onnx_path, "If")
    for length in (5, 7):
        assert_matches(load_onnx(onnx_path), model, torch.rand(2, length))
