"""Stored exports: what is refused on loading."""

import shutil

import pytest
import torch
from helpers import BATCH, QUIET, edit_manifest, mlp, refused, snapshot

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx, verify_engine
from torch2trtkit.backend.library import Environment

X = torch.randn(2, 6)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
	folder = tmp_path_factory.mktemp("original")
	export_engine(mlp(), X, folder / "model.engine", dynamic_axes=BATCH, build=QUIET)
	return folder


@pytest.fixture
def stored(original, tmp_path):
	return shutil.copytree(original, tmp_path / "copy") / "model.engine"


@pytest.mark.builds
@pytest.mark.parametrize("open_engine", [load_engine, verify_engine])
@pytest.mark.parametrize(
	("damage", "message"),
	[
		(lambda blob: b"", "is empty"),
		(lambda blob: blob[:100], r"is cut short: it has 100 of \d+ bytes"),
		(lambda blob: blob[:-1] + bytes([blob[-1] ^ 1]), "is damaged, or is not the file"),
	],
)
def test_a_damaged_engine(stored, open_engine, damage, message):
	stored.write_bytes(damage(stored.read_bytes()))
	with refused(f"(?s){message}.*built for: TensorRT.*export again"):
		open_engine(stored)


@pytest.mark.builds
@pytest.mark.parametrize("open_engine", [load_engine, verify_engine])
@pytest.mark.parametrize(
	("change", "message"),
	[
		({"version": "9.9.9"}, "another TensorRT version.*built for: .*9.9.9"),
		({"system": "Windows AMD64"}, "operating system.*Windows"),
	],
)
def test_an_engine_from_elsewhere(stored, open_engine, change, message, builder):
	edit_manifest(stored, lambda data: data["built_with"].update(change))
	with refused(f"(?s){message}.*here: {builder.library}.*Export again on this machine"):
		open_engine(stored)


def test_classic_engines_are_tied_to_their_gpu_and_rtx_engines_are_not():
	def conflict(package):
		built, here = (Environment(package, "1.2.3", "Linux", *gpu) for gpu in (("A10", "8.6"), ("L4", "8.9")))
		return built.conflict(here)

	assert "another kind of GPU" in conflict("tensorrt") and conflict("tensorrt_rtx") is None


@pytest.mark.builds
@pytest.mark.parametrize("open_engine", [load_engine, verify_engine])
def test_an_engine_that_cannot_run_here_is_never_verified(stored, open_engine, best_status):
	if best_status == "verified":
		pytest.skip("needs a machine that cannot run engines")
	before = snapshot(stored.parent)
	with refused(r"cannot run here: (there is no NVIDIA GPU|TensorRT-RTX does not support)"):
		open_engine(stored)
	assert snapshot(stored.parent) == before


@pytest.mark.builds
def test_manifests_that_are_missing_damaged_or_newer(stored):
	manifest = stored.with_name("model.engine.json")
	edit_manifest(stored, lambda data: data.update(format=99))
	with refused(r"(?s)has format 99.*Upgrade"):
		load_engine(stored)
	for text in ("", "[]", '{"format": 1}'):
		manifest.write_text(text)
		with refused("not a readable manifest"):
			load_engine(stored)
	manifest.unlink()
	with refused(r"no manifest model\.engine\.json"):
		load_engine(stored)
	stored.unlink()
	with refused("there is no file"):
		load_engine(stored)


@pytest.mark.builds
def test_load_onnx_takes_either_path_of_an_engine_export(stored):
	assert torch.equal(load_onnx(stored)(X), load_onnx(f"{stored}.onnx")(X))


def test_an_onnx_export_has_no_engine(onnx_path):
	export_onnx(mlp(), X, onnx_path)
	with refused("has no engine"):
		load_engine(onnx_path)
