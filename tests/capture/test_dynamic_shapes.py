"""An export is right over its whole range, or is refused with the axis named."""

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


def loops(m, x):
	return torch.stack([x[index] * index for index in range(x.shape[0])])


def branches(m, x):
	if x.shape[0] == 7:  # none of the sizes that verification would run
		return -x
	return x * 2


def reshapes(m, x):
	return x.reshape(2, 2, 3).sum(0)


@pytest.mark.parametrize(("forward", "text"), [(loops, "range("), (reshapes, "reshape(")])
def test_a_baked_size_names_the_axis_and_the_line(forward, text, refusal):
	message = refusal(Net(forward), torch.randn(4, 3), dynamic_axes=BATCH, target="10")
	assert "axis 0 of x should be dynamic" in message and line_of(forward, text) in message


def test_a_branch_that_holds_over_the_range_is_fine(assert_converts):
	assert_converts(Net(branches), torch.randn(4, 3), [(6, 3)], dynamic_axes={"x": {0: (1, 4, 6)}})


def test_a_branch_on_size_one_is_traced_too(assert_converts):
	def forward(m, x):
		if x.shape[1] == 1 and x.shape[0] < 3 and x.shape[2] > 5:
			return -x
		return x * 2

	axes = {"x": {0: (2, 2, 2), 1: (1, 4, 8), 2: (2, 4, 8)}}
	assert_converts(Net(forward), torch.randn(2, 4, 4), ((2, 1, 5), (2, 1, 6), (2, 2, 6)), dynamic_axes=axes)


def test_a_model_written_for_batch_one(refusal):
	def forward(m, x):
		return m.fc(x.view(1, -1))

	message = refusal(Net(forward, fc=nn.Linear(6, 2)), torch.randn(1, 2, 3), dynamic_axes=BATCH, target="10")
	assert "axis 0 of x" in message and line_of(forward, "view(1") in message


def test_squeeze_at_batch_one_is_caught(refusal):
	model = Net(lambda m, x: x.sin().squeeze())
	refusal(model, torch.randn(4, 3), match=r"(?s)squeeze\(\).*false at 1.*rank", dynamic_axes=BATCH)


def test_len_and_int_stay_dynamic(assert_converts):
	model = Net(lambda m, x: x.reshape(len(x), -1) / int(x.shape[0]))
	assert_converts(model, torch.randn(2, 3, 2), [(7, 3, 2)], dynamic_axes=BATCH)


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


def test_a_crop_that_the_example_does_not_need(assert_converts):
	model = Net(lambda m, x: x[:, : x.shape[1] // 2 * 2].reshape(3, -1, 2).sum(2))
	assert_converts(model, torch.randn(3, 8), [(3, 11)], dynamic_axes={"x": {1: (4, 8, 16)}})


def test_a_range_that_the_model_cannot_run(refusal):
	message = refusal(convnet(), torch.randn(1, 3, 12, 12), dynamic_axes={"x": {2: (2, 12, 16)}}, target="10")
	assert "axis 2 of x" in message


def test_a_strided_pooling_takes_odd_and_even_sizes(assert_converts):
	model = Net(lambda m, x: F.max_pool2d(F.max_pool2d(x, 3, 2, 1), 1, 2).flatten(2))
	axes = {"x": {2: (5, 16, 40), 3: (5, 16, 40)}}
	assert_converts(model, torch.randn(1, 2, 16, 16), [(1, 2, n, n + 1) for n in range(5, 10)], dynamic_axes=axes)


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
