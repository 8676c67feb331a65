"""Real builds, and every way in which a build can fail."""

import os
import signal
import sys
import threading
import time
from _thread import interrupt_main
from dataclasses import replace

import pytest
import torch
from helpers import BATCH, QUIET, ROOT, mlp, refused, snapshot

from torch2trtkit import BuildOptions, ExportError, export_engine
from torch2trtkit.backend import client, progress
from torch2trtkit.backend.library import Environment
from torch2trtkit.backend.process import TimedOut

X = torch.randn(2, 6)


@pytest.fixture
def faulty(builder, tmp_path_factory, monkeypatch):
	"""Options whose builder has a fault. `faulty.marker` gets the worker's pid when the build starts."""

	def options(fault, **more):
		python = [sys.executable, str(ROOT / "tests" / "faulty_python.py"), fault, str(options.marker)]
		return BuildOptions(**{"python": python, "progress": False, "timing_cache": False, **more})

	options.marker = tmp_path_factory.mktemp("worker") / "pid"
	monkeypatch.setenv("FAULTY_PACKAGE", builder.package)
	return options


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
	path = tmp_path_factory.mktemp("é earlier") / "model.engine"
	return export_engine(mlp(), X, path, dynamic_axes=BATCH, build=QUIET)


def assert_gone(marker):
	with pytest.raises(ProcessLookupError):
		os.kill(int(marker.read_text()), 0)


@pytest.mark.builds
def test_an_export_is_a_bare_plan_with_its_companions(earlier, best_status):
	assert earlier.status == best_status
	assert (earlier.report.not_run is None) == (best_status == "verified")
	assert sorted(snapshot(earlier.engine_path.parent)) == [
		f"model.engine{end}" for end in ("", ".json", ".npz", ".onnx")
	]
	assert earlier.engine_path.read_bytes()[1:4] == b"trt"


@pytest.mark.builds
@pytest.mark.parametrize(
	("fault", "message"),
	[
		("crash", r"(?s)crashed with SIGSEGV.*helpers.py:\d+ in.*Rewrite.*check that the driver"),
		("killed", "SIGKILL, most likely because memory ran out(?s:.*)Free some memory"),
		("bad_alloc", "ran out of memory(?s:.*)Free some memory"),
		("gpu memory", "ran out of memory(?s:.*)OutOfMemory"),
		("none", "could not build the engine"),
		("size from data", "Take that size from an input's shape"),
		("no tactic", r"(?s)helpers.py:\d+ in.*any implementation.*the real cause"),
		("inconsistent", "do not work out over the whole of a profile"),
		("hang", "time limit of 15 s(?s:.*)time_limit="),
	],
)
def test_a_failed_build_says_why_and_leaves_the_previous_files(fault, message, faulty, earlier):
	before = snapshot(earlier.engine_path.parent)
	with refused(message):
		export_engine(mlp(), X, earlier.engine_path, build=faulty(fault, time_limit=15 if fault == "hang" else 300))
	assert snapshot(earlier.engine_path.parent) == before
	assert_gone(faulty.marker)


@pytest.fixture
def interruptible():
	"""A shell starts a background job with SIGINT ignored."""
	previous = signal.signal(signal.SIGINT, signal.default_int_handler)
	yield
	signal.signal(signal.SIGINT, previous)


@pytest.mark.builds
def test_ctrl_c_ends_the_worker(faulty, export_mlp, tmp_path, interruptible):
	def interrupt():
		deadline = time.monotonic() + 120
		while not (faulty.marker.exists() and faulty.marker.read_text()):
			if time.monotonic() > deadline:
				return
			time.sleep(0.05)
		interrupt_main()

	threading.Thread(target=interrupt, daemon=True).start()
	with pytest.raises(KeyboardInterrupt):
		export_mlp(build=faulty("hang"))
	assert_gone(faulty.marker)
	assert snapshot(tmp_path) == {}


@pytest.mark.builds
def test_plain_progress_lines_and_a_builder_that_prints(faulty, export_mlp, capsys, monkeypatch, best_status):
	monkeypatch.setattr(progress, "LINE_INTERVAL", 0.2)
	assert export_mlp(build=faulty("chatter", progress=True)).status == best_status
	printed = capsys.readouterr()
	lines = [line for line in printed.err.splitlines() if line.startswith("Building with TensorRT")]
	assert len(lines) >= 3 and "done in" in lines[-1]
	assert printed.out == "" and "\x1b" not in printed.err


@pytest.mark.builds
def test_profiles_and_options(export_mlp, best_status):
	options = replace(QUIET, workspace=2**28, optimization_level=1, tf32=False)
	profiles = [{"x": {0: (1, 2, 4)}}, {"x": {0: (8, 16, 32)}}]
	assert export_mlp(dynamic_axes=profiles, build=options).status == best_status


@pytest.mark.builds
def test_a_target_that_is_not_installed_is_refused(builder, export_mlp):
	other = "10.3" if builder.version.startswith("8.6") else "8.6"
	with refused(rf"(?s)can build for TensorRT {other}.*only for itself.*export_onnx"):
		export_mlp(target=other)


def test_a_python_that_does_not_exist(export_mlp, tmp_path):
	with refused("could not start"):
		export_mlp(build=BuildOptions(python=tmp_path / "python"))


@pytest.mark.parametrize(
	("name", "value"),
	[
		("workspace", "4GiB"),
		("optimization_level", 9),
		("time_limit", 0),
		("timing_cache", 1),
		("plugins", "lib.so"),
		("log", 3),
		("bisect", -1),
		("reproducer", True),
	],
)
def test_bad_options(name, value):
	with refused(f"`{name}` is"):
		BuildOptions(**{name: value})


def test_a_build_that_fails_with_a_timing_cache_is_tried_without(tmp_path, monkeypatch):
	def ask(request, *rest):
		if request["timing_cache"]:
			raise ExportError("TensorRT's process crashed with SIGSEGV.")
		return {"notes": []}

	monkeypatch.setattr(client, "ask", ask)
	cache = tmp_path / "cache"
	cache.write_bytes(b"damaged")
	classic = Environment("tensorrt", "10.3.0", "Linux x86_64", "Orin", "8.7")
	job = {"onnx": "a.onnx", "engine": "a.engine"}
	assert "succeeded without it" in client.build(classic, job, replace(QUIET, timing_cache=cache))["notes"][0]


@pytest.mark.gpu
def test_the_timing_cache_is_never_fatal(builder, engine_path, tmp_path):
	if builder.rtx:
		pytest.skip("TensorRT-RTX has no timing cache")
	cache = tmp_path / "cache"

	def notes(path):
		model = torch.nn.Conv2d(3, 4, 3)
		x = torch.randn(1, 3, 8, 8)
		export = export_engine(model, x, engine_path, build=replace(QUIET, timing_cache=path))
		assert export.status == "verified"
		return " ".join(export.report.notes)

	cache.write_bytes(junk := bytes(range(256)))
	assert "is not a timing cache" in notes(cache) and cache.read_bytes() == junk
	own = cache.rename(cache.with_suffix(".timings"))
	assert "could not be used" in notes(own) and own.read_bytes() != junk
	assert "could not be used" not in notes(own)
	assert "could not be written" in notes(own / "below a file")


def test_a_slow_worker_is_not_taken_for_a_missing_tensorrt():
	assert "not a TensorRT package" in client.find("numpy", QUIET).what
	options = replace(QUIET, python=[sys.executable, "-c", "import time; time.sleep(60)"], time_limit=0.2)
	with pytest.raises(TimedOut):
		client.find("tensorrt", options)
