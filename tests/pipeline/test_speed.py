"""What an export shows on standard error while it runs, and the times that it reports."""

import contextlib
import io
import sys
import time

import pytest
import torch
from helpers import BATCH, QUIET, Net, mlp
from stand_in import StandIn

from torch2trtkit import export_engine, export_onnx
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.artifact.report import Speed
from torch2trtkit.backend import progress, stages
from torch2trtkit.capture.reference import speed


@pytest.fixture
def cpu_as_gpu(monkeypatch):
	monkeypatch.setattr(speed, "has_gpu", lambda: True)
	monkeypatch.setattr(speed, "_DEVICE", torch.device("cpu"))
	monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
	monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)


def summing():
	return Net(lambda m, x: m.total.add_(x.sum(0)) * x, total=torch.nn.Buffer(torch.ones(6)))


def test_the_verdict():
	assert (
		str(Speed("x [8]", "H100", 0.5, 2)) == "0.500 ms for x [8] on the H100, 4.0 times as fast as PyTorch's 2.000 ms"
	)
	assert "NO FASTER than PyTorch's 1.020 ms" in str(Speed("x [8]", "H100", 1, 1.02))


def test_both_are_timed_at_opt_and_the_state_is_left(cpu_as_gpu, engine_path, monkeypatch):
	StandIn(monkeypatch, ms=lambda graph: 1000)
	model = summing()
	export = export_engine(model, torch.randn(2, 6), engine_path, dynamic_axes=BATCH, input_names={"x": "rows"})
	assert "1000.000 ms for rows [4, 6] on the Stand-in, NO FASTER" in str(export)
	assert find_export(engine_path)[1].report.speed == export.report.speed
	assert model.total.tolist() == [1] * 6


def test_a_model_that_fails_there_leaves_the_engines_time(cpu_as_gpu, stand_in, monkeypatch, export_mlp):
	def full():
		raise torch.OutOfMemoryError

	monkeypatch.setattr(torch.cuda, "synchronize", full)
	export = export_mlp()
	assert (export.status, export.report.speed) == ("verified", Speed("x [2, 6]", "Stand-in", 1))


@pytest.mark.gpu
def test_on_the_gpu(engine_path):
	model = summing()
	measured = export_engine(model, torch.randn(2, 6), engine_path, build=QUIET).report.speed
	assert measured.engine_ms > 0 and measured.pytorch_ms > 0
	assert model.total.is_cpu and model.total.tolist() == [1] * 6


def test_every_stage_is_named(capsys, stand_in, export_mlp):
	export_mlp(dynamic_axes=BATCH, precision="fp16")
	out, err = capsys.readouterr()
	starts = ["Reading", "Capturing", "Rewriting", "Computing", "Checking the graph", "Choosing", "Writing"]
	assert not out and all(f"\n{start}" in f"\n{err}" for start in (*starts, "Checking the engine"))


def test_progress_can_be_turned_off(onnx_path, capsys, stand_in, export_mlp):
	export_mlp(build=QUIET)
	export_onnx(mlp(), torch.randn(2, 6), onnx_path, progress=False)
	assert capsys.readouterr() == ("", "")


def test_a_long_stage_keeps_reporting_while_standard_error_is_redirected(monkeypatch, capsys):
	monkeypatch.setattr(progress, "LINE_INTERVAL", 0)
	monkeypatch.setattr(stages, "_TICK", 0.01)
	seen = ""
	with stages.shown(True), stages.stage("Slow"), monkeypatch.context() as patch:
		patch.setattr(sys, "stderr", io.StringIO())
		next(stages.counted("abc", "letter"))
		for _ in range(3000):
			if (seen := seen + capsys.readouterr().err).count("Slow: letter 0/3") > 2:
				break
			time.sleep(0.01)
	assert seen.count("Slow: letter 0/3") > 2 and "done in" in capsys.readouterr().err


def test_a_terminal_gets_a_bar_and_the_models_prints_stay_on_standard_output(monkeypatch, onnx_path, capsys):
	terminal = io.StringIO()
	terminal.isatty = lambda: True
	monkeypatch.setattr(sys, "stderr", terminal)
	monkeypatch.setenv("TERM", "xterm")
	with progress.display("Building", True) as update:
		update(["Timing [kernels]", 1, 4])
	assert "Timing [kernels]" in terminal.getvalue() and "25%" in terminal.getvalue()
	export_onnx(Net(lambda m, x: print("hello") or x * 2), torch.rand(2), onnx_path)
	assert sys.stderr is terminal and "Capturing the model" in terminal.getvalue()
	assert "hello" in capsys.readouterr().out
