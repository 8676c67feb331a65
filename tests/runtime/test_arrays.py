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
from helpers import BATCH, QUIET, Net, Pair
from numpy.testing import assert_allclose, assert_array_equal
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.roi_heads import paste_masks_in_image

from torch2trtkit import ExportError, export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.detection.masks import pasted
from torch2trtkit.runtime import layer
from torch2trtkit.runtime.device import Gpu

MODEL = Pair(lambda m, x, y: {"sum": x + y["rows"].float(), "rows": [y["rows"] * 2]})
EVERY_VERSION = pytest.mark.parametrize("version", ["8", "10", "rtx"])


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


@EVERY_VERSION
def test_numpy_in_and_numpy_out(version, path, any_layer, load_on_stand_in, gpu):
	engine, _ = load_on_stand_in(path, version)
	calls = [arguments(1 + step % 3) for step in range(24)]
	calls += [(x[::-1], {"rows": np.broadcast_to(y["rows"][0], x.shape)}) for x, y in calls[:3]]
	for module in (engine, load_onnx(path)):
		with ThreadPoolExecutor(3) as threads:
			for results in (module.map(calls), threads.map(lambda call, module=module: module(*call), calls)):
				for result, call in zip(list(results), calls, strict=True):
					check(result, *call)
		x, y = calls[0]
		with pytest.raises(ExportError, match=r"(?s)x is .*float64.*astype\('float32'\)"):
			module(x.astype(float), y)
		with pytest.raises(ExportError, match="outside its range"):
			module(*arguments(7))
	assert version == "rtx" or "replay" in gpu.events


@pytest.mark.parametrize("protocol", [["__cuda_array_interface__"], ["__dlpack__", "__dlpack_device__"]])
def test_gpu_arrays_never_reach_the_host(protocol, path, driver, load_on_stand_in, gpu):
	def foreign(array):
		return SimpleNamespace(**{name: getattr(array, name) for name in protocol}, owner=array)

	engine, _ = load_on_stand_in(path)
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


def test_memory_is_used_again_and_freed(path, driver, load_on_stand_in, gpu):
	engine, _ = load_on_stand_in(path, "8")
	blocks = []
	for _ in range(3):
		next(engine.map(arguments() for _ in range(9)))
		assert gpu.finished == gpu.runs
		blocks.append(len(gpu.memory))
	assert blocks[1] == blocks[2]
	with pytest.raises(ExportError, match=r"y\.rows holds 4294967296"):
		engine(arguments()[0], {"rows": np.full((3, 4), 2**32)})
	with pytest.raises(ExportError, match=r"(?s)x is a Tensor.*pass a NumPy array"):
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


class Stateful(Net):
	def __init__(self):
		super().__init__(None)
		self.register_buffer("total", torch.ones(2))

	def forward(self, x, last):
		self.total += x
		last[0] = x * 3
		return x.mul_(2) + self.total


def test_state(export_on_stand_in, any_layer, request):
	path = export_on_stand_in(Stateful(), (torch.randn(2), [torch.randn(2)]))
	for module in (request.getfixturevalue("load_on_stand_in")(path)[0], load_onnx(path)):
		x = np.ones(4, np.float32)
		last = [x[:2].copy()]
		assert_array_equal([module(x[::2], last) for _ in range(3)], [[4, 4], [8, 8], [16, 16]])
		assert type(last[0]) is np.ndarray and [*x, *last[0]] == [8, 1, 8, 1, 12, 12]
		module.reset_state()
		assert_array_equal(module(x[1::2], last), [4, 4])
		with pytest.raises(ExportError, match="share memory"):
			module(x[:2], [x[1:3]])
		with pytest.raises(ExportError, match="read-only"):
			module(np.broadcast_to(x[0], 2), last)


def test_a_strided_gpu_array_is_written_in_place(driver):
	array = driver(np.arange(6))
	array[::-2].copy_(driver(np.int32([7, 8, 9])))
	assert array.tolist() == [0, 9, 2, 8, 4, 7] and array[3:3].numpy().shape == (0,)


@pytest.mark.slow
def test_a_detector(export_on_stand_in, request):
	torch.manual_seed(0)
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
