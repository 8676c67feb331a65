"""Shipped files hold no line of the user's code and no absolute path, and recipes in place of large inputs."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import QUIET, Net, line_of, nodes, refused
from torch import nn

import torch2trtkit
from torch2trtkit import build_engine, export_onnx
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.artifact.recipes import Blended, Coded, Drawn, Recipes, Repeated, Stacked, View, checksum
from torch2trtkit.artifact.vectors import ONNX_RUNTIME, PYTORCH, Case, load_cases, load_shapes, save_cases
from torch2trtkit.modules import NMS
from torch2trtkit.provenance import source
from torch2trtkit.provenance.redact import redacted


def detect(m, x):
	assert x.min() > -99, "CONFIDENTIAL"
	y = m.head(x * 2)  # CONFIDENTIAL
	return m.nms(y[..., :4].cumsum(-1) * 100, y[..., 4:].sigmoid())  # CONFIDENTIAL: (module head)


def assert_clean(folder):
	shipped = {path.name: path.read_bytes() for path in folder.iterdir()}
	secrets = ["CONFIDENTIAL", "sigmoid()", str(Path(__file__).parent), str(folder), torch.__path__[0]]
	secrets += torch2trtkit.__path__
	assert not [(name, secret) for name, data in shipped.items() for secret in secrets if secret.encode() in data]


@pytest.mark.filterwarnings("ignore")
def test_an_export_ships_only_a_files_name_and_a_line_number(engine_path, built):
	head = nn.Linear(6, 6)
	nn.init.uniform_(head.weight, 0, 0.2)
	model = Net(detect, head=head, nms=NMS(max_detections=4, max_candidates=16, max_rounds=8))
	axes = {"x": {0: (1, 2, 4)}}
	export = built(model, torch.rand(2, 8, 6), dynamic_axes=axes, precision="fp16")
	assert_clean(engine_path.parent)
	place = line_of(detect, "m.nms").removesuffix(" in")
	assert "CONFIDENTIAL" in export.report.nms[0].line
	assert find_export(engine_path)[1].report.nms[0].line == f"{place}  (module nms)"
	assert source.of_node(nodes(export.onnx_path, "Sigmoid")[0]) == place


@pytest.mark.builds
def test_the_traces_in_another_exporters_file_are_not_shipped(onnx_path, tmp_path):
	export_onnx(nn.Linear(2, 2), torch.rand(1, 2), onnx_path, target="rtx")
	model = onnx.load(onnx_path)
	for part in (model.graph, model.graph.node[0], model.graph.input[0]):
		part.doc_string = f"{__file__}(3): CONFIDENTIAL"
		part.metadata_props.add(key="trace", value="CONFIDENTIAL")
	onnx.helper.set_model_props(model, {"names": "cat, dog", "data": f"trained on {__file__}"})
	onnx.save(model, tmp_path / "found.onnx")
	export = build_engine(tmp_path / "found.onnx", tmp_path / "out" / "model.engine", build=QUIET)
	assert_clean(tmp_path / "out")
	kept = {entry.key: entry.value for entry in onnx.load(export.onnx_path).metadata_props}
	assert kept == {"names": "cat, dog", "data": "trained on test_shipped_files.py"}


def test_what_is_kept_of_a_text(tmp_path):
	place = line_of(detect, "m.head").removesuffix(" in")
	line = str(source.Frame(__file__, int(place.partition(":")[2]), "Net.forward"))
	assert redacted([f"{line}: it overflows"]) == [f"{place}: it overflows"]
	assert redacted("old.py:62 in f:  y = a[1:]  (module b): why\nnext") == "old.py:62  (module b): why\nnext"
	assert redacted(f"no cache {tmp_path / 'a.cache'}: full") == "no cache a.cache: full"
	assert redacted("node '/layer1/conv/Conv', 1/2 and/or a/b/c") == "node '/layer1/conv/Conv', 1/2 and/or a/b/c"

	outputs = {"PyTorch": {}, "ONNX Runtime": {}}
	save_cases(tmp_path / "a.npz", [Case("min", 0, {"x": np.ones(1)}, outputs, clue=line)])
	assert load_cases(tmp_path / "a.npz")[0].clue == place


PHOTO = (np.arange(3 * 200 * 300) ** 2 % 251).astype(np.float32).reshape(3, 200, 300) / np.float32(255)
POOL = (np.arange(50_000, dtype=np.int64) ** 2 % 49_999).astype(np.float32) / np.float32(49_999)
RECIPES = {
	"ecda9f094cc7": Repeated(PHOTO, (4, 150, 700)),
	"cdbb54f1c89b": Drawn(POOL, 3, (5, 300_001)),
	"950a764f1079": Blended(Repeated(PHOTO[None], (2, 3, 700, 600)), POOL, 2, 0.1),
	"edaa85ff7d1a": Stacked([View(PHOTO, (5, 190), (0, 280), flip, (333, 222), 0.9) for flip in (False, True)]),
	"43df5b051c99": Coded.of(PHOTO),
}


def saved(path, recipes):
	book = Recipes()
	outputs = {PYTORCH: {}, ONNX_RUNTIME: {}}
	cases = [Case("max", 0, {"x": book.make(recipe)}, outputs, recipes=book) for recipe in recipes]
	save_cases(path, cases)
	return cases


@pytest.mark.parametrize("start", RECIPES)
def test_a_recipe_makes_the_same_bits_in_every_release(start):
	assert checksum(RECIPES[start].make())[:12] == start


def test_recipes_make_what_they_say():
	np.testing.assert_array_equal(Repeated(PHOTO, (4, 150, 700)).make(), np.tile(PHOTO, (2, 1, 3))[:4, :150, :700])
	resized = F.interpolate(torch.tensor(PHOTO)[None, :, 5:190, :280].flip(3), (333, 222), mode="bilinear")[0]
	np.testing.assert_allclose(View(PHOTO, (5, 190), (0, 280), True, (333, 222), 0.9).make(), resized * 0.9, atol=1e-4)
	rows = Drawn(POOL, 0, (64, 2**15)).make()
	assert len({row.tobytes() for row in rows}) == 64


def test_inputs_come_back_from_a_small_file(tmp_path):
	cases = saved(tmp_path / "a.npz", [*RECIPES.values(), Repeated(PHOTO, PHOTO.shape)])
	save_cases(tmp_path / "b.npz", load_cases(tmp_path / "a.npz"))
	for name in ("a.npz", "b.npz"):
		assert (tmp_path / name).stat().st_size < 400_000
		for case, loaded, outline in zip(cases, load_cases(tmp_path / name), load_shapes(tmp_path / name), strict=True):
			np.testing.assert_array_equal(loaded.inputs["x"], case.inputs["x"], strict=True)
			assert str(outline) == str(case)


def test_a_recipe_that_comes_out_differently_is_refused(tmp_path):
	saved(tmp_path / "a.npz", [Drawn(POOL, 3, (100_000,))])
	arrays = dict(np.load(tmp_path / "a.npz"))
	index = json.loads(arrays["index"].tobytes())
	index["cases"][0]["inputs"]["x"]["seed"] = 4
	np.savez(tmp_path / "b.npz", **arrays | {"index": np.frombuffer(json.dumps(index).encode(), np.uint8)})
	with refused("comes out differently here"):
		load_cases(tmp_path / "b.npz")


def test_equal_arrays_are_stored_once(tmp_path):
	outputs = {runner: {"y": POOL.copy()} for runner in (PYTORCH, ONNX_RUNTIME)}
	save_cases(tmp_path / "a.npz", [Case("example", 0, {"x": POOL}, outputs)])
	assert zipfile.ZipFile(tmp_path / "a.npz").namelist() == ["array0.npy", "index.npy"]
