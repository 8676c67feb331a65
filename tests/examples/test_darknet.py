"""The YOLOv4-tiny example on Darknet's files."""

import struct

import numpy as np
import pytest
import torch

from examples.common.errors import InputError
from examples.yolov4tiny.cfg import read_config
from examples.yolov4tiny.model import Detector, YoloV4Tiny
from examples.yolov4tiny.weights import load_weights, save_weights

NEW = struct.pack("<iiiq", 0, 2, 5, 64)
OLD = struct.pack("<iiii", 0, 1, 0, 64)
HEAD = 24
BLOCKS = [((c, c, 3), (c // 2, c // 2, 3), (c // 2, c // 2, 3), (c, c, 1)) for c in (64, 128, 256)]
NECK = (512, 512, 3), (512, 256, 1), (256, 512, 3), (512, HEAD, 1), (256, 128, 1), (384, 256, 3), (256, HEAD, 1)
CONVOLUTIONS = [(3, 32, 3), (32, 64, 3), *(layer for block in BLOCKS for layer in block), *NECK]
"""Inputs, filters and size, for three classes."""


def config():
	anchors = "anchors = 10,14,  23,27,  37,58,  70,90,  135,169,  344,319\nclasses=3\nnum=6"
	after = {
		**dict.fromkeys((2, 6, 10), "[route]\nlayers=-1\ngroups=2\ngroup_id=1"),
		**dict.fromkeys((4, 8, 12), "[route]\nlayers = -1,-2"),
		**dict.fromkeys((5, 9, 13), "[route]\nlayers = -6,-1\n[maxpool]\nsize=2\nstride=2"),
		17: f"[yolo]\nmask = 3,4,5\n{anchors}\nscale_x_y = 1.2\n[route]\nlayers = -4",
		18: "[upsample]\nstride=2\n[route]\nlayers = -1, 23",
		20: f"[yolo]\nmask = 0,1,2\n{anchors}",
	}
	lines = ["[net]\n# Testing\nwidth=64\nheight=64\nchannels=3"]
	for number, (_, filters, size) in enumerate(CONVOLUTIONS):
		kind = "activation=linear" if filters == HEAD else "batch_normalize=1\nactivation=leaky"
		lines += [f"[convolutional]\nfilters={filters}\nsize={size}\nstride={1 + (number < 2)}\npad=1\n{kind}"]
		lines += [after.get(number, "")]
	return "\n".join(lines)


@pytest.fixture(scope="module")
def numbers():
	"""Biases, then any scales, means and variances, and then the kernel, for each convolution."""
	rng = np.random.RandomState(0)
	parts = []
	for inputs, filters, size in CONVOLUTIONS:
		parts += [rng.normal(0, 0.1, filters)]
		if filters != HEAD:
			parts += [rng.uniform(0.7, 1.1, filters), rng.normal(0, 0.1, filters), rng.uniform(0.8, 1.2, filters)]
		parts += [rng.normal(0, (2 / inputs / size**2) ** 0.5, filters * inputs * size**2)]
	return np.concatenate(parts).astype("<f4").tobytes()


@pytest.fixture
def path(tmp_path, numbers):
	(tmp_path / "pets.cfg").write_text(config())
	(tmp_path / "pets.names").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\nguinea pig\r\n\r\n")
	(tmp_path / "pets.weights").write_bytes(NEW + numbers)
	return tmp_path / "pets.weights"


IMAGE = (torch.arange(3 * 64 * 64) % 101 / 100).view(1, 3, 64, 64)
ROWS = [0, 7, 11, 12, 34, 59]
BY_OPENCV = [
	[17.2846, 17.4022, 52.8137, 79.8957, 0.2961, 0.3308, 0.2951],
	[20.3778, 42.7845, 184.9823, 298.6935, 0.2754, 0.2403, 0.2556],
	[54.8457, 43.9526, 338.8016, 272.3754, 0.0, 0.2219, 0.2013],
	[8.236, 7.2883, 6.1924, 11.5891, 0.2688, 0.242, 0.2857],
	[54.2324, 23.4674, 11.647, 23.8699, 0.2567, 0.252, 0.2365],
	[53.854, 57.98, 34.3876, 65.1796, 0.2312, 0.2535, 0.3117],
]
"""Those rows of what OpenCV 4's Darknet reader makes of the same files: centre and size in pixels, and scores."""


@pytest.mark.parametrize("header", [NEW, OLD], ids=["new", "old"])
def test_it_computes_what_opencv_does(header, path, numbers):
	path.write_bytes(header + numbers)
	network = load_weights(path)
	assert (network.names, network.size, network.stretches) == (["cat", "dog", "guinea pig"], 64, True)
	found = torch.cat(network.decode(network(IMAGE)), 2)[0, ROWS]
	found[:, 4:] *= found[:, 4:] > 0.2  # as OpenCV does
	torch.testing.assert_close(found, torch.tensor(BY_OPENCV), rtol=2e-4, atol=1e-4)


@pytest.mark.parametrize(("setting", "corner"), [("", 0), ("letter_box=1\n", 114 / 255)])
def test_frames_are_fitted_as_in_darknet(setting, corner, path):
	path.with_suffix(".cfg").write_text(config().replace("width=", f"{setting}width="))
	square = Detector(load_weights(path)).preprocess(torch.zeros(1, 10, 40, 3, dtype=torch.uint8))
	assert float(square[0, 0, 0, 0]) == pytest.approx(corner)


def test_with_no_other_file_it_is_the_one_for_coco(tmp_path):
	(tmp_path / "yolov4-tiny.weights").write_bytes(NEW.ljust(24_251_276, b"\0"))
	network = load_weights(tmp_path / "yolov4-tiny.weights")
	assert (network.size, network.names[16], network.names[79]) == (416, "dog", "toothbrush")
	assert network.anchors[-3:].tolist() == [[23, 27], [37, 58], [81, 82]]


@pytest.mark.parametrize(
	("change", "message"),
	[
		(lambda data: data[:-1000], "cut short: it has 1,000 bytes fewer"),
		(lambda data: data[:10], "cut short"),
		(lambda data: data + b"\0" * 4, "too long: it has 4 bytes more"),
		(lambda data: data + b"\0" * 9240, r"size for 4 classes, but .*pets\.cfg has 3"),
		(lambda data: b"<!DOCTYPE html><html>Sign in", r"not a \.weights file"),
		(lambda data: data[:-4] + b"\xff" * 4, "NaN"),
	],
)
def test_bad_weights_are_named(change, message, path):
	path.write_bytes(change(path.read_bytes()))
	with pytest.raises(InputError, match=message):
		load_weights(path)


def test_other_classes_need_their_own_files(path):
	path.with_suffix(".names").write_text("cat\ndog\n")
	with pytest.raises(InputError, match="names 2 classes, but the weights have 3"):
		load_weights(path)
	path.with_suffix(".cfg").unlink()
	with pytest.raises(InputError, match=r"size for 3 classes.*--cfg"):
		load_weights(path)


@pytest.mark.parametrize(
	("old", "new", "message"),
	[
		("activation=leaky", "activation=mish", r"\.cfg:6: .*activation=mish"),
		("scale_x_y = 1.2", "new_coords=1", "new_coords=0"),
		("height=64", "height=96", "one multiple of 32"),
		("mask = 3,4,5", "mask = 4,5,6", "`mask`"),
		("classes=3", "classes=4", "filters=27"),
	],
)
def test_another_network_is_refused(old, new, message, tmp_path):
	(tmp_path / "other.cfg").write_text(config().replace(old, new, 1))
	with pytest.raises(InputError, match=message):
		read_config(tmp_path / "other.cfg")


def test_the_examples_own_weights_keep_their_anchors(tmp_path):
	save_weights(YoloV4Tiny(["a"], 416), tmp_path / "own.weights")
	network = load_weights(tmp_path / "own.weights")
	assert network.anchors[-3:].tolist() == [[10, 14], [23, 27], [37, 58]] and not network.stretches
