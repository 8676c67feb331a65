import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, assert_matches, nodes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from torch2trtkit.modules import Upsample

AXES = {"x": {0: (1, 2, 3), 2: (1, 6, 17), 3: (1, 5, 14)}}


@st.composite
def cases(draw):
	spatial = draw(st.integers(1, 3))
	linear = ["linear", "bilinear", "trilinear"][spatial - 1]
	mode = draw(st.sampled_from(["nearest", "nearest", "nearest-exact", "area", linear, *["bicubic"] * (spatial == 2)]))
	options = {"mode": mode, "align_corners": draw(st.booleans()) if mode in (linear, "bicubic") else None}
	name, values = draw(st.sampled_from([("size", range(1, 13)), ("scale_factor", [1, 2, 3, 2.0, 1.5, 2.7, 7])]))
	options[name] = draw(st.sampled_from(values) | st.tuples(*[st.sampled_from(values)] * spatial))
	if name == "scale_factor":
		options["recompute_scale_factor"] = draw(st.sampled_from([None, False, True]))
	return options, draw(st.tuples(*[st.integers(1, 4)] * (2 + spatial)))


@settings(max_examples=300)
@given(cases())
def test_values_and_gradients_are_nn_upsamples(case):
	options, shape = case
	x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
	ours = Upsample(**options)(x)
	theirs = nn.Upsample(**options)(x)
	assert torch.equal(ours, theirs) and ours.data_ptr() != x.data_ptr()
	weights = torch.randn_like(theirs)
	torch.testing.assert_close(torch.autograd.grad(ours, x, weights), torch.autograd.grad(theirs, x, weights))


def test_every_whole_factor_and_layout():
	x = torch.randn(2, 3, 5, 70).contiguous(memory_format=torch.channels_last)[:, 1:, :, ::2]
	for factor in range(1, 64):
		assert torch.equal(Upsample(scale_factor=(1, factor))(x), F.interpolate(x, scale_factor=(1, factor)))


@pytest.mark.parametrize("target_size", [(1, 8, 6, 10), torch.Size([6, 10]), (7, 11)])
@pytest.mark.parametrize("inference", [False, True])
def test_the_call_of_yolov4_code_bases(target_size, inference):
	x = torch.randn(1, 2, 3, 5)
	assert torch.equal(Upsample()(x, target_size, inference), F.interpolate(x, tuple(target_size[-2:])))


def test_bad_calls():
	with pytest.raises(ValueError, match="`target_size` has 3 items"):
		Upsample()(torch.randn(1, 2, 3, 5), (2, 6, 10))
	with pytest.raises(ValueError, match="size or scale_factor"):
		Upsample()(torch.randn(1, 2, 3, 5))


@pytest.mark.parametrize(("target", "resizes"), [("7.0", 0), ("8.5", 1), ("rtx", 1)])
def test_export_uses_resize_where_the_target_has_a_good_one(target, resizes, onnx_path, assert_converts):
	model = Net(lambda m, x: m.up(x), up=Upsample(scale_factor=(2, 3)))
	assert_converts(model, torch.randn(1, 2, 6, 5), [(3, 2, 17, 1)], within=0, dynamic_axes=AXES, target=target)
	assert len(nodes(onnx_path, "Resize")) == resizes and len(nodes(onnx_path, "Expand")) == 1 - resizes


def test_torchs_own_exporter_writes_no_resize(onnx_path):
	shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)]
	torch.onnx.export(Upsample(scale_factor=2).eval(), (torch.randn(2, 2, 6, 5),), onnx_path, dynamic_shapes=shapes)
	assert nodes(onnx_path, "Expand") and not nodes(onnx_path, "Resize")


@pytest.mark.parametrize("target", ["7.0", "10"])
def test_a_target_size_that_is_dynamic(target, exported):
	model = Pair(lambda m, x, y: m.up(x, y.size(), True) + y, up=Upsample())
	axes = {"x": {2: (1, 3, 9), 3: (1, 4, 10)}, "y": {2: (1, 6, 30), 3: (1, 8, 31)}}
	loaded = exported(model, (torch.randn(1, 2, 3, 4), torch.randn(1, 2, 6, 8)), dynamic_axes=axes, target=target)
	for small in range(1, 10):
		for large in range(1, 31):
			x = torch.randn(1, 2, small, small + 1)
			y = torch.randn(1, 2, large, large + 1)
			assert_matches(loaded, model, x, y, tolerance=0)


def test_it_builds(built):
	model = Net(lambda m, x: m.smooth(m.up(x)), up=Upsample(scale_factor=2), smooth=nn.UpsamplingBilinear2d(None, 2))
	built(model, torch.randn(1, 2, 6, 5), dynamic_axes=AXES)
