import json

import pytest
import torch
from helpers import BATCH, QUIET, mlp

from torch2trtkit import BuildOptions, export_engine
from torch2trtkit.cli import main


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
