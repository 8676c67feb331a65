"""Engines that another tool has built."""

import numpy as np
import pytest
import torch
from helpers import Pair
from stand_in_tensorrt import Engine, TensorRT

from torch2trtkit import ExportError, load_engine
from torch2trtkit.backend import plan_header

X = np.float32([[1, -2], [3, 4]])


@pytest.fixture(scope="module")
def plans(export_on_stand_in):
	examples = [(torch.randn(rows, 2), torch.randn(rows, 2)) for rows in (1, 8)]
	models = Pair(lambda m, x, y: {"a": x - y, "b": x * y}), Pair(lambda m, x, y: (x - y).nonzero())
	return [export_on_stand_in(model, examples[0], samples=examples[1:]).read_bytes() for model in models]


@pytest.fixture
def load(plans, gpu, monkeypatch, engine_path):
	TensorRT(monkeypatch, gpu, "tensorrt", "10.3.0")
	monkeypatch.setitem(plan_header._MARKS, plans[0][:4], False)

	def load(content):
		engine_path.write_bytes(content)
		return load_engine(engine_path, device=0)

	return load


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("header", [b"", b'\x0e\0\0\0{"stride": 32}'], ids=["trtexec", "ultralytics"])
def test_inputs_go_in_order_or_by_name(header, plans, load, any_layer):
	engine = load(header + plans[0])
	for result in (engine(X, X * 3), engine(y=X * 3, x=X), *engine.map([(X, X * 3)])):
		np.testing.assert_equal(result, {"a": X * -2, "b": X * X * 3})
	with pytest.raises(ExportError, match="axis 0 of x is 10, which is outside"):
		engine(X.repeat(5, 0), X)


def test_a_size_that_depends_on_the_data(plans, load, any_layer):
	engine = load(plans[1])
	assert [len(engine(X, y)) for y in (X, -X, abs(X))] == [0, 4, 1]


def test_what_cannot_be_loaded_is_named(plans, load, engine_path, monkeypatch):
	with pytest.raises(ExportError, match="is not a TensorRT engine"):
		load(b"PK\x03\x04")
	monkeypatch.setattr(Engine, "layout", TensorRT.TensorFormat.CHW4)
	with pytest.raises(ExportError, match="x is a shape, or has a layout"):
		load(plans[0])
	engine_path.with_name(f"{engine_path.name}.json").write_text('{"format": 8, "sta')
	with pytest.raises(ExportError, match="not a readable manifest"):
		load(plans[0])
