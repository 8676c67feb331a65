"""The times that a verified export reports."""

import contextlib

import pytest
import torch
from helpers import BATCH, QUIET, Net
from stand_in import StandIn

from torch2trtkit import export_engine
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.artifact.report import Speed
from torch2trtkit.capture.reference import speed


@pytest.fixture
def cpu_as_gpu(monkeypatch):
	monkeypatch.setattr(speed, "has_gpu", lambda: True)
	monkeypatch.setattr(speed, "_DEVICE", torch.device("cpu"))
	monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
	monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)


def summing():
	model = Net(lambda m, x: m.total.add_(x.sum(0)) * x)
	model.register_buffer("total", torch.ones(6))
	return model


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


def test_a_model_that_fails_there_leaves_the_engines_time(cpu_as_gpu, monkeypatch, export_mlp):
	def full():
		raise torch.OutOfMemoryError

	StandIn(monkeypatch)
	monkeypatch.setattr(torch.cuda, "synchronize", full)
	export = export_mlp()
	assert (export.status, export.report.speed) == ("verified", Speed("x [2, 6]", "Stand-in", 1))


@pytest.mark.gpu
def test_on_the_gpu(engine_path):
	model = summing()
	measured = export_engine(model, torch.randn(2, 6), engine_path, build=QUIET).report.speed
	assert measured.engine_ms > 0 and measured.pytorch_ms > 0
	assert model.total.is_cpu and model.total.tolist() == [1] * 6
