"""`map`, on ONNX Runtime and on the stand-ins for TensorRT and CUDA."""

import itertools

import pytest
import torch
from helpers import BATCH, Net, mlp
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from torch2trtkit import ExportError, export_onnx, load_onnx
from torch2trtkit.runtime import transfers


class Masked(Net):
	def forward(self, x, scale=1, mask=None):
		return x * scale if mask is None else x * mask


@pytest.fixture(scope="module")
def exported(export_on_stand_in):
	model = mlp().requires_grad_(False)
	return model, export_on_stand_in(model, torch.randn(2, 6), dynamic_axes=BATCH)


@pytest.fixture(params=["onnx", "from the host", "on the GPU"])
def loaded(request, exported, load_on_stand_in, monkeypatch):
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: request.param == "from the host")
	model, path = exported
	return model, load_onnx(path) if request.param == "onnx" else load_on_stand_in(path)[0]


def test_results_come_in_order_from_a_source_that_reuses_its_buffer(loaded):
	_, module = loaded
	batches = [torch.randn(1 + step % 3, 6) for step in range(60)]
	buffer = torch.empty(3, 6)
	results = list(module.map(buffer[: len(x)].copy_(x) for x in batches))
	assert_close(results, [module(x) for x in batches], rtol=0, atol=0)


def test_batches_are_read_as_samples_are(loaded):
	model, module = loaded
	x = torch.randn(7, 6)
	y = torch.arange(7)
	assert_close(torch.cat(list(module.map(DataLoader(TensorDataset(x, y), batch_size=3)))), model(x))
	forms = [x, (x,), [x], (x, y), {"x": x}, {"x": x, "labels": y}, {"image": x, "label": y}]
	assert_close(list(module.map(forms)), [model(x)] * len(forms))
	assert_close(next(module.map([{"image": x.numpy(), "label": y.numpy()}])), model(x).numpy())
	assert not list(module.map([]))


def test_constants_are_the_examples_and_no_argument_passes_for_a_label(tmp_path):
	x = torch.randn(2, 6)
	export_onnx(Masked(None), x, tmp_path / "model.onnx", kwargs={"scale": 3})
	module = load_onnx(tmp_path / "model.onnx")
	assert_close(list(module.map([x, {"x": x, "scale": 3}])), [x * 3] * 2)
	for name, value in (("mask", x), ("scale", 2)):
		with pytest.raises(ExportError, match=f"{name} is .*fixes it"):
			next(module.map([{"x": x, name: value}]))


@pytest.mark.parametrize(
	("bad", "error", "message"),
	[
		(lambda: torch.randn(9, 6), ExportError, "(?s)axis 0 of x is 9.*in batch 3"),
		(lambda: "x", ExportError, "(?s)x is a str.*in batch 3"),
		(lambda: 1 / 0, ZeroDivisionError, "by zero"),
	],
)
def test_an_error_comes_after_the_results_before_it(loaded, bad, error, message):
	model, module = loaded
	x = torch.randn(5, 2, 6)
	results = module.map(bad() if step == 3 else x[step] for step in range(5))
	assert_close(list(itertools.islice(results, 3)), list(model(x[:3])))
	with pytest.raises(error, match=message):
		next(results)
	assert_close(module(x[4]), model(x[4]))


def test_an_endless_source_is_read_only_a_little_ahead(loaded, gpu):
	model, module = loaded
	steps = itertools.count()
	results = module.map(torch.full((2, 6), float(step)) for step in steps)
	assert_close(next(results), model(torch.zeros(2, 6)))
	results.close()
	assert next(steps) == 1 + module.ahead <= 3 and gpu.current_stream() is gpu.streams[0]


def test_the_host_waits_for_its_own_batch_and_no_later_one(exported, load_on_stand_in, gpu, monkeypatch):
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: True)
	engine, _ = load_on_stand_in(exported[1])
	running = [gpu.runs - gpu.finished for _ in engine.map(torch.randn(8, 2, 6))]
	assert running[1:] == [2] * 5 + [1, 0] and gpu.streams[0].last_run == 0
