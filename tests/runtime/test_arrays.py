"""NumPy's and other libraries' arrays, with and without the layer for torch."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectors import assert_same_results, picture, tiny
from helpers import BATCH, QUIET, Net, Pair, refused
from numpy.testing import assert_allclose, assert_array_equal
from stand_in_tensorrt import Engine, TensorRT
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.roi_heads import paste_masks_in_image

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.backend import plan_header
from torch2trtkit.detection.masks import pasted
from torch2trtkit.runtime import layer
from torch2trtkit.runtime.device import Gpu

MODEL = Pair(lambda m, x, y: {"sum": x + y["rows"].float(), "rows": [y["rows"] * 2]})


def arguments(rows=3):
	return torch.randn(rows, 4).numpy(), {"rows": torch.randint(-9, 9, (rows, 4)).numpy()}


def tensors(rows):
	x, y = arguments(rows)
	return torch.from_numpy(x), {"rows": torch.from_numpy(y["rows"])}


def check(result, x, y, kind=np.ndarray):
	found = [result["sum"], *result["rows"]]
	assert [(type(a).__name__, a.dtype) for a in found] == [(kind.__name__, "float32"), (kind.__name__, "int64")]
	assert_allclose([array.tolist() for array in found], [x + y["rows"], y["rows"] * 2], atol=1e-6)


@pytest.fixture(scope="module")
def path(export_on_stand_in):
	return export_on_stand_in(MODEL, tensors(1), samples=[tensors(6)])


@pytest.fixture
def driver(gpu, monkeypatch):
	"""A function that uploads an array, where the runtime has no layer for torch."""
	monkeypatch.setattr(layer, "HAS_TORCH", False)
	device = Gpu(0)
	return lambda array: device.take(array).to(device)


def test_numpy_in_and_numpy_out(version, path, any_layer, load, gpu):
	engine, _ = load(version)
	calls = [arguments(1 + step % 3) for step in range(24)]
	calls += [(x[::-1], {"rows": np.broadcast_to(y["rows"][0], x.shape)}) for x, y in calls[:3]]
	for module in (engine, load_onnx(path)):
		with ThreadPoolExecutor(3) as threads:
			for results in (module.map(calls), threads.map(lambda call, module=module: module(*call), calls)):
				for result, call in zip(list(results), calls, strict=True):
					check(result, *call)
		x, y = calls[0]
		with refused(r"(?s)x is .*float64.*astype\('float32'\)"):
			module(x.astype(float), y)
		with refused("outside its range"):
			module(*arguments(7))
	assert version == "rtx" or "replay" in gpu.events


@pytest.mark.parametrize("protocol", [["__cuda_array_interface__"], ["__dlpack__", "__dlpack_device__"]])
def test_gpu_arrays_never_reach_the_host(protocol, driver, load, gpu):
	def foreign(array):
		return SimpleNamespace(**{name: getattr(array, name) for name in protocol}, owner=array)

	engine, _ = load()
	x, y = arguments()
	buffer = driver(x)
	rows = {"rows": foreign(driver(y["rows"]))}
	bound = engine.bind(foreign(buffer), rows)
	gpu.copies.clear()
	results = [engine(foreign(buffer), rows) for _ in range(20)] + [bound()]
	assert set(gpu.copies) == {"DtoD"} and gpu.finished == gpu.runs
	for result in results:
		check(result, x, y, type(buffer))
	buffer.copy_(driver(x * 2))
	check(bound(), x * 2, y, type(buffer))
	check(engine(foreign(buffer[::-1]), y), x[::-1] * 2, y, type(buffer))


def test_memory_is_used_again_and_freed(driver, load, gpu):
	engine, _ = load("8")
	blocks = []
	for _ in range(3):
		next(engine.map(arguments() for _ in range(9)))
		assert gpu.finished == gpu.runs
		blocks.append(len(gpu.memory))
	assert blocks[1] == blocks[2]
	with refused(r"y\.rows holds 4294967296"):
		engine(arguments()[0], {"rows": np.full((3, 4), 2**32)})
	with refused(r"(?s)x is a Tensor.*pass a NumPy array"):
		engine(*tensors(2))
	del engine
	for _ in range(3):  # each finalizer lets go of the next owner
		gc.collect()
	assert not gpu.memory


@pytest.mark.gpu
def test_the_driver_on_a_gpu(builder, engine_path, monkeypatch):
	export_engine(MODEL, tensors(1), engine_path, samples=[tensors(6)], build=QUIET)
	with_torch = load_engine(engine_path)
	monkeypatch.setattr(layer, "HAS_TORCH", False)
	engine = load_engine(engine_path)
	calls = [arguments(1 + step % 3) for step in range(12)]
	for result, (x, y) in zip(engine.map(calls), calls, strict=True):
		on_gpu = torch.from_numpy(x).cuda()
		only_dlpack = SimpleNamespace(__dlpack__=on_gpu.__dlpack__, __dlpack_device__=on_gpu.__dlpack_device__)
		for found in (result, engine(x, y), with_torch(x, y)):
			check(found, x, y)
		for found in (engine(on_gpu, y)["sum"], engine(only_dlpack, y)["sum"]):
			assert torch.from_dlpack(found).data_ptr() == torch.as_tensor(found).data_ptr() == found.data_ptr()
			assert_allclose(with_torch(found, y)["sum"].cpu(), x + 2 * y["rows"], atol=1e-5)


def stateful(m, x, y):
	m.total += x
	y[0] = x * 3
	return x.mul_(2) + m.total


def test_state(export_on_stand_in, any_layer, request):
	model = Pair(stateful, total=torch.nn.Buffer(torch.ones(2)))
	path = export_on_stand_in(model, (torch.randn(2), [torch.randn(2)]))
	for module in (request.getfixturevalue("load_on_stand_in")(path)[0], load_onnx(path)):
		x = np.ones(4, np.float32)
		last = [x[:2].copy()]
		assert_array_equal([module(x[::2], last) for _ in range(3)], [[4, 4], [8, 8], [16, 16]])
		assert type(last[0]) is np.ndarray and [*x, *last[0]] == [8, 1, 8, 1, 12, 12]
		module.reset_state()
		assert_array_equal(module(x[1::2], last), [4, 4])
		with refused("share memory"):
			module(x[:2], [x[1:3]])
		with refused("read-only"):
			module(np.broadcast_to(x[0], 2), last)


def test_a_strided_gpu_array_is_written_in_place(driver):
	array = driver(np.arange(6))
	array[::-2].copy_(driver(np.int32([7, 8, 9])))
	assert array.tolist() == [0, 9, 2, 8, 4, 7] and array[3:3].numpy().shape == (0,)
	with pytest.raises((BufferError, RuntimeError), match="device"):  # the capsule says that it is on the GPU
		np.from_dlpack(array)


@pytest.mark.slow
def test_a_detector(export_on_stand_in, request):
	model = tiny(MaskRCNN)
	images = [picture(96, 128, seed) for seed in range(2)]
	path = export_on_stand_in(model, (images,))
	driver = request.getfixturevalue("driver")
	engine, _ = request.getfixturevalue("load_on_stand_in")(path)
	for given in (torch.Tensor.numpy, lambda image: driver(image.numpy())):

		def run(images, given=given):
			results = engine(list(map(given, images)))
			assert {type(array) for array in results[0].values()} == {type(given(images[0]))}
			return [{key: torch.tensor(array.tolist()) for key, array in one.items()} for one in results]

		assert assert_same_results(run, model, [*images, images[0]]) > 10


def test_masks_are_pasted_as_torchvision_does():
	masks = torch.rand(40, 7, 7)
	boxes = (torch.rand(40, 2, 2).sort(1).values * torch.tensor([50, 30])).flatten(1)
	expected = paste_masks_in_image(masks[:, None], boxes, (30, 50))
	assert_allclose(pasted(masks.numpy(), boxes.numpy(), (30, 50)), expected, atol=1e-5)


def test_a_process_with_no_torch_and_no_exporter(onnx_path):
	export_onnx(Net(lambda m, x: x.cumsum(0)), torch.randn(2, 3), onnx_path, dynamic_axes=BATCH)
	script = """
import sys
sys.modules.update(dict.fromkeys(["onnxscript", "rich", "safetensors", "torch", "torchvision"]))
import numpy, torch2trtkit, torch2trtkit.detection.module
print(*next(torch2trtkit.load_onnx(sys.argv[1]).map([numpy.ones((3, 3), "float32")]))[:, 0])
"""
	assert subprocess.check_output([sys.executable, "-c", script, onnx_path], text=True) == "1.0 2.0 3.0\n"


# Engines that another tool has built

X = np.float32([[1, -2], [3, 4]])


@pytest.fixture(scope="module")
def plans(export_on_stand_in):
	examples = [(torch.randn(rows, 2), torch.randn(rows, 2)) for rows in (1, 8)]
	models = Pair(lambda m, x, y: {"a": x - y, "b": x * y}), Pair(lambda m, x, y: (x - y).nonzero())
	return [export_on_stand_in(model, examples[0], samples=examples[1:]).read_bytes() for model in models]


@pytest.fixture
def load_plan(plans, gpu, monkeypatch, engine_path):
	TensorRT(monkeypatch, gpu, "tensorrt", "10.3.0")
	monkeypatch.setitem(plan_header._MARKS, plans[0][:4], False)

	def load(content):
		engine_path.write_bytes(content)
		return load_engine(engine_path, device=0)

	return load


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("header", [b"", b'\x0e\0\0\0{"stride": 32}'], ids=["trtexec", "ultralytics"])
def test_inputs_go_in_order_or_by_name(header, plans, load_plan, any_layer):
	engine = load_plan(header + plans[0])
	for result in (engine(X, X * 3), engine(y=X * 3, x=X), *engine.map([(X, X * 3)])):
		np.testing.assert_equal(result, {"a": X * -2, "b": X * X * 3})
	with refused("axis 0 of x is 10, which is outside"):
		engine(X.repeat(5, 0), X)


def test_a_size_that_depends_on_the_data(plans, load_plan, any_layer):
	engine = load_plan(plans[1])
	assert [len(engine(X, y)) for y in (X, -X, abs(X))] == [0, 4, 1]


def test_what_cannot_be_loaded_is_named(plans, load_plan, engine_path, monkeypatch):
	with refused("is not a TensorRT engine"):
		load_plan(b"PK\x03\x04")
	monkeypatch.setattr(Engine, "layout", TensorRT.TensorFormat.CHW4)
	with refused("x is a shape, or has a layout"):
		load_plan(plans[0])
	engine_path.with_name(f"{engine_path.name}.json").write_text('{"format": 8, "sta')
	with refused("not a readable manifest"):
		load_plan(plans[0])
