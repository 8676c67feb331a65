"""`bench`, `doctor`, and `explain`, which lists every obstacle at once and builds nothing."""

import json

import numpy as np
import pytest
import torch
from helpers import BATCH, QUIET, Net, line_of, mlp, refused
from obstacles import Obstructed
from torch import nn

from torch2trtkit import BuildOptions, ExportError, explain, export_engine
from torch2trtkit.backend import client
from torch2trtkit.backend.shell import command_line
from torch2trtkit.cli import main
from torch2trtkit.engine.mismatches import mismatches, precisions


def bench(capsys, *arguments):
	status = main(["bench", *map(str, arguments)])
	printed = capsys.readouterr()
	return status, printed.out + printed.err


def export(path):
	return export_engine(mlp(), torch.randn(2, 6), path, dynamic_axes=BATCH, build=QUIET)


def test_layers_are_named_by_module_and_shapes_are_checked(engine_path, capsys, stand_in):
	export(engine_path)
	result = json.loads(bench(capsys, engine_path, "--json")[1])
	assert (result["format"], result["shapes"]) == (1, {"x": [4, 6]})
	assert [layer["modules"] for layer in result["layers"]] == [["b"], [], ["a"]]

	status, text = bench(capsys, engine_path, "--shapes", "x:7x6", "--layers", 1)
	assert status == 0 and "x [7, 6]" in text and "7,000 items/s" in text and text.rstrip().endswith("67%  b")
	for shapes, message in (("y:1x6", "Its inputs are: x"), ("x:9x6", "--shapes"), ("x:6", "x")):
		status, text = bench(capsys, engine_path, "--shapes", shapes)
		assert status == 2 and message in text


@pytest.mark.parametrize(("command", "task"), [("bench", "time"), ("verify", "run")])
def test_plugins_reach_the_worker(command, task, engine_path, monkeypatch, stand_in):
	seen = []
	export(engine_path)

	def spy(*args, **kwargs):
		seen.extend(arg.plugins for arg in args if isinstance(arg, BuildOptions))
		return getattr(stand_in, task)(*args, **kwargs)

	monkeypatch.setattr(f"torch2trtkit.backend.client.{task}", spy)
	assert main([command, str(engine_path), "--plugin", "a.so", "--plugin", "b.so"]) == 0
	assert seen == [["a.so", "b.so"]]


def test_a_file_that_is_no_engine(engine_path, capsys):
	assert bench(capsys, engine_path) == (2, f"error: there is no file {engine_path}.\n")
	engine_path.write_text("text")
	status, text = bench(capsys, engine_path)
	assert status == 2 and text.startswith("error: ")


@pytest.mark.gpu
@pytest.mark.parametrize("bare", [False, True])
def test_on_the_gpu(bare, engine_path, capsys):
	export(engine_path)
	path = engine_path.rename(engine_path.with_name("bare.plan")) if bare else engine_path
	result = json.loads(bench(capsys, path, "--json", "--seconds", 0.1, "--shapes", "x:3x6")[1])
	assert result["shapes"] == {"x": [3, 6]} and result["layers"]
	assert 0 < result["latency_ms"]["min"] <= result["latency_ms"]["median"] <= result["latency_ms"]["p99"]
	assert bare or {name for layer in result["layers"] for name in layer["modules"]} == {"a", "b"}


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
def test_an_export_gives_the_remedy(fails, stand_in, monkeypatch, export_mlp):
	def build(*_):
		if fails:
			raise ExportError("TensorRT failed.")
		return stand_in.build(*_) | {"cannot_run": "the NVIDIA driver is too old"}

	facts = machine(classic="10.13.3", packages=["tensorrt-cu13"])
	monkeypatch.setattr(client, "survey", lambda package, _: facts.get(package, facts))
	monkeypatch.setattr(client, "build", build)
	remedy = "needs CUDA 13.*install tensorrt-cu12"
	with refused(remedy) if fails else pytest.warns(match=remedy):
		export_mlp(build=QUIET)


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


X = torch.linspace(-4, 4, 384).view(2, 3, 8, 8)


def assert_names(found, function, *texts):
	lines = [obstacle.line.split(" in ")[0] + " in" for obstacle in found.obstacles]
	assert lines == [line_of(function, text) for text in texts] and found.is_complete
	assert all(one.cause in str(found) and one.remedy in str(found) for one in found.obstacles)


def test_a_loop_an_operator_and_a_branch():
	model = Obstructed()
	found = explain(model, X, dynamic_axes=BATCH, target="10")
	assert_names(found, Obstructed.forward, "while", "svdvals", "if x.sum")
	assert 0.9 < found.share < 1 and model.training and not model._forward_hooks


def test_values_that_travel_and_a_baked_size():
	def forward(m, x):
		x = torch.stack([row * 2 for row in x])
		top = x.max().item()
		if top > 1:
			x = x / 2
		x = x + torch.from_numpy(np.sort(x.numpy()))
		if len(x[x > 0]) % 2:
			x = -x
		return torch.linalg.eigvalsh(x)

	found = explain(Net(forward), X, dynamic_axes={"x": {0: (1, 4, 64)}}, target="10")
	assert_names(found, forward, "for row", "if top", "np.sort", "if len", "eigvalsh")
	assert found.share == 0


def test_a_model_that_converts(tmp_path):
	model = Net(lambda m, x: m.up(x).median(1)[0], up=nn.Upsample(scale_factor=2))
	found = explain(model, (X,), tmp_path / "model.engine", precision="fp16", target="10", build=QUIET)
	assert (found.obstacles, found.share) == ([], 1) and not any(tmp_path.iterdir())
	assert "median" in found.rewritten and "up" in found.swapped[0]


def test_an_example_that_does_not_run_is_no_obstacle():
	with refused("fails on the example"):
		explain(mlp(), X, target="10")


def test_a_refusal_points_to_both_ways_on(built):
	with refused(r'explain.*torch.compile\(model, backend="torch2trtkit"\)'):
		built(Obstructed(), X)


def test_the_command(capsys):
	assert main(["explain", "obstacles:Obstructed", "--shapes=x:1x3x8x8", "--target=10", "--json"]) == 1
	data = json.loads(capsys.readouterr().out)
	assert len(data["obstacles"]) == 3 and data["share"] > 0.9
