"""The engine cache, refits, and the profile for the smallest size alone."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from helpers import BATCH, QUIET, ROOT, Net, assert_matches, convnet, mlp
from onnx_files import dense
from stand_in import StandIn
from torch import nn

from torch2trtkit import ExportError, VerificationError, build_engine, export_engine, load_engine, verify_engine
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.backend import client
from torch2trtkit.tools.bench import bench
from torch2trtkit.tools.inspection import inspect_file
from torch2trtkit.tools.triton import write_repository

REFITTABLE = replace(QUIET, refittable=True)


@pytest.fixture
def origin(tmp_path):
	"""Builds a file with the weights of `seed`, and says where its engine came from."""

	def build(seed=0, options=QUIET, name="model", axes=BATCH, **settings):
		source = dense(tmp_path / f"{name}.onnx", seed)
		export = build_engine(source, tmp_path / f"{name}.engine", dynamic_axes=axes, build=options, **settings)
		return export.report.origin

	return build


@pytest.mark.builds
def test_an_unchanged_export_makes_no_build(tmp_path, export_mlp, monkeypatch, best_status):
	code = "import torch, helpers as h, torch2trtkit as t; torch.manual_seed(0); import sys; "
	code += "t.export_engine(h.mlp(), torch.ones(2, 6), sys.argv[1], dynamic_axes=h.BATCH)"
	first = tmp_path / "first.engine"
	subprocess.run([sys.executable, "-c", code, first], cwd=ROOT / "tests", check=True)
	monkeypatch.setattr(client, "build", lambda *_: pytest.fail("it was built again"))
	export = export_mlp(dynamic_axes=BATCH, build=QUIET)
	assert (export.status, export.report.origin) == (best_status, "cache")
	assert first.read_bytes() == export.engine_path.read_bytes()


def test_any_change_makes_a_build(origin, monkeypatch, stand_in):
	assert [origin(), origin()] == ["build", "cache"]
	assert origin(seed=1) == origin(precision="fp16") == origin(axes={"x": {0: (1, 2, 8)}}) == "build"
	for change in ({"workspace": 2**20}, {"tf32": False}, {"optimization_level": 1}, {"cache": False}):
		assert origin(options=replace(QUIET, **change)) == "build"
	assert origin() == "cache"
	StandIn(monkeypatch, capability="8.9")
	assert origin() == "build"


def test_a_damaged_entry_is_a_miss(origin, engine_cache, stand_in):
	origin()
	(entry,) = engine_cache.iterdir()
	for damaged in (entry.read_bytes()[:-1], b"", b"[]\n", b"\xff"):
		entry.write_bytes(damaged)
		assert origin() == "build"
	assert origin() == "cache"


def test_the_limit_drops_what_was_used_longest_ago(origin, engine_cache, stand_in):
	origin(0)
	small = replace(QUIET, cache_limit=next(engine_cache.iterdir()).stat().st_size * 5 // 2)
	(engine_cache / "notes.txt").write_text("not an entry")
	assert [origin(seed, small) for seed in (1, 0, 2, 0, 1)] == ["build", "cache", "build", "cache", "build"]
	assert sorted(path.suffix for path in engine_cache.iterdir()) == [".cached", ".cached", ".txt"]


def test_concurrent_exports_get_their_own_engines(origin, engine_cache, tmp_path, stand_in):
	origin()
	small = replace(QUIET, cache_limit=next(engine_cache.iterdir()).stat().st_size * 5 // 2)
	with ThreadPoolExecutor(4) as pool:
		list(pool.map(lambda n: origin(n % 3, small, f"m{n}"), range(12)))
	engines = [(tmp_path / f"m{n}.engine").read_bytes() for n in range(12)]
	assert engines == engines[:3] * 4 and len(set(engines)) == 3


def test_an_engine_that_fails_is_not_kept(origin, monkeypatch, engine_cache):
	StandIn(monkeypatch, fault=lambda graph: 1)
	with pytest.raises(VerificationError):
		origin(options=replace(QUIET, bisect=0))
	assert not list(engine_cache.iterdir())


def test_new_weights_are_refitted(origin, stand_in):
	assert [origin(seed, REFITTABLE) for seed in (0, 1, 1)] == ["build", "refit", "cache"]
	assert len(stand_in.builds) == 1


@pytest.mark.parametrize("fault", ["keeps the old weights", "fails"])
def test_a_bad_refit_is_built_anew(fault, origin, monkeypatch, tmp_path, stand_in):
	def refit(builder, previous, job, options):
		if fault == "fails":
			raise ExportError("could not refit the engine.")
		os.replace(previous, job["engine"])
		return {"notes": [], "cannot_run": None}

	monkeypatch.setattr(client, "refit", refit)
	assert [origin(seed, REFITTABLE) for seed in (0, 1, 1)] == ["build", "build", "cache"]
	assert (tmp_path / "model.engine").read_bytes() == (tmp_path / "model.engine.onnx").read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_refit_gives_the_new_results(precision, engine_path):
	x = torch.randn(2, 3, 16, 16)
	export_engine(convnet(), x, engine_path, precision=precision, build=REFITTABLE)
	export = export_engine(model := convnet(), x, engine_path, precision=precision, build=REFITTABLE)
	assert (export.status, export.report.origin) == ("verified", "refit")
	assert_matches(load_engine(engine_path), model.cuda(), x.cuda(), tolerance=1e-2)


FORCED = replace(QUIET, latency_profile=True)


class Gpu(StandIn):
	"""Notes the profiles of each build and run. `broken` is what goes wrong with a second profile."""

	def __init__(self, monkeypatch, broken=None):
		super().__init__(monkeypatch)
		self.broken = broken
		self.profiles = []
		self.ran = set()

	def build(self, builder, job, options):
		self.profiles.append([[shape[0] for shape in profile["x"]] for profile in job["profiles"]])
		if self.broken == "build" and job["profiles"][1:]:
			raise ExportError("it ran out of memory.")
		return super().build(builder, job, options)

	def run(self, engine, built, cases, *rest):
		self.ran |= {(profile, len(inputs["x"])) for profile, inputs in cases}
		gain = 1 + (self.broken == "run" and cases[0][0])
		return [{name: gain * array for name, array in run.items()} for run in super().run(engine, built, cases, *rest)]


def export(path, model=None, axes=BATCH, build=FORCED):
	return export_engine(model or mlp(), torch.randn(2, 6), path, dynamic_axes=axes, build=build)


def wide():
	return Net(lambda m, x: m.b(m.a(x).relu()), a=nn.Linear(6, 1024), b=nn.Linear(1024, 1024))


def test_a_latency_profile_is_built_verified_shown_and_served(engine_path, tmp_path, monkeypatch):
	gpu = Gpu(monkeypatch)
	assert "x [1, 6] also has a profile of its own" in str(export(engine_path, wide(), build=QUIET))
	assert gpu.profiles == [[[1, 4, 8], [1, 1, 1]]] and {(0, 1), (1, 1)} == {run for run in gpu.ran if run[1] == 1}
	assert inspect_file(engine_path, QUIET)["profiles"][1] == {"x": [(1, 6)] * 3}
	for batch in (1, 2):
		bench(engine_path, {"x": (batch, 6)}, 1, QUIET)
	assert [profile for profile, _ in gpu.timed[-2:]] == [1, 0]
	write_repository(engine_path, tmp_path / "models", None, 1, 0)
	config = (tmp_path / "models/model/config.pbtxt").read_text()
	assert 'profile: ["0", "1"]' in config and "dynamic_batching" in config
	gpu.broken = "run"
	with pytest.raises(VerificationError, match="min in the latency profile"):
		verify_engine(engine_path)


def test_the_latency_switch_and_the_cache(engine_path, tmp_path, monkeypatch):
	gpu = Gpu(monkeypatch)
	onnx = export(engine_path, build=QUIET).onnx_path
	builds = [replace(QUIET, latency_profile=wanted) for wanted in (True, False, True)]
	origins = [build_engine(onnx, tmp_path / "other.engine", build=build).report.origin for build in builds]
	assert list(map(len, gpu.profiles[:2])) == [1, 2] and origins[2] == "cache"
	assert all(len(profiles) == 1 for profiles in gpu.profiles[2:])


@pytest.mark.parametrize("axes", [None, {"x": {0: (2, 2, 8)}}, [{"x": {0: (1, 2, 2)}}, {"x": {0: (3, 4, 8)}}]])
def test_shapes_that_get_none(axes, engine_path, monkeypatch):
	Gpu(monkeypatch)
	export(engine_path, axes=axes)
	assert not find_export(engine_path)[1].latency_profile


@pytest.mark.parametrize("broken", ["build", "run"])
def test_a_failure_falls_back(broken, engine_path, monkeypatch):
	gpu = Gpu(monkeypatch, broken)
	result = export(engine_path)
	assert result.status == "verified" and "has no latency profile" in str(result)
	assert list(map(len, gpu.profiles)) == [2, 1] and not find_export(engine_path)[1].latency_profile


@pytest.mark.gpu
def test_on_the_gpu(engine_path):
	model = mlp()
	assert export(engine_path, model).status == verify_engine(engine_path).status == "verified"
	manifest = find_export(engine_path)[1]
	assert len(client.describe(engine_path, manifest.built_with, QUIET)["profiles"]) == 2
	loaded = load_engine(engine_path)
	for batch in (1, 8, 1, 1, 1, 2, 2, 2, 1):
		assert_matches(loaded, model.cuda(), torch.randn(batch, 6).cuda(), tolerance=5e-3)
