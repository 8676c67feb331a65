import functools
import gc
import os

import onnx
import pytest
import torch
from helpers import OLD, QUIET, assert_matches, mlp
from hypothesis import settings
from stand_in import StandIn

from torch2trtkit import ExportError, VerificationError, build_engine, export_engine, export_onnx, load_onnx
from torch2trtkit.backend.library import RTX_GPUS
from torch2trtkit.engine.builder import choose_builder
from torch2trtkit.passes import captured

pytest_plugins = ["pytester", "slow_share"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000, 10, 10)  # tracing makes so many objects that collections would take a tenth of the time


@functools.cache
def find_builder():
	try:
		return choose_builder(None, QUIET)[0]
	except ExportError:
		return None


def why_no_gpu():
	builder = find_builder()
	if not torch.cuda.is_available():
		return "needs an NVIDIA GPU"
	if builder is None:
		return "needs TensorRT"
	if builder.rtx and builder.compute_capability not in RTX_GPUS:
		return f"TensorRT-RTX does not support the {builder.gpu}"
	return None


def pytest_itemcollected(item):
	if "built" in item.fixturenames:
		item.add_marker("builds")


def pytest_runtest_setup(item):
	if item.get_closest_marker("builds") and find_builder() is None:
		(pytest.fail if os.environ.get("CI") else pytest.skip)("needs a TensorRT that can build: install [rtx]")
	if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
		pytest.skip(reason)
	if item.get_closest_marker("old") and not OLD.exists():
		pytest.skip("needs the environments of `make test-old`")


@pytest.fixture(autouse=True)
def seed():
	torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
	with pytest.MonkeyPatch.context() as patch:
		patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
		yield


@pytest.fixture(autouse=True)
def engine_cache(tmp_path_factory, monkeypatch):
	"""No test gets an engine that another has built."""
	monkeypatch.setenv("TORCH2TRTKIT_CACHE", str(folder := tmp_path_factory.mktemp("engines")))
	return folder


@pytest.fixture
def builder():
	return find_builder()


@pytest.fixture
def best_status():
	"""What a sound export comes out as on this machine."""
	return "built" if why_no_gpu() else "verified"


@pytest.fixture
def onnx_path(tmp_path):
	return tmp_path / "model.onnx"


@pytest.fixture
def engine_path(tmp_path):
	return tmp_path / "model.engine"


@pytest.fixture
def stand_in(monkeypatch):
	return StandIn(monkeypatch)


@pytest.fixture
def exported(onnx_path):
	"""Exports to `onnx_path`, and returns the loaded module. Here and below, other options go to the export."""
	return lambda model, args, **options: load_onnx(export_onnx(model, args, onnx_path, **options).onnx_path)


@pytest.fixture
def assert_converts(exported):
	"""Compares the loaded module with the model on each of the `calls`: its arguments, or the shape of a random one."""

	def export(model, example, calls, within=1e-4, **options):
		loaded = exported(model, example, **options)
		for call in calls:
			args = call if isinstance(call, tuple) else (call,)
			if not any(map(torch.is_tensor, args)):
				args = (torch.randn(args),)
			assert_matches(loaded, model, *args, tolerance=within)
		return loaded

	return export


@pytest.fixture
def refusal(onnx_path):
	"""Returns the message of the export's error, which must `match`."""

	def export(model, args, match=None, kind=ExportError, **options):
		with pytest.raises(kind, match=match) as error:
			export_onnx(model, args, onnx_path, **options)
		return str(error.value)

	return export


@pytest.fixture
def mismatch(refusal):
	"""A refusal that must come from the verification."""
	return functools.partial(refusal, kind=VerificationError)


@pytest.fixture
def built(engine_path, best_status):
	"""Exports to `engine_path`, which must give the best status, and returns the export."""

	def export(model, args, **options):
		result = export_engine(model, args, engine_path, build=QUIET, **options)
		assert result.status == best_status
		return result

	return export


@pytest.fixture
def plant(monkeypatch):
	"""Has `fault` change the graph after it is lowered."""

	def plant(fault):
		lower = captured.lower
		monkeypatch.setattr(captured, "lower", lambda model, *rest: (lower(model, *rest), fault(model.graph)))

	return plant


@pytest.fixture
def checked(onnx_path):
	"""Exports to `onnx_path`, which must give valid ONNX, and returns the export."""

	def export(model, args, target="10", **options):
		result = export_onnx(model, args, onnx_path, target=target, **options)
		onnx.checker.check_model(onnx_path, full_check=True)
		return result

	return export


@pytest.fixture
def fp16(checked):
	return functools.partial(checked, precision="fp16")


@pytest.fixture
def build_file(engine_path):
	"""Builds an ONNX file into `engine_path`."""
	return lambda path, **options: build_engine(path, engine_path, build=QUIET, **options)


@pytest.fixture
def export_mlp(engine_path):
	"""Exports to `engine_path`, for the tests in which any model will do."""
	return lambda **options: export_engine(mlp(), torch.randn(2, 6), engine_path, **options)
