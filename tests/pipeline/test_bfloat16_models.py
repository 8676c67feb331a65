"""Models that compute in bfloat16 themselves."""

import json

import numpy as np
import pytest
import torch
from helpers import BATCH, QUIET, Net, assert_matches, mlp
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.tools.triton import write_repository

ROUNDING = 3e-2


def rows(count):
	return torch.randn(count, 6).bfloat16()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
def test_the_loaded_module_takes_and_returns_bfloat16(precision, exported):
	model = mlp().bfloat16()
	loaded = exported(model, rows(4), samples=[rows(8), rows(8), rows(1)], precision=precision)
	assert_matches(loaded, model, rows(3) / 2, tolerance=ROUNDING)
	assert model.a.weight.dtype == torch.bfloat16


def test_the_files_hold_float32(onnx_path, tmp_path):
	export = export_onnx(mlp().bfloat16(), rows(4), onnx_path, target="8.5")
	assert export.report.tolerance == 5e-2 and any("as float32" in note for note in export.report.notes)
	(output,) = json.loads(onnx_path.with_name("model.onnx.json").read_text())["outputs"]
	assert (output["dtype"], output["model_dtype"]) == ("float32", "bfloat16")
	with np.load(f"{onnx_path}.npz") as vectors:
		assert {array.dtype.name for array in vectors.values()} == {"float32", "uint8"}
	write_repository(onnx_path, tmp_path / "models", "net", 1, 0)
	assert (tmp_path / "models/net/config.pbtxt").read_text().count("TYPE_FP32") == 2


def under_autocast(model, x):
	with torch.autocast(x.device.type, dtype=torch.bfloat16):
		y = model.body(x.float())
	return y, y.softmax(1).half(), x.float() + 1


def test_autocast_and_mixed_dtypes(exported):
	model = Net(under_autocast, body=mlp())
	loaded = exported(model, rows(4).half(), dynamic_axes=BATCH, precision="bf16")
	assert_matches(loaded, model, rows(3).half(), tolerance=ROUNDING)


def averaging():
	return Net(lambda m, x: m.mean.mul_(0.5).add_(x) * 2, mean=nn.Buffer(torch.ones(1, 6))).bfloat16()


def test_state_in_bfloat16(exported):
	model = averaging()
	module = exported(model, rows(1))
	for x in rows(3):
		assert_matches(module, model, x[None], tolerance=ROUNDING)


@pytest.mark.builds
def test_a_build_of_the_onnx_file_keeps_the_dtypes(onnx_path, engine_path, build_file):
	model = mlp().bfloat16()
	export_onnx(model, rows(4), onnx_path, precision="bf16")
	build_file(onnx_path)
	assert_matches(load_onnx(engine_path), model, rows(4), tolerance=ROUNDING)


@pytest.mark.gpu
@pytest.mark.parametrize(
	"make",
	[lambda: mlp().bfloat16(), lambda: Net(under_autocast, body=mlp()), averaging],
	ids=["all", "autocast", "state"],
)
def test_an_engine_takes_and_returns_bfloat16(make, engine_path):
	model = make().cuda()
	assert export_engine(model, rows(1).cuda(), engine_path, precision="fp16", build=QUIET).status == "verified"
	engine = load_engine(engine_path)
	for _ in range(20):  # the later calls replay a CUDA graph
		assert_matches(engine, model, rows(1).cuda(), tolerance=2 * ROUNDING)
	x = rows(1).cuda()
	assert_matches(lambda x: engine.bind(x)(), model, x, tolerance=2 * ROUNDING)
