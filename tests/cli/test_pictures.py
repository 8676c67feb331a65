"""Pictures as --samples."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from stand_in import StandIn

from torch2trtkit import ExportError
from torch2trtkit.cli import main
from torch2trtkit.cli.parser import parse
from torch2trtkit.cli.samples import Input, read_samples

PIXELS = np.kron(np.array([[[200, 40, 0], [0, 120, 240]]], np.uint8), np.ones((16, 16, 1), np.uint8))
"""16 high and 32 wide: a red square and a blue one."""
PICTURE = Image.fromarray(PIXELS)


def read(path, shape, *flags, dtype="float32"):
	arguments = parse(["export", "net.py:make", "model.onnx", "--samples", str(path), *flags])
	return np.stack([sample["x"] for sample in read_samples(arguments, {"x": Input(shape, dtype)})])


@pytest.fixture
def folder(tmp_path):
	PICTURE.save(tmp_path / "a.png")
	return tmp_path


def test_scaling_and_order(folder):
	np.testing.assert_allclose(read(folder, (1, 3, 16, 32))[0, 0], PIXELS.transpose(2, 0, 1) / 255, atol=1e-6)
	found = read(folder, (1, 16, 32, 3), "--bgr", "--scale=1", "--mean", "1", "2", "3", "--std=2,4,8")
	np.testing.assert_allclose(found[0, 0], (PIXELS[..., ::-1] - np.array([1.0, 2, 3])) / [2, 4, 8])
	found = read(folder, (16, 32, 3), dtype="uint8")
	assert found.dtype == np.uint8 and np.array_equal(found[0], PIXELS)
	assert read(folder, (1, 1, 16, 32), "--scale=1")[0, 0, 0, 0, [0, -1]].tolist() == [83, 98]


def test_resizing(folder):
	def square(side, *flags):
		return read(folder, (side, side, 3), *flags, dtype="uint8")[0]

	assert np.array_equal(square(32), PIXELS.repeat(2, 0))
	assert np.array_equal(square(16, "--resize=crop"), PIXELS[:, 8:24])
	assert np.array_equal(
		square(32, "--resize=letterbox"), np.pad(PIXELS, ((8, 8), (0, 0), (0, 0)), constant_values=114)
	)


def turned(path):
	exif = Image.Exif()
	exif[0x0112] = 6
	PICTURE.rotate(90, expand=True).save(path, exif=exif, quality=100, subsampling=0)


@pytest.mark.parametrize(
	("name", "save", "is_grey"),
	[
		("turned.JPG", turned, False),
		("palette.png", lambda path: PICTURE.quantize(2).save(path, transparency=b"\xff\x80"), False),
		("alpha.PNG", lambda path: PICTURE.convert("RGBA").save(path), False),
		("cmyk.jpeg", lambda path: PICTURE.convert("CMYK").save(path, quality=100), False),
		("really a png.jpg", lambda path: PICTURE.save(path, "PNG"), False),
		("grey.png", lambda path: Image.fromarray(PIXELS[..., 0]).convert("LA").save(path), True),
		("deep.png", lambda path: Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(path), True),
	],
)
def test_pictures_as_they_are_saved(name, save, is_grey, tmp_path):
	(tmp_path / "cats").mkdir()
	save(tmp_path / "cats" / name)
	for other in ("._a.jpg", "Thumbs.db", "labels.txt"):
		(tmp_path / other).write_text("no picture")
	expected = PIXELS[..., [0, 0, 0]] if is_grey else PIXELS
	np.testing.assert_allclose(read(tmp_path, (16, 32, 3), "--scale=1"), expected[None], atol=2)


@pytest.mark.parametrize("length", [0, 4, 60])
def test_a_damaged_picture_is_named(length, folder):
	(folder / "b.png").write_bytes((folder / "a.png").read_bytes()[:length])
	with pytest.raises(ExportError, match=r"b\.png"):
		read(folder, (1, 3, 8, 8))


@pytest.mark.parametrize(
	("shape", "flags", "dtype", "message"),
	[
		((), [], "float32", "--shapes=x:"),
		((1, 3, None, None), [], "float32", "--shapes=x:1x3x224x224"),
		((1, 3, 8, 3), [], "float32", "--layout"),
		((1, 3, 8, 8), ["--layout=NHWC"], "float32", "3 channels in NHWC"),
		((1, 3, 8, 8), ["--mean=1,2"], "float32", "2 numbers"),
		((1, 3, 8, 8), ["--mean=124,116,104"], "float32", "--scale=1"),
		((1, 3, 8, 8), ["--std=0"], "float32", "over 0"),
		((1, 3, 8, 8), ["--scale=1/255"], "uint8", "as they are"),
	],
)
def test_flags_that_do_not_suit_the_input(shape, flags, dtype, message, folder):
	with pytest.raises(ExportError, match=message):
		read(folder, shape, *flags, dtype=dtype)


def test_export_and_build_calibrate_on_a_folder(folder, monkeypatch, capsys):
	monkeypatch.chdir(folder)
	StandIn(monkeypatch)
	for number in range(4):
		Image.fromarray(torch.randint(0, 255, (20 + number, 30, 3), dtype=torch.uint8).numpy()).save(f"{number}.jpg")
	shared = ["--samples", ".", "--mean=0.5", "--std=0.25", "--json"]
	for words in (
		["export", "helpers:convnet", "net.onnx", "--shapes=x:2x3x16x16"],
		["build", "--onnx=net.onnx", "--saveEngine=net8.engine", "--int8", "--tolerance=0.5", "--target=10"],
	):
		assert main([*words, *shared]) == 0
		printed = capsys.readouterr()
		assert "5 pictures for x" in printed.err and "from -2 to 2" in printed.err
		cases = {check["case"].split(" (")[0] for check in json.loads(printed.out)["report"]["checks"]}
		assert "sample 2" in cases and "sample 3" not in cases
