"""The modules that resize, and the arithmetic on sizes that they use."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, assert_matches, load_best, nodes, slow
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from torch2trtkit.modules import Preprocess, Upsample, divide_size, pad_to_multiple, round_to_multiple, scale_size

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


def test_a_computed_size_builds(built):
	model = Net(
		lambda m, x: F.interpolate(pad_to_multiple(x, 8), scale_size(x.shape[2:], 0.7, "ceil"), mode="bilinear")
	)
	axes = {"x": {2: (4, 50, 120), 3: (4, 5, 9)}}
	built(model, torch.randn(1, 1, 50, 5), dynamic_axes=axes)


IMAGES = {"x": {0: (1, 2, 3), 2: (1, 6, 17), 3: (1, 5, 14)}}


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
	assert_converts(model, torch.randn(1, 2, 6, 5), [(3, 2, 17, 1)], within=0, dynamic_axes=IMAGES, target=target)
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


def test_upsample_builds(built):
	model = Net(lambda m, x: m.smooth(m.up(x)), up=Upsample(scale_factor=2), smooth=nn.UpsamplingBilinear2d(None, 2))
	built(model, torch.randn(1, 2, 6, 5), dynamic_axes=IMAGES)


FITS = ["letterbox", "stretch", "crop"]


def frames(height, width, count=1):
	return torch.randint(256, (count, height, width, 3), dtype=torch.uint8)


def by_hand(x, fit):
	"""Resizes to 64 x 96 with torch's bilinear interpolation, which is OpenCV's without its rounding."""
	ratio = (max if fit == "crop" else min)(64 / x.shape[1], 96 / x.shape[2])
	height, width = (64, 96) if fit == "stretch" else (max(round(side * ratio), 1) for side in x.shape[1:3])
	resized = F.interpolate(x.permute(0, 3, 1, 2).double(), (height, width), mode="bilinear")
	top = int((64 - height) / 2)
	left = int((96 - width) / 2)
	return F.pad(resized, (left, 96 - width - left, top, 64 - height - top), value=114).float() / 255


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("size", [(1080, 1920), (300, 200), (37, 101), (64, 96), (1, 7), (5, 192), (7, 192)], ids=str)
def test_it_is_a_bilinear_resize(fit, size):
	x = frames(*size)
	torch.testing.assert_close(Preprocess((64, 96), fit=fit)(x), by_hand(x, fit))


def test_channels_are_swapped_before_they_are_normalized():
	blue = torch.tensor([255, 0, 0], dtype=torch.uint8).expand(1, 2, 4, 3)
	result = Preprocess(4, bgr=True, mean=(0, 0.5, 0.5), std=(1, 0.5, 0.25), fill=255)(blue)
	assert result[0, :, 1, 0].tolist() == [0, -1, 2] and result[0, :, 0, 0].tolist() == [1, 1, 2]


@pytest.mark.parametrize(
	("fit", "wanted"),
	[("letterbox", [40, 20, 200, 200]), ("stretch", [40, 60, 200, 200]), ("crop", [120, 60, 200, 200])],
)
def test_boxes_go_back_to_the_frame_and_are_clipped(fit, wanted):
	boxes = Preprocess(100, fit=fit).to_frame(torch.tensor([[[10.0, 30, 50, 120]]]), frames(200, 400))
	assert boxes[0, 0].tolist() == wanted


@pytest.mark.parametrize(
	"settings", [{"size": 0}, {"size": (1, 2, 3)}, {"fit": "pad"}, {"mean": (1, 2)}, {"std": 0}, {"fill": 256}], ids=str
)
def test_a_bad_setting_is_named(settings):
	with pytest.raises(ValueError, match=f"{next(iter(settings))} is "):
		Preprocess(**{"size": 8} | settings)


@pytest.mark.parametrize("x", [frames(4, 4).float(), frames(4, 4)[0], frames(4, 4).permute(0, 3, 1, 2)])
def test_other_tensors_are_refused(x):
	with pytest.raises(ValueError, match=r"uint8 \[B, H, W, 3\]"):
		Preprocess(8)(x)


@pytest.mark.parametrize("fit", [FITS[0], *(slow(fit) for fit in FITS[1:])])
def test_one_engine_takes_tall_and_wide_frames(fit, built):
	model = Pair(lambda m, x, y: (m.fit(x), m.fit.to_frame(y, x)), fit=Preprocess((64, 96), fit=fit, bgr=True, std=0.5))
	boxes = torch.rand(1, 5, 4) * 96
	axes = {"x": {1: (8, 120, 360), 2: (8, 160, 640)}}
	loaded = load_best(built(model, (frames(120, 160), boxes), dynamic_axes=axes))
	for size in ((333, 41), (9, 640), (64, 96)):
		assert_matches(loaded, model, frames(*size), boxes, tolerance=1e-3)


def test_int32_frames_serve_a_tensorrt_with_no_uint8(exported):
	model = Preprocess(8).eval()
	axes = {"frames": {1: (1, 9, 20), 2: (1, 9, 20)}}
	loaded = exported(model, frames(9, 12).int(), dynamic_axes=axes, target="jetpack-4.6")
	x = frames(17, 5)
	torch.testing.assert_close(loaded(x.int()), model(x))
