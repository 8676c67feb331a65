import json
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import refused

from torch2trtkit.artifact.recipes import Blended, Coded, Drawn, Recipes, Repeated, Stacked, View, checksum
from torch2trtkit.artifact.vectors import ONNX_RUNTIME, PYTORCH, Case, load_cases, load_shapes, save_cases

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
