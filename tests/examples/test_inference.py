"""The examples' `detect` on pictures, folders and videos, YOLOv4-tiny on Darknet's files, and the C++ example."""

import inspect
import re
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from example_data import bad_input
from PIL import Image

from examples.common.detect import detect
from examples.common.frames import Runner
from examples.common.pictures import open_image
from examples.cpp import for_deepstream as example
from examples.yolov4tiny.cfg import read_config
from examples.yolov4tiny.model import Detector, YoloV4Tiny
from examples.yolov4tiny.weights import load_weights, save_weights
from torch2trtkit import export_onnx
from torch2trtkit.modules import Detections
from torch2trtkit.spec.shapes import OVERFLOW


class Red(torch.nn.Module):
	def forward(self, frames):
		self.places = torch.nonzero(frames[0, :, :, 2] > 128).flip(1).cpu()
		box = torch.cat([self.places.amin(0), self.places.amax(0) + 1]).float()
		return Detections(torch.tensor([[1]]), box[None, None], torch.ones(1, 1), torch.tensor([[1]]))


def run(source, output, detector=None, names=("cat", "red")):
	detect(Runner(detector or Red(), names), source, output, 0.5)


def picture(path, size=(64, 48), **options):
	image = Image.new("RGB", size)
	image.paste("red", (8, 16, 24, 32))
	path.parent.mkdir(exist_ok=True)
	image.save(path, **options)
	return path


@pytest.mark.parametrize("size", [(64, 48), (5000, 48)])
def test_a_picture_of_any_size(size, tmp_path, capsys):
	run(picture(tmp_path / "a.png", size), tmp_path / "b.png")
	assert "red 1.00 at [8, 16, 24, 32]" in capsys.readouterr().out
	assert open_image(tmp_path / "b.png").getpixel((8, 31)) == (0, 255, 72)


def test_a_folder_as_people_have_them(tmp_path, capsys):
	exif = Image.Exif()
	exif[274] = 6
	picture(tmp_path / "in/turned.JPG", exif=exif)
	picture(tmp_path / "in/more/small.png", (40, 36))
	for name in ("notes.txt", "._a.jpg", "broken.jpg"):
		(tmp_path / "in" / name).write_text("no picture")
	with bad_input("1 of the pictures"):
		run(tmp_path / "in", tmp_path / "out")
	assert {path.name: open_image(path).size for path in (tmp_path / "out").rglob("*.*")} == {
		"turned.JPG": (48, 64),
		"small.png": (40, 36),
	}
	printed = capsys.readouterr()
	assert ".txt" in printed.out and "frames a second" in printed.out and "broken.jpg" in printed.err


def test_a_phones_video_is_turned_upright(tmp_path):
	path = tmp_path / "phone.MOV"
	writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 12, (64, 48))
	for _ in range(5):
		writer.write(cv2.imread(str(picture(tmp_path / "a.png"))))
	writer.release()
	head, _, tail = path.read_bytes().rpartition(struct.pack(">5i", 1 << 16, 0, 0, 0, 1 << 16))  # the track's matrix
	path.write_bytes(head + struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0) + tail)
	run(path, tmp_path / "drawn.mp4", detector := Red())
	assert np.allclose(detector.places.float().mean(0), (23.5, 15.5), atol=1)
	copy = cv2.VideoCapture(str(tmp_path / "drawn.mp4"))
	assert (copy.get(cv2.CAP_PROP_FRAME_COUNT), copy.get(cv2.CAP_PROP_FPS)) == (5, 12)
	assert copy.read()[1].shape == (64, 48, 3)


@pytest.mark.parametrize(
	("source", "output", "message"),
	[
		("in/a.png", "link/a.png", "is the input"),
		("in/cut.mp4", "in/cut.mp4", "is the input"),
		("in", "link", "is the input"),
		("in", "in/drawn", "a folder outside"),
		("in", ".", "is the input"),
		("in/a.png", "a.mp4", "an image format"),
		("in/cut.mp4", "a.png", "must end in one of"),
		("in/cut.mp4", "a.mp4", "it is damaged"),
		("in/b.heic", "a.png", "no picture that Pillow reads"),
		("none.mp4", "a.mp4", "no file or folder"),
	],
)
def test_bad_paths_are_named_and_nothing_is_written(source, output, message, tmp_path):
	picture(tmp_path / "in/a.png")
	picture(tmp_path / "in/in/a.png")
	(tmp_path / "in/cut.mp4").write_bytes(b"\0" * 99)
	(tmp_path / "in/b.heic").touch()
	(tmp_path / "link").symlink_to(tmp_path / "in")
	with bad_input(message):
		run(tmp_path / source, tmp_path / output)
	assert len(list(tmp_path.iterdir())) == 2


def test_an_older_export_or_other_weights_are_named(tmp_path):
	export_onnx(torch.nn.ReLU().eval(), torch.rand(1, 3, 8, 8), tmp_path / "old.onnx")
	with bad_input("older version"):
		Runner(Red(), ["red"], onnx=tmp_path / "old.onnx")
	with bad_input("more classes than --weights"):
		run(picture(tmp_path / "a.png"), tmp_path / "b.png", names=["cat"])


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
	with bad_input(message):
		load_weights(path)


def test_other_classes_need_their_own_files(path):
	path.with_suffix(".names").write_text("cat\ndog\n")
	with bad_input("names 2 classes, but the weights have 3"):
		load_weights(path)
	path.with_suffix(".cfg").unlink()
	with bad_input(r"size for 3 classes.*--cfg"):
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
	with bad_input(message):
		read_config(tmp_path / "other.cfg")


def test_the_examples_own_weights_keep_their_anchors(tmp_path):
	save_weights(YoloV4Tiny(["a"], 416), tmp_path / "own.weights")
	network = load_weights(tmp_path / "own.weights")
	assert network.anchors[-3:].tolist() == [[10, 14], [23, 27], [37, 58]] and not network.stretches


def test_the_cpp_example_names_the_exported_tensors():
	text = "".join(path.read_text() for path in Path(example.__file__).parent.glob("*.*"))
	detector = example.FloatDetector(YoloV4Tiny(["a"], 32))
	found = detector(torch.zeros(1, 8, 8, 3))._asdict()
	kinds = {torch.float32: "floats", torch.int32: "integers"}
	assert set(re.findall(r'at\((\w+), "(\w+)"', text)) == {(kinds[found[name].dtype], name) for name in found}
	assert re.findall(r'input = "(\w+)"', text) == list(inspect.signature(example.Detector.forward).parameters)[1:]
	assert f'floats["{OVERFLOW.name}"]' in text
	assert f"blob-names={';'.join(found)}\n" in text
	assert f"infer-dims=3;{example.HEIGHT};{example.WIDTH}\n" in text
