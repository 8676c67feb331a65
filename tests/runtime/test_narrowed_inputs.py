"""int64 inputs on a TensorRT that has only int32."""

from dataclasses import replace

import pytest
import torch
from helpers import QUIET, Pair, assert_matches
from stand_in import StandIn

from torch2trtkit import ExportError, export_engine, load_engine
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.runtime.integers import narrowed_inputs, require_int32
from torch2trtkit.spec import targets


def timed_tokens():
	model = Pair(lambda m, x, y: m.embed(x) * (y.float() / 1e9)[:, None], embed=torch.nn.Embedding(9, 4))
	return model, (torch.tensor([1, 8]), torch.tensor([10**9, -(2**31)]))


def test_only_inputs_read_as_numbers_are_checked_and_only_on_tensorrt_8(monkeypatch, engine_path):
	StandIn(monkeypatch)
	export_engine(*timed_tokens(), engine_path, build=QUIET)
	manifest = Manifest.read(Files(engine_path, has_engine=True))
	assert narrowed_inputs(manifest) == []
	manifest = replace(manifest, built_with=replace(manifest.built_with, version="8.5.3.1"))
	assert narrowed_inputs(manifest) == ["y"]
	assert narrowed_inputs(replace(manifest, checked_integers=None)) == ["x", "y"]


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 2**40])
def test_the_first_value_beyond_int32_raises(value):
	require_int32({"t": torch.tensor([2**31 - 1, -(2**31)]), "none": torch.zeros(0).long()}, ["t", "none"])
	with pytest.raises(ExportError, match=f"t holds {value}"):
		require_int32({"t": torch.tensor([0, value])}, ["t"])


@pytest.mark.gpu
def test_an_engine_is_right_or_raises(builder, engine_path):
	model, (x, y) = timed_tokens()
	export_engine(model, (x, y), engine_path, build=QUIET)
	engine = load_engine(engine_path)
	assert_matches(engine, model, x, y, tolerance=1e-3)
	x = x.cuda()
	y = y.cuda()
	bound = engine.bind(x, y)
	for _ in range(30):  # after which the call is repeated with no checks before the launch
		engine(x, y)
	y.add_(2**33)
	for call in (bound, lambda: engine(x, y)):
		if targets.find(builder.target).int64:
			torch.testing.assert_close(call(), model.cuda()(x, y))
		else:
			with pytest.raises(ExportError, match="y holds"):
				call()
