import json
import math

import numpy as np
import pytest
import torch
from detectors import picture, tiny
from helpers import QUIET, Net, mlp
from stand_in import StandIn
from torch import nn
from torchvision.models.detection import MaskRCNN

from torch2trtkit import ExportError, Metric, export_engine, export_onnx, validate
from torch2trtkit.cli import main


def indices(found):
	return [miss.index for miss in found]


def make():
	torch.manual_seed(0)
	return mlp()


def data(count=500, planted=317):
	generator = torch.Generator().manual_seed(1)
	for index in range(count):
		yield [torch.randn(2, 6, generator=generator) * (1e6 if index == planted else 1), index]


def test_the_planted_overflow_is_found_and_exporting_again_mends_it(onnx_path):
	model = make().train()
	export_onnx(model, torch.randn(2, 6), onnx_path, precision="fp16", samples=data(4))
	state = torch.get_rng_state()
	result = validate(onnx_path, model, data())
	assert (result.count, indices(result.misses), result.misses[0].error) == (500, [317], math.inf)
	assert "rounded as fp16" in str(result) and "result.missed(data)" in str(result)
	assert model.training and torch.equal(state, torch.get_rng_state())
	gap = Metric(lambda a, b: (a - b).abs().max(), at_most=1e-9)
	assert len(validate(onnx_path, model, data(5), tolerance=gap).misses) == 5
	export_onnx(model, torch.randn(2, 6), onnx_path, precision="fp16", samples=[*data(4), *result.missed(data())])
	assert not validate(onnx_path, model, data()).misses


def test_bad_samples_are_named_and_the_rest_is_compared(engine_path, monkeypatch):
	StandIn(monkeypatch)
	export_engine(make(), x := torch.randn(2, 6), engine_path, build=QUIET)

	def samples():
		yield from (x, torch.randn(3, 6), "text", x * math.nan, {"x": x.numpy()}, x[0])
		raise OSError

	with pytest.warns(UserWarning, match="sample 1: axis 0 of x is 3"):
		result = validate(engine_path, make(), samples())
	assert (result.count, result.misses, indices(result.skipped), result.not_run) == (3, [], [1, 2, 3, 6], None)
	with pytest.raises(ExportError, match="empty"):
		validate(engine_path, make(), [])
	with pytest.warns(UserWarning, match="weights"):
		assert validate(engine_path, mlp(), [x]).misses


def test_near_ties_do_not_hide_a_real_miss(onnx_path):
	model = Net(lambda m, x: m.scores(x).argmax(1), scores=make())
	export_onnx(model, torch.randn(2000, 6), onnx_path, precision="fp16")
	result = validate(onnx_path, model, (torch.randn(2000, 6) * (1e6 if n == 7 else 1) for n in range(30)))
	assert indices(result.misses) == [7] and result.spread["p90"] > 0


def test_state_starts_as_it_was_exported_and_nothing_is_written(engine_path, monkeypatch):
	StandIn(monkeypatch)
	model = Net(lambda m, x: m.a(m.total.add_(x.mul_(2))), a=nn.Linear(6, 3))
	model.register_buffer("total", torch.zeros(2, 6))
	export_engine(model, torch.randn(2, 6), engine_path, build=QUIET)
	monkeypatch.setattr("torch2trtkit.tools.validate._HELD", 4)
	model.total += 1
	result = validate(engine_path, model, samples := torch.ones(9, 2, 6))
	assert (result.count, result.misses) == (9, []) and (samples == 1).all() and (model.total == 1).all()


@pytest.mark.slow
def test_detections_are_matched(onnx_path):
	export_onnx(model := tiny(MaskRCNN), [image := picture(96, 128)], onnx_path, precision="fp16")
	samples = [([image, picture(96, 128, 2)], [{}, {}]), [picture(96, 128, 0) * 6], [image * 0]]
	result = validate(onnx_path, model, samples)
	assert (result.count, indices(result.misses)) == (3, [1])


def test_the_command(onnx_path, tmp_path, capsys):
	export_onnx(make(), torch.randn(2, 6), onnx_path, precision="fp16")
	(tmp_path / "0.npy").write_text("damaged")
	for x, index in data(3, planted=1):
		np.save(tmp_path / f"x{index}.npy", x)
	samples = map(str, sorted(tmp_path.glob("*.npy")))
	assert main(["validate", str(onnx_path), f"{__file__}:make", "--json", "--samples", *samples]) == 1
	found = json.loads(capsys.readouterr().out)
	assert (found["count"], len(found["skipped"])) == (3, 1)
	assert [(miss["error"], miss["files"]) for miss in found["misses"]] == [(None, [str(tmp_path / "x1.npy")])]
