"""scaled_dot_product_attention, checked on masks that the export has not seen."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, assert_matches, nodes, types


def masked(m, x, y):
	return F.scaled_dot_product_attention(x, x.sin(), x.cos(), y)


def inputs(length, additive, hidden=0):
	"""Causal, and padded on the left: the first `hidden` rows see nothing."""
	mask = torch.ones(2, 1, length, length, dtype=torch.bool).tril() & (torch.arange(length) >= hidden)
	return torch.randn(2, 3, length, 8), torch.where(mask, torch.randn(mask.shape), -math.inf) if additive else mask


@pytest.mark.parametrize(("precision", "target", "tolerance"), [("fp32", "8.5", 1e-4), ("fp16", "10", 1e-2)])
@pytest.mark.parametrize("additive", [False, True])
def test_a_row_that_sees_nothing_gives_zeros(additive, precision, target, tolerance, onnx_path, exported):
	model = Pair(masked)
	loaded = exported(model, inputs(4, additive), samples=[inputs(7, additive)], precision=precision, target=target)
	args = inputs(6, additive, hidden=2)
	assert_matches(loaded, model, *args, tolerance=tolerance)
	assert not loaded(*args)[:, :, :2].any()
	assert [user.op_type for user in nodes(onnx_path, "Softmax")[0].successors()] in (["MatMul"], ["Cast"])


def scaled_by(gain, causal):
	return Pair(lambda m, x, y: F.scaled_dot_product_attention(gain * x, x, x, None if causal else y, is_causal=causal))


@pytest.mark.parametrize(("causal", "length"), [(False, 7), (True, 7), (True, 4)])
def test_a_mask_leaves_the_softmax_in_half(causal, length, onnx_path, assert_converts):
	options = {"samples": [inputs(length, False)], "precision": "fp16", "target": "10"}
	assert_converts(scaled_by(1, causal), inputs(4, False), [inputs(4, False, hidden=2)], within=1e-2, **options)
	assert types(onnx_path, "Softmax") == ["FLOAT16"]


def test_large_scores_keep_the_large_mask(onnx_path, assert_converts):
	"""Each row hides its own score, which is by far the largest."""
	args = torch.randn(2, 3, 4, 8), ~torch.eye(4, dtype=torch.bool)
	assert_converts(scaled_by(2000, False), args, [args], within=1e-2, precision="fp16", target="10")
	assert types(onnx_path, "Softmax") == ["FLOAT"]


FORMS = {
	"causal, with more keys": lambda x: F.scaled_dot_product_attention(x[:, :, 1:], x, x, is_causal=True),
	"grouped": lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 4:], enable_gqa=True, scale=0.2),
	"three axes": lambda x: F.scaled_dot_product_attention(x[0], x[1], x[1, ..., :3]),
	"dynamic width": lambda x: F.scaled_dot_product_attention(*[x.mT] * 3),
}


def test_other_forms(assert_converts):
	model = Net(lambda m, x: {name: form(x) for name, form in FORMS.items()})
	assert_converts(model, torch.randn(2, 6, 4, 8), [(2, 6, 7, 8)], dynamic_axes={"x": {2: (3, 4, 9)}}, target="8.5")


@pytest.mark.parametrize("additive", [False, True])
def test_it_builds(additive, built):
	built(Pair(masked), inputs(4, additive), samples=[inputs(7, additive, hidden=2)], precision="fp16")


@pytest.mark.parametrize(("diagonal", "after"), [(0, "Transpose"), (-1, "Mul")])
def test_rows_are_zeroed_only_if_one_is_hidden(diagonal, after, onnx_path, assert_converts):
	mask = torch.ones(4, 4, dtype=torch.bool).tril(diagonal)
	model = Net(lambda m, x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), mask).transpose(1, 2))
	assert_converts(model, torch.randn(3, 2, 4, 8), [(3, 2, 4, 8)])
	assert nodes(onnx_path, "Softmax")[0].successors()[0].successors()[0].op_type == after
