"""An export is right over its whole range, or is refused with the axis named."""

import math
import numbers

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, Net, Pair, assert_matches, convnet, line_of, nodes, refused
from torch import nn

from torch2trtkit import Axis, export_onnx, load_onnx


def test_axes_from_samples_and_shapes_beyond_them(exported):
	model = convnet()
	loaded = exported(model, torch.randn(1, 3, 12, 12), samples=[torch.randn(3, 3, 20, 20)])
	assert_matches(loaded, model, torch.randn(2, 3, 13, 19))
	with refused(r"axis 2 of x is 21.*\n.*x \[1..3, 3, 12..20, 12..20\]\n.*\[1, 3, 21, 12\]"):
		loaded(torch.randn(1, 3, 21, 12))


def test_each_profile_is_verified(onnx_path):
	profiles = [{"x": {0: (1, 2, 4)}}, {"x": {0: (16, 24, 32)}}]
	export = export_onnx(Net(lambda m, x: x.sin()), torch.randn(2, 3), onnx_path, dynamic_axes=profiles)
	assert {"max of profile 0 (x [4, 3])", "min of profile 1 (x [16, 3])"} <= {c.case for c in export.report.checks}
	with refused("outside its range"):
		load_onnx(onnx_path)(torch.randn(8, 3))


def test_like_axes_are_tied_only_where_the_model_needs_it(exported):
	model = Pair(lambda m, x, y: x @ y.transpose(1, 2))
	axes = {0: (1, 4, 8), 1: (1, 4, 8)}
	loaded = exported(model, tuple(torch.randn(2, 4, 4, 3)), dynamic_axes={"x": axes, "y": axes})
	assert_matches(loaded, model, torch.randn(2, 7, 3), torch.randn(2, 3, 3))
	with refused("axis 0 of x, y must be of one size"):
		loaded(torch.randn(2, 4, 3), torch.randn(3, 4, 3))


def test_axes_that_must_be_equal_but_have_different_ranges(refusal):
	axes = {"x": {0: (2, 4, 8)}, "y": {0: (2, 4, 6)}}
	message = refusal(Pair(lambda m, x, y: x + y), tuple(torch.randn(2, 4, 3)), dynamic_axes=axes, target="10")
	assert "axis 0 of x and axis 0 of y" in message and "one name" in message


@pytest.mark.parametrize(
	("forward", "shape", "words"),
	[
		(lambda m, x: torch.stack([x[n] * n for n in range(x.shape[0])]), (4, 3), " should be dynamic"),
		(lambda m, x: x.reshape(2, 2, 3).sum(0), (4, 3), " should be dynamic"),
		(lambda m, x: m.fc(x.view(1, -1)), (1, 2, 3), ""),
	],
)
def test_a_baked_size_names_the_axis_and_the_line(forward, shape, words, refusal):
	message = refusal(Net(forward, fc=nn.Linear(6, 2)), torch.randn(shape), dynamic_axes=BATCH, target="10")
	assert f"axis 0 of x{words}" in message and line_of(forward, "lambda") in message


def at_size_one(m, x):
	if x.shape[1] == 1 and x.shape[0] < 3 and x.shape[2] > 5:
		return -x
	return x * 2


@pytest.mark.parametrize(
	("forward", "example", "shapes", "axes"),
	[
		(lambda m, x: -x if x.shape[0] == 7 else x * 2, (4, 3), [(6, 3)], {0: (1, 4, 6)}),
		(at_size_one, (2, 4, 4), [(2, 1, 5), (2, 1, 6), (2, 2, 6)], {0: (2, 2, 2), 1: (1, 4, 8), 2: (2, 4, 8)}),
		(lambda m, x: x.reshape(len(x), -1) / int(x.shape[0]), (2, 3, 2), [(7, 3, 2)], BATCH["x"]),
		(lambda m, x: x[:, : x.shape[1] // 2 * 2].reshape(3, -1, 2).sum(2), (3, 8), [(3, 11)], {1: (4, 8, 16)}),
		(
			lambda m, x: F.max_pool2d(F.max_pool2d(x, 3, 2, 1), 1, 2).flatten(2),
			(1, 2, 16, 16),
			[(1, 2, n, n + 1) for n in range(5, 10)],
			{2: (5, 16, 40), 3: (5, 16, 40)},
		),
	],
	ids=["branch beyond the range", "branch at one", "len and int", "crop of nothing", "strided pooling"],
)
def test_a_size_stays_dynamic(forward, example, shapes, axes, assert_converts):
	assert_converts(Net(forward), torch.randn(example), shapes, dynamic_axes={"x": axes})


def test_squeeze_at_batch_one_is_caught(refusal):
	model = Net(lambda m, x: x.sin().squeeze())
	refusal(model, torch.randn(4, 3), match=r"(?s)squeeze\(\).*false at 1.*rank", dynamic_axes=BATCH)


@pytest.mark.parametrize("target", ["7.0", "10"])
def test_a_size_through_floats_is_rounded_as_python_does(target, assert_converts):
	model = Net(lambda m, x: x[: int(x.shape[0] * 0.7)] * 2)
	assert int(90 * 0.7) == 62  # and 63 in float32
	assert_converts(model, torch.randn(20), range(10, 201), dynamic_axes={"x": {0: (10, 20, 200)}}, target=target)


def test_a_stride_must_be_stated_and_is_then_enforced(assert_converts, refusal):
	model = Net(lambda m, x: x + F.interpolate(F.avg_pool2d(x, 4), scale_factor=4))
	x = torch.randn(1, 2, 16, 8)
	assert "multiple_of" in refusal(model, x, dynamic_axes={"x": {2: (8, 16, 32)}}, target="10")
	loaded = assert_converts(model, x, [(1, 2, 28, 8)], dynamic_axes={"x": {2: Axis(8, 16, 32, multiple_of=4)}})
	with refused("not a multiple of 4"):
		loaded(torch.randn(1, 2, 18, 8))


def test_a_range_that_the_model_cannot_run(refusal):
	message = refusal(convnet(), torch.randn(1, 3, 12, 12), dynamic_axes={"x": {2: (2, 12, 16)}}, target="10")
	assert "axis 2 of x" in message


@pytest.mark.parametrize(
	("resize", "stays"),
	[
		(lambda m, x: F.interpolate(x, scale_factor=0.6), False),
		(lambda m, x: F.interpolate(x, size=(82, 4)), False),
		(lambda m, x: F.interpolate(x, size=(x.shape[2] * 7 // 5 + 6, 4)), False),
		(lambda m, x: F.interpolate(x, scale_factor=3), True),
		(lambda m, x: F.interpolate(x[:, :, ::2], size=x.shape[2:]), True),
	],
)
def test_nearest_resizing_takes_pytorchs_pixel_at_every_size(resize, stays, onnx_path, exported):
	loaded = exported(Net(resize), torch.randn(1, 1, 16, 4), dynamic_axes={"x": {2: (4, 16, 200)}})
	assert bool(nodes(onnx_path, "Resize")) == stays
	for size in range(4, 201):
		assert_matches(loaded, Net(resize), torch.randn(1, 1, size, 4), tolerance=0)


# The stand-ins for `int`, NumPy and the like, under which a model's file is traced a second time.


def uses_them_on_numbers_too(m, x):
	rows = sum(divmod(x.shape[0], 3))
	assert isinstance(x, torch.Tensor) and isinstance(x.shape[0], int) and not isinstance(rows, float)
	table = torch.Tensor(np.arange(3, dtype=int).astype(float).tolist())
	return x[:rows] * table * int("11", 2) * len([1, 2]) * float(np.prod([2, 3])) + math.pi + max(1, 2.5)


def loops(m, x):
	rows = sum(divmod(x.shape[0], 3))
	return torch.stack([x[row] * 2 for row in range(rows)])


def test_the_stand_ins_act_as_the_originals_on_plain_values(assert_converts):
	assert_converts(Net(uses_them_on_numbers_too), torch.randn(4, 3), [(n, 3) for n in range(1, 9)], dynamic_axes=BATCH)


def test_the_refusal_is_about_what_they_cannot_follow_and_the_file_is_left_as_it_was(refusal):
	before = dict(globals())
	message = refusal(Net(loops), torch.randn(4, 3), match="should be dynamic", dynamic_axes=BATCH)
	assert line_of(loops, "in range") in message.replace("<listcomp>", "")
	assert globals().keys() == before.keys() and all(globals()[name] is value for name, value in before.items())


def test_the_least_of_two_ratios_is_not_baked_in(onnx_path, assert_converts):
	"""Both give the same result at the smallest size that takes the other."""
	model = Net(lambda m, x: x * min(x.shape[0] / 2, 3.0))
	assert_converts(model, torch.randn(4, 3), [(size, 3) for size in range(2, 9)], dynamic_axes={"x": {0: (2, 4, 8)}})
	assert nodes(onnx_path, "Min") or nodes(onnx_path, "If")


WIDTH = {"x": {1: (2, 4, 40)}}


@pytest.mark.parametrize("kind", [int, (float, int), numbers.Integral])
def test_a_branch_behind_isinstance(kind, assert_converts):
	model = Net(lambda m, x: x * 2 if isinstance(x.shape[1], kind) and x.shape[1] == 11 else x * 3)
	assert_converts(model, torch.rand(1, 4), [(1, 10), (1, 11)], dynamic_axes=WIDTH, target="10")


def test_a_branch_behind_type_is_refused(refusal):
	def forward(m, x):
		width = x.shape[1]
		return x * 2 if type(width) is int and width == 11 else x * 3

	why = f"(?s)exact type.*{line_of(forward, 'type(width)')}"
	refusal(Net(forward), torch.rand(1, 4), match=why, dynamic_axes=WIDTH, target="10")


def test_a_share_of_a_count_that_cannot_be_written_in_integers_is_refused(refusal):
	def forward(m, x):
		return x[: int(x[x > 0].shape[0] * 0.7)].sum()

	refusal(Net(forward), torch.randn(200_000), match=f"(?s){line_of(forward, '0.7')}.*integer arithmetic", target="10")
