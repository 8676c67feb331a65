"""Branches on sizes whose sides differ all run, each at sizes that it is valid for."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, assert_matches

from torch2trtkit import load_onnx


def test_sides_of_other_sizes_that_are_valid_only_when_taken_are_built(engine_path, built):
	def forward(m, x):
		if x.shape[0] == 1:
			return x.view(1, 2, -1, 1) * 2
		return F.max_pool2d(x, 9) if x.shape[2] > 8 else x.mT

	axes = {"x": {0: (1, 2, 3), 2: (4, 10, 20)}}
	built(Net(forward), torch.randn(2, 2, 10, 9), dynamic_axes=axes)
	for batch, height in itertools.product((1, 3), (4, 8, 9, 19)):
		assert_matches(load_onnx(engine_path), Net(forward), torch.randn(batch, 2, height, 9))


@pytest.mark.parametrize("target", ["rtx", "8.5"])
def test_integers_do_no_harm_on_the_side_that_is_not_taken(target, exported):
	def forward(m, x, y):
		rows = x[y] + (60 // y)[:, None]
		return (rows, y > 1) if x.shape[0] > 5 else (-rows.flip(0), y[:1] < 1)

	axes = {"x": {0: (2, 6, 8)}, "y": {0: (1, 3, 4)}}
	loaded = exported(Pair(forward), (torch.randn(6, 2), torch.tensor([1, 1, 1])), dynamic_axes=axes, target=target)
	for rows in (3, 8):
		assert_matches(loaded, Pair(forward), torch.randn(rows, 2), torch.tensor([rows - 1, 1]))


def test_an_input_and_a_result_may_be_empty(assert_converts):
	model = Net(lambda m, x: x.amax(0, keepdim=True) if x.shape[0] > 2 else x * 2)
	assert_converts(model, torch.randn(4, 3), [(rows, 3) for rows in range(5)], dynamic_axes={"x": {0: (0, 4, 6)}})
