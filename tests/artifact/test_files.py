"""Stored exports that are altered or damaged give an ExportError or a result, and never another exception."""

import copy
import json
import random
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import pytest
import torch
from helpers import BATCH, DATA, QUIET, edit_manifest, mlp, refused, slow, snapshot
from transformers import DynamicCache

from torch2trtkit import ExportError, build_engine, export_engine, export_onnx, load_engine, load_onnx, verify_engine
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest, sha256
from torch2trtkit.artifact.vectors import ONNX_RUNTIME, load_cases
from torch2trtkit.backend import client
from torch2trtkit.backend.library import Environment
from torch2trtkit.tools.inspection import as_table, inspect_file
from torch2trtkit.tools.triton import write_repository

X = torch.randn(2, 6)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
	folder = tmp_path_factory.mktemp("original")
	export_engine(mlp(), X, folder / "model.engine", dynamic_axes=BATCH, build=QUIET)
	return folder


@pytest.fixture
def stored(original, tmp_path):
	return shutil.copytree(original, tmp_path / "copy") / "model.engine"


@pytest.fixture(params=[load_engine, verify_engine])
def open_engine(request):
	return request.param


@pytest.mark.builds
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


STORED = {
	1: "model.engine",
	2: "model.onnx",
	3: "model.onnx",
	4: "model.onnx",
	**dict.fromkeys((5, 6, 7), "model.engine"),
}
HERE = Environment("tensorrt_rtx", "1.7.1.116", "Linux x86_64", None, None)
VALUES = [None, True, -1, 0, 1, 3, 2**70, 0.5, float("nan"), "", "x", "int64", "tuple", [], [None], [1, 2, 3], {}]
VALUES += [{"kind": "tensor", "name": "x"}, "\ud800"]
MIXED = """
<ir_version: 7, opset_import: ["" : 13]>
mixed (float[1, 1, 4, 4] x) => (float[1, 8] y, int64[1, 1] best)
<float[2, 1, 1, 1] w = {1, -2}, int64[2] flat = {1, -1}, float zero = {0}> {
	c = Conv <kernel_shape = [1, 1], strides = [1, 1]> (x, w)
	p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
	r = Reshape(p, flat)
	total = ReduceSum <keepdims = 0> (r)
	positive = Greater(total, zero)
	y = If <then_branch = a () => (float[1, 8] t) { t = Softmax <axis = 1> (r) },
			else_branch = b () => (float[1, 8] e) { e = Neg(r) }> (positive)
	best = ArgMax <axis = 1> (y)
}
"""


def stored_export(number, folder):
	"""A copy of a stored export, with some bytes in the place of its engine."""
	main = shutil.copytree(DATA / f"format{number}", folder / "export") / STORED[number]
	files = Files(main, has_engine=main.suffix == ".engine")
	if files.has_engine:
		main.write_bytes(b"plan")
		edit_manifest(main, lambda data: data["files"].update(engine={"bytes": 4, "sha256": sha256(main)}))
	return files


def places(value, path=()):
	children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
	for key, child in children:
		if path[-1:] != ("checks",) or not key:
			yield (*path, key), child
			yield from places(child, (*path, key))


def altered(data, draw):
	"""Drops, repeats or renames one part, or gives it another value. Also returns what it did."""
	data, known = copy.deepcopy(data), list(places(data))
	(*path, key), old = draw.choice(known)
	parent = data
	for step in path:
		parent = parent[step]
	alike = [value for _, value in known if type(value) is type(old)]
	change = draw.choice(["drop", "move", *[draw.choice(VALUES)] * 2, *[draw.choice(alike)] * 3])
	if change == "drop":
		del parent[key]
	elif change != "move":
		parent[key] = change
	elif isinstance(parent, list):
		parent.insert(0, old)
	else:
		parent["other"] = parent.pop(key)
	return data, f"{path} {key}: {change!r}"


def damaged(blob, draw):
	blob, start = bytearray(blob), draw.randrange(len(blob))
	kind = draw.choice(["cut", "drop", "bit", "bit", "bit", "bytes", "bytes"])
	if kind == "cut":
		del blob[start:]
	elif kind == "drop":
		del blob[start : start + draw.randint(1, 8)]
	elif kind == "bit":
		blob[start] ^= 1 << draw.randrange(8)
	else:
		for _ in range(3):
			blob[draw.randrange(len(blob))] = draw.randrange(256)
	return bytes(blob), f"{kind} at {start}"


@pytest.fixture
def no_worker(monkeypatch):
	"""TensorRT is never started: a build writes some bytes."""

	def build(builder, job, options):
		Path(job["engine"]).write_bytes(b"plan")
		return {"notes": [], "cannot_run": "there is no NVIDIA GPU here"}

	monkeypatch.setattr(client, "probe", lambda package, options: HERE)
	monkeypatch.setattr(client, "build", build)


def uses(number, files, folder, monkeypatch):
	"""Every way of opening an export."""
	cases = load_cases(files.vectors)
	inputs = [torch.from_numpy(array) for array in cases[0].inputs.values()]
	args = ({"a": inputs[0], "b": inputs[1]}, 2.0) if number == 1 else inputs
	args = {6: inputs[:2], 7: (inputs[0].bfloat16(), *inputs[1:3])}.get(number, args)
	monkeypatch.setattr(client, "run", lambda *_: [case.outputs[ONNX_RUNTIME] for case in cases for _ in case.calls])

	def triton():
		shutil.rmtree(folder / "repository", ignore_errors=True)
		write_repository(files.main, folder / "repository", None, 1, 0)

	return [
		lambda: load_onnx(files.main)(*args, *[DynamicCache()] * (number == 7)),
		lambda: load_engine(files.main),
		lambda: as_table(inspect_file(files.main, QUIET)),
		triton,
		lambda: str(build_engine(files.onnx, folder / "built.engine", build=QUIET)),
		lambda: str(verify_engine(files.main)),
	]


def raw_exceptions(calls, what):
	for call in calls:
		try:
			with suppress(ExportError):
				call()
		except Exception as error:
			yield f"{what}: {error!r}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [30, slow(600)])
@pytest.mark.parametrize("number", STORED)
def test_altered_manifests(number, count, tmp_path, monkeypatch, no_worker):
	files = stored_export(number, tmp_path)
	draw = random.Random(number)
	raw = []
	calls = uses(number, files, tmp_path, monkeypatch)
	original = json.loads(files.manifest.read_text())
	calls[0]()
	for _ in range(count // 3 if number == 3 else count):
		data, what = altered(original, draw)
		files.manifest.write_text(json.dumps(data))
		raw += raw_exceptions(calls, what)
	assert not raw, "\n".join(raw)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [40, slow(1500)])
@pytest.mark.parametrize("name", ["format1/model.engine.onnx", "format2/model.onnx", "format5/model.engine.onnx", ""])
def test_damaged_onnx_files(name, count, tmp_path, no_worker):
	path = tmp_path / "found.onnx"
	draw = random.Random(name)
	raw = []
	original = (DATA / name).read_bytes() if name else onnx.parser.parse_model(MIXED).SerializeToString()
	shapes = {"format1": {"batch.a": {0: (2, 4, 8)}, "batch.b": {0: (2, 4, 8)}}, "format5": {"x": {0: (1, 2, 4)}}}
	axes = (shapes | {"format2": {"boxes": {0: (1, 1, 2)}, "scores": {0: (1, 1, 2)}}}).get(name[:7])
	calls = [
		lambda: str(build_engine(path, tmp_path / "built.engine", dynamic_axes=axes, build=QUIET)),
		lambda: json.dumps([found := inspect_file(path, QUIET), as_table(found)]),
		lambda: load_onnx(path),
	]
	path.write_bytes(original)
	if "format2" not in name:  # whose plugin this TensorRT lacks
		calls[0]()
	for _ in range(count):
		blob, what = damaged(original, draw)
		path.write_bytes(blob)
		raw += raw_exceptions(calls, what)
	assert not raw, "\n".join(raw)


@pytest.mark.parametrize(
	("change", "message"),
	[
		(lambda data: data["report"].update(opset="new"), r"report\.opset: .*integer"),
		(lambda data: data["signature"].pop("defaults"), r"signature\.defaults: Field required"),
		(lambda data: data["report"].pop("checks"), r"report\.checks: Field required"),
		(lambda data: data["result"]["keys"].pop(), "a mapping has 2 items and the keys"),
		(lambda data: data["outputs"][0].update(name="other"), "the result holds sum, but the outputs are"),
		(lambda data: data["space"]["inputs"][0].update(dtype="float"), "has the dtype 'float'"),
		(lambda data: data["space"].update(multiples={}), "do not have the same dynamic axes"),
		(lambda data: data["built_with"].update(package="this"), "'this' is not a TensorRT package"),
	],
)
def test_the_fault_in_a_manifest_is_named(change, message, tmp_path):
	files = stored_export(1, tmp_path)
	edit_manifest(files.main, change)
	with refused(f"(?s)not a readable manifest.*{message}"):
		load_onnx(files.main)


def test_a_new_field_with_a_default_needs_no_reader(tmp_path):
	@dataclass(frozen=True)
	class Later(Manifest):
		added: dict[str, tuple[int, ...]] = field(default_factory=dict)

	files = stored_export(5, tmp_path)
	assert Later.read(files).added == {}
	edit_manifest(files.main, lambda data: data.update(added={"a": [1, 2]}))
	assert Later.read(files).added == {"a": (1, 2)}
