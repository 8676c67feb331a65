"""`export` with a saved model in the place of the factory."""

import json
from pathlib import Path

import pytest
import torch
from helpers import assert_matches
from torch import nn

from torch2trtkit import load_onnx
from torch2trtkit.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
	monkeypatch.chdir(tmp_path)

	def command(*words, status=0):
		assert main(["export", *words, "--json"]) == status
		return json.loads(capsys.readouterr().out)

	return command


def test_a_program_is_exported_for_its_own_example(export):
	model = nn.Embedding(9, 4)
	torch.export.save(torch.export.export(model, (torch.tensor([1, 8]),)), "model.pt2")
	export("model.pt2", "model.onnx", "--trusted")
	assert_matches(load_onnx("model.onnx"), model, torch.tensor([3, 0]))


def test_torchscript_in_bfloat16(export):
	model = nn.Linear(6, 3).bfloat16()
	torch.jit.script(model).save("my nét")
	shapes = ["--minShapes=input:1x6", "--optShapes=input:2x6", "--maxShapes=input:8x6"]
	export("my nét", "model.onnx", "--trusted", "--dtypes=input:bfloat16", *shapes)
	assert_matches(load_onnx("model.onnx"), model, torch.rand(5, 6).bfloat16(), tolerance=3e-2)


def test_nothing_is_loaded_unless_it_is_trusted(export, monkeypatch):
	torch.jit.script(nn.ReLU()).save("model.pt")
	monkeypatch.setattr(torch.jit, "load", lambda *args, **kwargs: pytest.fail("it was loaded"))
	assert "--trusted" in export("model.pt", "model.onnx", status=2)["error"]["remedy"]


@pytest.mark.parametrize(
	("spoil", "cause"),
	[
		(Path.unlink, "there is no file"),
		(lambda path: path.write_bytes(path.read_bytes()[:-50]), "cut short"),
		(lambda path: torch.save(nn.Linear(2, 2).state_dict(), path), "a PyTorch checkpoint"),
	],
)
def test_a_file_that_is_no_model(export, spoil, cause):
	torch.jit.script(nn.ReLU()).save("model.pt")
	spoil(Path("model.pt"))
	assert cause in export("model.pt", "model.onnx", "--trusted", status=2)["error"]["what"]
