"""The profile for the smallest size alone."""

from dataclasses import replace

import pytest
import torch
from helpers import BATCH, QUIET, Net, assert_matches, mlp
from stand_in import StandIn
from torch import nn

from torch2trtkit import ExportError, VerificationError, build_engine, export_engine, load_engine, verify_engine
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.backend import client
from torch2trtkit.tools.bench import bench
from torch2trtkit.tools.inspection import inspect_file
from torch2trtkit.tools.triton import write_repository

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


def test_it_is_built_verified_shown_and_served(engine_path, tmp_path, monkeypatch):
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


def test_the_switch_and_the_cache(engine_path, tmp_path, monkeypatch):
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
