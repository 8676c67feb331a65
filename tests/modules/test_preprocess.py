import pytest
import torch
import torch.nn.functional as F
from helpers import Pair, assert_matches, load_best, slow

from torch2trtkit.modules import Preprocess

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
