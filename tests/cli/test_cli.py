"""The commands `export`, `build`, `verify` and `inspect`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import assert_matches, mlp, snapshot
from onnx_files import dense, edit
from stand_in import StandIn

from torch2trtkit import load_onnx
from torch2trtkit.cli import main
from torch2trtkit.cli.flags import size

RANGE = ["--minShapes=x:1x6", "--optShapes=x:4x6", "--maxShapes=x:8x6"]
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


def test_help_imports_nothing_slow():
	code = "import sys; from torch2trtkit.cli import main; main([]); "
	code += "sys.exit(bool({'torch', 'numpy', 'onnx'} & set(sys.modules)))"
	run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
	assert run.returncode == 0 and "doctor" in run.stdout


def test_sizes():
	assert {size(text) for text in ("4096", "4GiB", "4G", "4gb", "4096MiB", "4294967296B")} == {2**32}


def test_export_with_a_checkpoint(run):
	trained = torch.nn.Sequential(torch.nn.Linear(6, 5))
	torch.save({"epoch": 3, "model": torch.nn.DataParallel(trained).cpu().state_dict()}, "last.pt")
	words = ["export", "my nét.py:make", "out put/网络.onnx", "--checkpoint=last.pt"]
	words += [flag.replace("x:", "input:") for flag in RANGE]
	assert "does not fit" in run(*words, status=2)["error"]["what"]
	assert run(*words, "--arg", "outputs=5")["status"] == "onnx"
	assert_matches(load_onnx("out put/网络.onnx"), trained, torch.randn(7, 6))


def test_export_from_samples(run, tmp_path):
	for rows in (2, 5):
		np.save(tmp_path / f"{rows}.npy", torch.randn(rows, 6).numpy())
	report = run("export", "helpers:mlp", "model.onnx", "--samples", ".")["report"]
	assert "2..5" in report["shapes"][0]


def test_a_pasted_trtexec_command(run, monkeypatch):
	gpu = StandIn(monkeypatch)
	flags = "--explicitBatch --fp16 --noTF32 --memPoolSize=workspace:4GiB --builderOptimizationLevel=2 --verbose"
	result = run(*BUILD, "/usr/src/tensorrt/bin/trtexec", *flags.split(), "--timingCacheFile=t.cache", *RANGE)
	assert (result["status"], result["report"]["layers"]) == ("verified", {"fp16": 1})
	(options,) = gpu.builds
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
