"""The engine cache, and refits."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from helpers import BATCH, QUIET, ROOT, assert_matches, convnet, mlp
from onnx_files import dense
from stand_in import StandIn

from torch2trtkit import ExportError, VerificationError, build_engine, export_engine, load_engine
from torch2trtkit.backend import client

X = torch.randn(2, 6)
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
def test_an_unchanged_export_makes_no_build(tmp_path, monkeypatch, best_status):
	code = "import torch, helpers as h, torch2trtkit as t; torch.manual_seed(0); import sys; "
	code += "t.export_engine(h.mlp(), torch.ones(2, 6), sys.argv[1], dynamic_axes=h.BATCH)"
	first = tmp_path / "first.engine"
	second = tmp_path / "second.engine"
	subprocess.run([sys.executable, "-c", code, first], cwd=ROOT / "tests", check=True)
	monkeypatch.setattr(client, "build", lambda *_: pytest.fail("it was built again"))
	export = export_engine(mlp(), X, second, dynamic_axes=BATCH, build=QUIET)
	assert (export.status, export.report.origin) == (best_status, "cache")
	assert first.read_bytes() == second.read_bytes()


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
