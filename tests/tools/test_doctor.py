import json

import pytest
import torch
from helpers import QUIET, mlp
from stand_in import StandIn

from torch2trtkit import ExportError, export_engine
from torch2trtkit.backend import client
from torch2trtkit.backend.shell import command_line
from torch2trtkit.cli import main
from torch2trtkit.engine.mismatches import mismatches, precisions

WINDOWS = {"system": "Windows AMD64", "executable": "py"}


def machine(capability="8.6", classic=None, rtx=None, problem=None, packages=(), torch_cuda="12.4"):
	return {
		"executable": "/my env/python",
		"system": "Linux x86_64",
		"remote": False,
		"gpus": [{"name": "GPU", "compute_capability": capability}] if capability else [],
		"driver_cuda": "12.6" if capability else None,
		"driver_problem": None,
		"packages": dict.fromkeys(packages, "1"),
		"tensorrt": {"version": classic, "problem": problem},
		"tensorrt_rtx": {"version": rtx, "problem": None},
		"torch": {"version": "2.11", "cuda": torch_cuda, "problem": None},
		"onnxruntime": {"version": "1.23", "problem": None},
	}


@pytest.mark.parametrize(
	("facts", "problem", "remedy"),
	[
		(machine(), "there is no TensorRT", "'/my env/python' -m pip install tensorrt-cu12"),
		(machine("9.0", rtx="1.7.1"), "TensorRT-RTX does not support", "install tensorrt-cu12"),
		(machine(None, classic="10.3.0"), "needs an NVIDIA GPU", "install tensorrt-rtx"),
		(machine(problem="libcublas.so.11: cannot open shared object file"), "libcublas", "nvidia-cublas-cu11"),
		(machine(classic="10.13.0", packages=["tensorrt-cu13"]), "needs CUDA 13", "install tensorrt-cu12"),
		(machine(classic="10.3.0", torch_cuda="13.0"), "torch is for CUDA 13.0", "CUDA 12"),
		(machine(rtx="1.7.1", torch_cuda=None) | WINDOWS, "no CUDA", 'then py -m pip install "torch==2.11.*"'),
		(machine("8.7", "10.3.0", torch_cuda="13.0") | {"system": "Linux aarch64"}, "CUDA 13.0", "./runtime-only"),
	],
)
def test_mismatch(facts, problem, remedy):
	(found,) = mismatches(facts)
	assert problem in found["problem"] and remedy in found["remedy"]


@pytest.mark.parametrize("fails", [True, False])
def test_an_export_gives_the_remedy(fails, monkeypatch, engine_path):
	def build(*_):
		if fails:
			raise ExportError("TensorRT failed.")
		return gpu.build(*_) | {"cannot_run": "the NVIDIA driver is too old"}

	gpu = StandIn(monkeypatch)
	facts = machine(classic="10.13.3", packages=["tensorrt-cu13"])
	monkeypatch.setattr(client, "survey", lambda package, _: facts.get(package, facts))
	monkeypatch.setattr(client, "build", build)
	remedy = "needs CUDA 13.*install tensorrt-cu12"
	with pytest.raises(ExportError, match=remedy) if fails else pytest.warns(match=remedy):
		export_engine(mlp(), torch.randn(2, 6), engine_path, build=QUIET)


def test_commands_for_windows():
	assert command_line([r"C:\py.exe", "a<1", "b,c&d"], "Windows") == r'C:\py.exe "a<1" "b,c&d"'
	assert command_line(["my py", "$(a)'%b%"], "Windows") == "in PowerShell: & 'my py' '$(a)''%b%'"


def test_a_sound_machine():
	facts = machine(classic="10.3.0")
	verdicts = precisions(facts)
	assert not list(mismatches(facts))
	assert verdicts["bf16"].startswith("builds and runs") and verdicts["fp8"].startswith("no: ")


@pytest.mark.builds
def test_this_machine(capsys, builder):
	status = main(["doctor", "--json"])
	facts = json.loads(capsys.readouterr().out)
	assert (facts[builder.package]["version"], facts["torch"]["version"]) == (builder.version, torch.__version__)
	assert status == bool(facts["mismatches"])
