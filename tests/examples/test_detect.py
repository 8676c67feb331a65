"""The examples' `detect` on pictures, folders and videos, with a detector that finds what is red."""

import struct

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from examples.common.detect import detect
from examples.common.errors import InputError
from examples.common.frames import Runner
from examples.common.pictures import open_image
from torch2trtkit import export_onnx
from torch2trtkit.modules import Detections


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
	with pytest.raises(InputError, match="1 of the pictures"):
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
	with pytest.raises(InputError, match=message):
		run(tmp_path / source, tmp_path / output)
	assert len(list(tmp_path.iterdir())) == 2


def test_an_older_export_or_other_weights_are_named(tmp_path):
	export_onnx(torch.nn.ReLU().eval(), torch.rand(1, 3, 8, 8), tmp_path / "old.onnx")
	with pytest.raises(InputError, match="older version"):
		Runner(Red(), ["red"], onnx=tmp_path / "old.onnx")
	with pytest.raises(InputError, match="more classes than --weights"):
		run(picture(tmp_path / "a.png"), tmp_path / "b.png", names=["cat"])
