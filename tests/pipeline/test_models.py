"""Models in any state, bfloat16 included, export and are left in it."""

import json
import logging
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import BATCH, QUIET, Net, assert_matches, convnet, mlp
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.tools.triton import write_repository

X = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))


def test_train_mode_exports_as_eval_and_is_left_as_found(exported):
	body = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.5), nn.BatchNorm1d(6))
	model = Net(lambda m, x: m.body(x), body=body).train()
	x = torch.randn(4, 6)
	body[3].eval()
	modes = [module.training for module in model.modules()]
	tensors = {name: (tensor, tensor.clone()) for name, tensor in model.state_dict(keep_vars=True).items()}
	states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()

	loaded = exported(model, x, dynamic_axes=BATCH)

	assert [module.training for module in model.modules()] == modes
	for name, tensor in model.state_dict(keep_vars=True).items():
		assert tensor is tensors[name][0] and torch.equal(tensor, tensors[name][1])
	assert torch.equal(torch.get_rng_state(), states[0])
	assert (random.getstate(), np.random.get_state()[1].tolist()) == states[1:]
	assert_matches(loaded, model.eval(), x)


def test_a_model_whose_eval_merges_weights_gets_them_back(exported):
	class Merging(nn.Linear):
		merged = False

		def train(self, mode=True):
			if self.merged == mode:
				self.weight.data += -1 if mode else 1
				self.merged = not mode
			return super().train(mode)

	model = Merging(6, 3)
	weight = model.weight.detach().clone()
	loaded = exported(model, X)
	assert not model.merged
	torch.testing.assert_close(model.weight, weight)
	assert_matches(loaded, model.eval(), X)


class Trainable(nn.Sequential):
	def train(self, data="coco.yaml", epochs=100):
		raise AssertionError("a training run would start")


class Delegating(nn.Sequential):
	def train(self, *args, **kwargs):
		return self.trainer.train(*args, **kwargs)


@pytest.mark.parametrize("kind", [Trainable, Delegating])
@pytest.mark.parametrize("inside", [False, True])
def test_a_method_train_that_trains_is_not_called(kind, inside, exported):
	model = kind(linear := nn.Linear(6, 3), nn.Dropout(0.5))
	model = nn.Sequential(model) if inside else model
	loaded = exported(model, X)
	assert all(module.training and "train" not in vars(module) for module in model.modules())
	assert_matches(loaded, linear, X)


def test_exports_in_threads_take_turns(tmp_path):
	models = [nn.Sequential(*(nn.Linear(4, 4) for _ in range(1 + 3 * n))) for n in range(3)]
	x = torch.randn(1, 4)
	stderr = sys.stderr
	forward = nn.LSTM.forward.__code__
	with ThreadPoolExecutor(3) as pool:
		exports = list(pool.map(lambda n: export_onnx(models[n], x, tmp_path / f"{n}.onnx", target="10"), range(3)))
	assert sys.stderr is stderr and nn.LSTM.forward.__code__ is forward and not logging.root.manager.disable
	for model, export in zip(models, exports):
		assert_matches(load_onnx(export.onnx_path), model, x)


@pytest.mark.parametrize(
	"wrap",
	[
		nn.DataParallel,
		torch.compile,
		lambda model: model.compile() or model,
		lambda model: torch.compile(nn.DataParallel(model)),
		lambda model: Net(lambda m, x: m.inner(x), inner=torch.compile(model)),
		lambda model: Net(lambda m, x: m.inner(x), inner=nn.DataParallel(model)),
	],
	ids=["DataParallel", "compile", "Module.compile", "both", "compile inside", "DataParallel inside"],
)
def test_wrappers(wrap, exported):
	model = mlp()
	wrapped = wrap(model)
	keys = list(wrapped.state_dict())
	device = model.a.weight.device
	loaded = exported(wrapped, X, dynamic_axes=BATCH)
	assert list(wrapped.state_dict()) == keys
	assert_matches(loaded, model.forward, torch.randn(5, 6, device=device))


def test_distributed_data_parallel(exported, tmp_path, monkeypatch):
	monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
	torch.distributed.init_process_group("gloo", init_method=(tmp_path / "group").as_uri(), rank=0, world_size=1)
	try:
		model = mlp()
		loaded = exported(nn.parallel.DistributedDataParallel(model), X, dynamic_axes=BATCH)
	finally:
		torch.distributed.destroy_process_group()
	assert_matches(loaded, model, torch.randn(5, 6))


@pytest.mark.parametrize(
	"context", [torch.inference_mode, lambda: torch.autocast("cpu")], ids=["inference", "autocast"]
)
def test_the_callers_context_does_not_reach_the_export(context, onnx_path):
	model = mlp()
	with context():
		export_onnx(model, X, onnx_path, dynamic_axes=BATCH)
	assert_matches(load_onnx(onnx_path), model, torch.randn(5, 6))


def test_the_reference_runs_without_tf32_and_the_switches_come_back(onnx_path):
	def switches():
		return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()

	seen = set()
	torch.set_float32_matmul_precision("medium")
	try:
		export_onnx(Net(lambda m, x: seen.add(switches()) or x @ x.T), X, onnx_path)
		assert seen == {(False, "highest")} and switches() == (True, "medium")
	finally:
		torch.set_float32_matmul_precision("highest")


@pytest.mark.slow
def test_weights_over_2_gb(onnx_path):
	model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(9)))
	x = torch.randn(1, 8192)
	export_onnx(model, x, onnx_path)
	weights = onnx_path.with_name("model.onnx.data")
	assert weights.stat().st_size > 2**31
	assert_matches(load_onnx(onnx_path), model, x)

	export_onnx(mlp(), X, onnx_path)
	assert not weights.exists()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_cuda_model_stays_on_cuda(dtype, engine_path):
	model = convnet().to("cuda", dtype)
	x = torch.randn(1, 3, 16, 16, device="cuda", dtype=dtype)
	state = torch.cuda.get_rng_state()
	torch.set_float32_matmul_precision("high")
	try:
		export = export_engine(model, x.cpu(), engine_path, dynamic_axes=BATCH, build=QUIET)
		assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
	finally:
		torch.set_float32_matmul_precision("highest")
	assert export.status == "verified"
	assert all(tensor.is_cuda for tensor in model.state_dict().values())
	assert torch.equal(torch.cuda.get_rng_state(), state)
	assert_matches(load_engine(engine_path), model, torch.cat([x, -x]), tolerance=1e-2)


@pytest.mark.gpu
def test_a_model_that_runs_only_on_cuda(onnx_path):
	model = Net(lambda m, x: m.inner(x) + torch.arange(3, device="cuda"), inner=mlp().cuda())
	export_onnx(model, torch.randn(1, 6).cuda(), onnx_path, dynamic_axes=BATCH)
	assert_matches(load_onnx(onnx_path), model, torch.randn(5, 6).cuda())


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
