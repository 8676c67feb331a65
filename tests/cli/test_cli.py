"""The commands `export`, `build`, `verify` and `inspect`, with saved models and with pictures as --samples."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_matches, mlp, refused, snapshot
from onnx_files import dense, edit
from PIL import Image
from stand_in import StandIn
from torch import nn

from torch2trtkit import load_onnx
from torch2trtkit.cli import main
from torch2trtkit.cli.flags import size
from torch2trtkit.cli.parser import parse
from torch2trtkit.cli.samples import Input, read_samples

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
RANGE = ["--minShapes=x:1x6", "--optShapes=x:4x6", "--maxShapes=x:8x6"]
INPUT_RANGE = [flag.replace("x:", "input:") for flag in RANGE]
BUILD = ["build", "--onnx=found.onnx", "--saveEngine=model.engine"]
FACTORY = """
import torch

def make(outputs=3):
    print("a model may print")
    return torch.nn.Sequential(torch.nn.Linear(6, outputs))

def broken():
    return 1 / 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
	monkeypatch.chdir(tmp_path)
	monkeypatch.setattr(sys, "path", list(sys.path))
	dense(tmp_path / "found.onnx")
	(tmp_path / "my nét.py").write_text(FACTORY)

	def command(*words, status=0):
		found = main([*words, "--json"])
		printed = capsys.readouterr()
		assert found == status and "Traceback" not in printed.err, printed.err
		return json.loads(printed.out)

	return command


def test_sizes():
	assert {size(text) for text in ("4096", "4GiB", "4G", "4gb", "4096MiB", "4294967296B")} == {2**32}


def test_export_with_a_checkpoint(run):
	trained = torch.nn.Sequential(torch.nn.Linear(6, 5))
	torch.save({"epoch": 3, "model": torch.nn.DataParallel(trained).cpu().state_dict()}, "last.pt")
	words = ["export", "my nét.py:make", "out put/网络.onnx", "--checkpoint=last.pt", *INPUT_RANGE]
	assert "does not fit" in run(*words, status=2)["error"]["what"]
	assert run(*words, "--arg", "outputs=5")["status"] == "onnx"
	assert_matches(load_onnx("out put/网络.onnx"), trained, torch.randn(7, 6))


def test_export_from_samples(run, tmp_path):
	for rows in (2, 5):
		np.save(tmp_path / f"{rows}.npy", torch.randn(rows, 6).numpy())
	report = run("export", "helpers:mlp", "model.onnx", "--samples", ".")["report"]
	assert "2..5" in report["shapes"][0]


def test_a_pasted_trtexec_command(run, stand_in, monkeypatch):
	flags = "--explicitBatch --fp16 --noTF32 --memPoolSize=workspace:4GiB --builderOptimizationLevel=2 --verbose"
	result = run(*BUILD, "/usr/src/tensorrt/bin/trtexec", *flags.split(), "--timingCacheFile=t.cache", *RANGE)
	assert (result["status"], result["report"]["layers"]) == ("verified", {"fp16": 1})
	(options,) = stand_in.builds
	assert (options.workspace, options.tf32, options.optimization_level) == (2**32, False, 2)
	assert str(options.timing_cache) == "t.cache"
	assert run(*BUILD, *RANGE, "--sparsity=enable", "--preview=+a", "--useDLACore=-1")["report"]["precision"] == "fp32"
	assert run("verify", "model.engine")["status"] == "verified"
	StandIn(monkeypatch, fault=lambda graph: 1)
	assert "differs" in run("verify", "model.engine", status=1)["error"]["what"]


@pytest.mark.parametrize(
	("words", "text"),
	[
		(BUILD, "--minShapes=x:1x6"),
		([*BUILD, "--shapes=input:1x6"], "x"),
		([*BUILD, "--shapes=x:1x6x6"], "axes"),
		([*BUILD, "--shapes=x:100000000x6"], "limit"),
		([*BUILD, *RANGE, "--minShape=x:1x6"], "Did you mean --minShapes"),
		([*BUILD, *RANGE, "--calib=table"], "--samples"),
		([*BUILD, "--sparsity=disable", "--inputIOFormats=fp32:chw", "-v", "--sparsity=force"], "change the engine"),
		(["build", "--loadEngine=model.engine"], "bench"),
		(["build", "--onnx=found.onnx"], "--saveEngine"),
		([*BUILD, *RANGE, "--python=no-such-python"], "could not start"),
		(["export", "my nét.py:make", "model.engine"], "--shapes=input:"),
		(["export", "my nét.py:mkae", "model.engine"], "It has: make"),
		(["export", "my nét.py:broken", "model.engine"], "my nét.py:9"),
		(["export", "no.such:model", "model.engine"], "importing no.such failed"),
		(["export", "helpers:mlp", "model.onnx", "--shapes=x:99999x99999"], "limit"),
		(["inspect", "my nét.py"], "not an ONNX file"),
		(["verify", "model.engine"], "model.engine"),
		(["triton", "found.onnx", "models"], "found.onnx"),
	],
)
def test_mistakes(words, text, run, tmp_path):
	before = snapshot(tmp_path)
	error = run(*words, status=2)["error"]
	assert text in " ".join([error["what"], *error["evidence"], error["remedy"] or ""])
	assert {name: data for name, data in snapshot(tmp_path).items() if name != "__pycache__"} == before


@pytest.mark.builds
def test_inspect(run, best_status):
	found = run("inspect", "found.onnx")
	assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 6]}] and found["loads"]
	run(*BUILD, *RANGE)
	found = run("inspect", "model.engine")
	assert found["profiles"] == [{"x": [[1, 6], [4, 6], [8, 6]]}] and "found.onnx" in found["origin"]
	assert (found["status"], found["loads"]) == (best_status, best_status == "verified")
	shutil.copy("model.engine", "bare.plan")
	assert run("inspect", "bare.plan")["built_for"].startswith("TensorRT")
	run("export", "helpers:mlp", "other.engine", "--shapes=x:1x6")
	shutil.copy("other.engine.json", "model.engine.json")
	for command in (["inspect", "model.engine"], ["verify", "model.engine"], ["triton", "model.engine", "models"]):
		assert "model.engine.json" in run(*command, status=2)["error"]["what"]


def test_names_stay_text(run, tmp_path, capsys):
	def rename(model):
		model.graph.input[0].name = model.graph.node[0].input[0] = "[red]$(x) \x1b[2J"

	edit(tmp_path / "found.onnx", rename)
	assert (main(["inspect", "found.onnx"]), main(BUILD)) == (0, 2)
	printed = capsys.readouterr()
	assert "[red]$(x)" in printed.out and "'--minShapes=[red]$(x)" in printed.err
	assert "\x1b" not in printed.out + printed.err


def test_resave(run):
	torch.save(mlp().state_dict(), "new.pt")
	assert run("resave", "new.pt", "old.pt") == {"format": 1, "path": "old.pt", "legacy": True, "notes": []}


def test_a_program_is_exported_for_its_own_example(run):
	model = nn.Embedding(9, 4)
	torch.export.save(torch.export.export(model, (torch.tensor([1, 8]),)), "model.pt2")
	run("export", "model.pt2", "model.onnx", "--trusted")
	assert_matches(load_onnx("model.onnx"), model, torch.tensor([3, 0]))


def test_torchscript_in_bfloat16(run):
	model = nn.Linear(6, 3).bfloat16()
	torch.jit.script(model).save("my nét")
	run("export", "my nét", "model.onnx", "--trusted", "--dtypes=input:bfloat16", *INPUT_RANGE)
	assert_matches(load_onnx("model.onnx"), model, torch.rand(5, 6).bfloat16(), tolerance=3e-2)


def test_nothing_is_loaded_unless_it_is_trusted(run, monkeypatch):
	torch.jit.script(nn.ReLU()).save("model.pt")
	monkeypatch.setattr(torch.jit, "load", lambda *args, **kwargs: pytest.fail("it was loaded"))
	assert "--trusted" in run("export", "model.pt", "model.onnx", status=2)["error"]["remedy"]


@pytest.mark.parametrize(
	("spoil", "cause"),
	[
		(Path.unlink, "there is no file"),
		(lambda path: path.write_bytes(path.read_bytes()[:-50]), "cut short"),
		(lambda path: torch.save(nn.Linear(2, 2).state_dict(), path), "a PyTorch checkpoint"),
	],
)
def test_a_file_that_is_no_model(run, spoil, cause):
	torch.jit.script(nn.ReLU()).save("model.pt")
	spoil(Path("model.pt"))
	assert cause in run("export", "model.pt", "model.onnx", "--trusted", status=2)["error"]["what"]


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
	with refused(r"b\.png"):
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
	with refused(message):
		read(folder, shape, *flags, dtype=dtype)


def test_export_and_build_calibrate_on_a_folder(folder, stand_in, monkeypatch, capsys):
	monkeypatch.chdir(folder)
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
