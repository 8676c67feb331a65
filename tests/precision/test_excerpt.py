import torch
from helpers import Net
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.simulate.session import Session

ROWS = {"x": {0: (1, 2, 64)}}


def shifted(m, x):
	"""Rounding loses the features of each row whose first value is large."""
	features = m.a(x[:, 1:])
	return m.b(features + x[:, :1] - x[:, :1]).tanh()


def mixing(m, x):
	return shifted(m, x) + m.a(x[:, 1:]).flip(0)


def export(function, path, monkeypatch):
	"""Returns the report, and the batch size of each run on ONNX Runtime."""
	sizes = []
	run = Session.run
	monkeypatch.setattr(Session, "run", lambda self, inputs: sizes.append(len(inputs["x"])) or run(self, inputs))
	sample = torch.rand(60, 7) / 2
	sample[41, 0] = 2000
	model = Net(function, a=nn.Linear(6, 16), b=nn.Linear(16, 16))
	arguments = {"samples": [sample], "dynamic_axes": ROWS, "precision": "fp16", "target": "10"}
	return export_onnx(model, sample[:2], path, **arguments).report, sizes


def test_the_search_runs_the_worst_row_and_confirms_on_all(onnx_path, monkeypatch):
	report, sizes = export(shifted, onnx_path, monkeypatch)
	assert report.layers == {"fp16": 2} and all(" row" in line for line in report.kept_fp32) and report.kept_fp32
	assert sizes.count(60) == sizes.count(64) == 3  # float32, all in fp16, and the repaired graph
	assert not report.failures


def test_rows_that_depend_on_each_other_are_not_run_alone(onnx_path, monkeypatch):
	report, _ = export(mixing, onnx_path, monkeypatch)
	assert report.layers["fp16"] >= 2 and "fp32" not in report.layers
	assert report.kept_fp32 and not any(" row" in line for line in report.kept_fp32)
