"""Fixtures that export on the stand-in builder, and load on the stand-ins for TensorRT and CUDA."""

import functools
import gc
import shutil

import pytest
import torch
from helpers import edit_manifest
from stand_in import StandIn
from stand_in_cuda import Gpu
from stand_in_tensorrt import ALIGNMENT, TensorRT

from torch2trtkit import BuildOptions, export_engine, load_engine
from torch2trtkit.backend.library import CLASSIC, RTX, system
from torch2trtkit.runtime import launcher, layer, transfers, with_torch

VERSIONS = {"8": (CLASSIC, "8.5.3.1"), "10": (CLASSIC, "10.3.0"), "rtx": (RTX, "1.1.1")}


@pytest.fixture(scope="session")
def export_on_stand_in(tmp_path_factory):
	"""A function that exports a model, and returns the engine's path."""

	def export(model, args, **options):
		path = tmp_path_factory.mktemp("stand-in") / "model.engine"
		with pytest.MonkeyPatch.context() as patch:
			StandIn(patch)
			export_engine(model, args, path, build=BuildOptions(progress=False, cache=False), **options)
		return path

	return export


@pytest.fixture
def gpu(monkeypatch):
	"""The stand-in for CUDA. A test fails if it has seen a fault."""
	real = with_torch.TorchGpu
	monkeypatch.setattr(with_torch, "TorchGpu", lambda device: real(torch.device("cpu")))
	monkeypatch.setattr(launcher, "_ALIGNMENT", ALIGNMENT)
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: False)
	monkeypatch.setattr(transfers, "_pinned", torch.clone)
	yield (device := Gpu(monkeypatch))
	while device.memory and gc.collect():  # the driver's stand-in must still be there for the finalizers
		pass
	assert not device.faults


@pytest.fixture(params=["driver", "torch"])
def any_layer(request, monkeypatch):
	"""Runs a test without the layer for torch, and with it."""
	monkeypatch.setattr(layer, "HAS_TORCH", request.param == "torch")


@pytest.fixture
def load_on_stand_in(gpu, monkeypatch, tmp_path):
	"""A function that loads an export as if a TensorRT of `VERSIONS` had built it. It returns that TensorRT too."""

	def load(path, version="10", **options):
		package, number = VERSIONS[version]
		path = shutil.copytree(path.parent, tmp_path / "export") / path.name
		edit_manifest(path, lambda data: data["built_with"].update(package=package, version=number, system=system()))
		trt = TensorRT(monkeypatch, gpu, package, number)
		return load_engine(path, device=0, **options), trt

	return load


@pytest.fixture
def load(path, load_on_stand_in):
	"""Loads the export that a test module has as its fixture `path`."""
	return functools.partial(load_on_stand_in, path)


@pytest.fixture
def engine(load):
	return load()[0]


@pytest.fixture(params=VERSIONS)
def version(request):
	return request.param
