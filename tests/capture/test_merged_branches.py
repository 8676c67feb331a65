"""Branches that need no If, and axes that follow from others."""

import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, Net, Pair, assert_matches, nodes, refused
from torch import nn

from torch2trtkit import load_onnx


def evened(m, x):
	y = m.conv(x)
	y = y[:, :, :-1] if y.shape[2] % 2 else y
	if y.shape[3] % 2:
		y = F.pad(y, (0, 1), value=0.5)
	y = m.conv(F.avg_pool2d(y, 2)).diff(dim=3)
	return y.flip(2, 3) + y


def test_sides_that_differ_in_a_crop_or_a_padding_become_one(built):
	model = Net(evened, conv=nn.Conv2d(2, 2, 3, padding=1))
	axes = {"x": {2: (8, 10, 16), 3: (8, 10, 16)}}
	path = built(model, torch.randn(1, 2, 10, 10), dynamic_axes=axes).onnx_path
	assert not nodes(path, "If") and len(nodes(path, "Conv")) == 2
	for sides in ((8, 9), (11, 12), (13, 15)):
		assert_matches(load_onnx(path), model, torch.randn(1, 2, *sides))


def experts(m, x):
	y = x.clone()
	high = x[:, 0] > 1
	if high.any():
		rows = x[high]
		y[high] = m.expert(rows)
	for bound in (-1, 0):
		low = x[:, 0] < bound
		if not low.any():
			continue
		y[low, 1:] += 1
	return y


def test_work_that_an_empty_mask_skips_is_always_done(exported):
	model = Net(experts, expert=nn.Linear(3, 3))
	loaded = exported(model, torch.randn(8, 3) * 2, dynamic_axes=BATCH)
	for x in (torch.full((2, 3), 0.5), torch.randn(7, 3) * 3):
		assert_matches(loaded, model, x)


def leaks(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any():
		y = y + 1
	return y


def writes_by_call(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any():
		_ = y.index_put_((torch.tensor([0]),), y[1] * 2)
	return y


def two_tests(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any(): y[high] = 1 if (x < 99).all() else 2  # fmt: skip  # noqa: E701
	return y


def counting(m, x):
	m.calls[0] += 1
	return x


@pytest.mark.parametrize("forward", [leaks, writes_by_call, two_tests, experts])
def test_a_block_with_any_other_effect_is_refused(forward, refusal):
	model = Net(forward, expert=Net(counting, calls=torch.zeros(1)))
	assert "high.any()" in refusal(model, torch.randn(8, 3) * 2, "branch")


@pytest.mark.parametrize(("factor", "offset"), [(3, 0), (1, 2)])
def test_an_axis_follows_another_where_the_model_needs_that(factor, offset, exported):
	model = Pair(lambda m, x, y: x + y[offset::factor])
	short, usual, long, other = ((torch.rand(n), torch.rand(factor * n + offset)) for n in (2, 5, 9, 7))
	assert_matches(loaded := exported(model, usual, samples=[short, long]), model, *other)
	with refused("must be"):
		loaded(other[0], usual[1])
