import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, nodes
from hypothesis import given, settings
from hypothesis import strategies as st

from torch2trtkit.modules import divide_size, pad_to_multiple, round_to_multiple, scale_size

EXACT = {"floor": math.floor, "ceil": math.ceil, "round": round}
sizes = st.integers(-100, 100) | st.integers(-(10**12), 10**12)
roundings = st.sampled_from(sorted(EXACT))


@settings(max_examples=300)
@given(sizes, st.fractions(-50, 50, max_denominator=1000), roundings)
def test_scale_size_is_exact(size, factor, rounding):
	expected = EXACT[rounding](size * factor)
	assert scale_size(size, factor, rounding) == scale_size(size, float(factor), rounding) == expected
	assert scale_size(torch.Size([size, 0]), factor, rounding) == (expected, 0)


@settings(max_examples=300)
@given(sizes, st.integers(1, 64), roundings)
def test_division_and_multiples_are_exact(size, divisor, rounding):
	expected = EXACT[rounding](Fraction(size, divisor))
	assert divide_size(size, divisor, rounding) == divide_size(torch.tensor(size), divisor, rounding) == expected
	assert round_to_multiple(size, divisor, rounding) == expected * divisor


def test_padding_and_its_gradient():
	x = torch.randn(1, 2, 5, 8, requires_grad=True)
	padded = pad_to_multiple(x, 4, value=7)
	assert torch.equal(padded, F.pad(x, (0, 0, 0, 3), value=7)) and pad_to_multiple(x, [3]).shape == (1, 2, 5, 9)
	assert torch.equal(torch.autograd.grad(padded.sum(), x)[0], torch.ones_like(x))


@pytest.mark.parametrize(
	("call", "message"),
	[
		(lambda: scale_size(2.5, 2), "`size` is 2.5"),
		(lambda: scale_size(10, math.pi), "no simple fraction"),
		(lambda: scale_size(10, math.nan), "finite"),
		(lambda: divide_size(10, 0), "`divisor` is 0"),
		(lambda: divide_size(10, 3, "up"), "`rounding` is 'up'"),
	],
)
def test_bad_arguments(call, message):
	with pytest.raises((TypeError, ValueError), match=message):
		call()


def arithmetic(m, x):
	h, w = x.shape[2:]
	scaled = [scale_size(h - 40, factor, rounding) for factor in (0.7, -1 / 3, 0.5) for rounding in EXACT]
	return pad_to_multiple(x, 8), *scaled, divide_size(20 - h, w), round_to_multiple(h, 32), -h // 4, (9 - h) % 7


AXES = {"x": {0: (1, 1, 2), 2: (1, 50, 120), 3: (1, 5, 9)}}


@pytest.mark.parametrize("target", ["7.0", "8.2", "10"])
def test_the_graph_is_exact_at_every_size_and_holds_no_float_size(target, onnx_path, assert_converts):
	shapes = [(1 + height % 2, 1, height, 1 + height % 9) for height in range(1, 121)]
	assert_converts(Net(arithmetic), torch.randn(1, 1, 50, 5), shapes, within=0, dynamic_axes=AXES, target=target)
	assert not any(node.outputs[0].dtype.is_floating_point() for node in nodes(onnx_path, "Cast"))
	assert not any(value.dtype.name == "DOUBLE" for node in nodes(onnx_path) for value in node.outputs)


def test_it_builds(built):
	model = Net(
		lambda m, x: F.interpolate(pad_to_multiple(x, 8), scale_size(x.shape[2:], 0.7, "ceil"), mode="bilinear")
	)
	axes = {"x": {2: (4, 50, 120), 3: (4, 5, 9)}}
	built(model, torch.randn(1, 1, 50, 5), dynamic_axes=axes)
