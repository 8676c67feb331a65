from contextlib import contextmanager

import pytest
import torch
from helpers import BATCH, Net, convnet
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.capture.reference import cases
from torch2trtkit.capture.reference.gpu import on_the_gpu
from torch2trtkit.torch_compat.gpu_runs import needs_the_cpu

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def every_case_is_slow(monkeypatch):
	monkeypatch.setattr(cases, "_SLOW", 0)
	monkeypatch.setattr(cases, "_OVERHEAD", 0)


@pytest.fixture
def runs(monkeypatch):
	"""The device and the batch size of each run of the reference."""
	seen = []
	record = cases._Reference._record

	def watched(self, case, inputs):
		seen.append((inputs["x"].device.type, len(inputs["x"])))
		record(self, case, inputs)

	monkeypatch.setattr(cases._Reference, "_record", watched)
	return seen


def test_a_refusal_comes_before_the_large_cases(runs, mismatch):
	model = Net(lambda m, x: x * (2 if torch.compiler.is_exporting() else 3))
	mismatch(model, torch.rand(2, 6), "output on example", dynamic_axes=BATCH)
	assert [size for _, size in runs] == [2, 1]


def test_the_cpu_decides_where_a_gpu_differs_or_fails(onnx_path, runs, monkeypatch):
	@contextmanager
	def unsound_gpu(model):
		if len(runs) == 4:
			raise torch.OutOfMemoryError
		with model.register_forward_hook(lambda module, inputs, output: output * 1.01):
			yield torch.device("cpu")

	monkeypatch.setattr(cases, "on_the_gpu", unsound_gpu)
	monkeypatch.setattr(cases, "has_gpu", lambda: True)
	export = export_onnx(convnet(), torch.rand(2, 3, 9, 9), onnx_path, dynamic_axes=BATCH)
	assert not export.report.failures
	assert [size for _, size in runs] == [2, 1, 1, 4, 8, 3, 1, 4, 3]  # 1 is run again for the first look too


def test_operators_with_indices_stay_on_the_cpu():
	indexing = [aten.embedding.default, aten.index.Tensor, aten.index_put_.default, aten.gather.default]
	assert all(map(needs_the_cpu, [*indexing, aten.sort.default, aten.topk.default, aten._assert_async.msg]))
	assert not any(map(needs_the_cpu, [aten.convolution.default, aten.addmm.default, aten.select.int]))


@pytest.mark.gpu
def test_slow_cases_run_on_the_gpu_and_the_model_stays(onnx_path, runs):
	layers = [module for _ in range(4) for module in (nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())]
	model = Net(lambda m, x: m.body(x), body=nn.Sequential(*layers))
	before = [tensor.data_ptr() for tensor in model.state_dict().values()]
	export_onnx(model, torch.randn(2, 64, 32, 32), onnx_path, dynamic_axes=BATCH)
	assert runs == [("cpu", 2), ("cuda", 1), ("cuda", 4), ("cuda", 8), ("cuda", 3)]
	assert [tensor.data_ptr() for tensor in model.state_dict().values()] == before
	assert torch.backends.cudnn.enabled


@pytest.mark.gpu
def test_a_model_that_makes_tensors_on_the_cpu_runs_there(onnx_path, runs):
	export_onnx(Net(lambda m, x: x + torch.arange(6.0)), torch.rand(2, 6), onnx_path, dynamic_axes=BATCH)
	assert {("cuda", 8), ("cpu", 8)} <= set(runs)


@pytest.mark.gpu
def test_an_index_out_of_range_leaves_the_gpu_usable():
	table = nn.Embedding(4, 3)
	with on_the_gpu(table) as device:
		rows = table(torch.tensor([1, 3], device=device))
		rows[torch.tensor([0], device=device)] = 0
		with pytest.raises(IndexError):
			table(torch.tensor([4], device=device))
	assert rows.is_cuda
	assert rows.tolist() == [[0, 0, 0], table.weight[3].tolist()]
