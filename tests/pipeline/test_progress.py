"""What an export shows on standard error while it runs."""

import io
import sys
import time

import torch
from helpers import BATCH, QUIET, Net, mlp

from torch2trtkit import export_onnx
from torch2trtkit.backend import progress, stages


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
	export_onnx(Net(lambda m, x: print("hello") or x * 2), torch.rand(2), onnx_path)
	assert sys.stderr is terminal and "Capturing the model" in terminal.getvalue()
	assert "hello" in capsys.readouterr().out
