"""The Pad nodes that end TensorRT 8's fused regions go only to the targets that need them."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest
import torch
from detectors import picture, tiny
from helpers import ints, nodes, refused, run
from stand_in import StandIn
from torch2trtkit.modules.detection.ranking import LOWEST

from torch2trtkit import export_onnx
from torch2trtkit.backend import client
from torch2trtkit.backend.library import CLASSIC, Environment
from torch2trtkit.foreign.earlier import earlier_export, fits
from torch2trtkit.passes.fences import remove_fences
from torch2trtkit.spec import targets


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
	"""One detector for both targets, at an opset that both read. Its images need no padding."""
	torch.manual_seed(0)
	model = tiny()
	paths = {target: tmp_path_factory.mktemp("fences") / "model.onnx" for target in ("8.5", "10")}
	for target, path in paths.items():
		export_onnx(model, ([picture(96, 128)],), path, target=target, opset=16)
	return paths


def fences(path):
	return [node for node in nodes(path, "Pad") if node.inputs[1].const_value.numpy().any()]


@pytest.mark.parametrize("name", ["7.2", "8.2", "8.5", "8.6", "10.0", "10.16", "11", "rtx"])
def test_the_weakly_typed_targets_need_fences(name):
	assert targets.find(name).needs_fences is (name[0] in "78")


def test_only_the_graph_for_8_has_fences(exports):
	assert len(fences(exports["8.5"])) > 10
	assert not fences(exports["10"])


def test_a_graph_with_fences_fits_both_targets(exports):
	_, manifest = earlier_export(exports["8.5"])
	assert all(fits(ir.load(exports["8.5"]), manifest, targets.find(name)) for name in ("8.5", "10"))


@pytest.mark.parametrize(("version", "alone"), [("8.5.3", False), ("8.6.1", False), ("8.5.3", True)])
def test_tensorrt_8_builds_no_graph_without_fences(version, alone, exports, engine_path, monkeypatch, build_file):
	"""Nor one that was copied `alone`, without its manifest."""
	gpu = StandIn(monkeypatch)
	monkeypatch.setattr(client, "probe", lambda *_: Environment(CLASSIC, version, "Linux", "Stand-in", "8.6"))
	path = shutil.copy(exports["10"], engine_path.with_name("copy.onnx")) if alone else exports["10"]
	with refused(f"Export the model again .*{version[:3]}"):
		build_file(path)
	assert not gpu.builds


def columns(start, end, of="p"):
	return ints("s", start) + ints("e", end) + ints("a", -1) + f"y = Slice({of}, s, e, a)"


def best(count):
	return ints("k", count) + "y, i = TopK(p, k)"


ROW = ints("r", 1) + "g = Gather(p, r) "


@pytest.mark.parametrize(
	("filler", "use", "removed"),
	[
		(0, columns(0, 3), True),
		(0, columns(0, 4), False),
		(0, columns(-2, 3), False),
		(0, ROW + columns(1, 2, "g"), True),
		(0, ROW + "y = Relu(g)", False),
		(0, ints("c", -1) + "y = Gather<axis = 1>(p, c)", False),
		(0, "n = Shape(p) y = Cast<to = 1>(n)", False),
		(0, best(3), False),
		(2 * LOWEST, best(3), True),
		(2 * LOWEST, best(4), False),
	],
)
def test_a_pad_goes_only_if_its_column_reaches_no_result(filler, use, removed):
	body = ints("w", 0, 0, 0, 1) + f"f = Constant<value = float {{{filler}}}>() p = Pad(x, w, f) {use}"
	model = ir.from_onnx_text(f'<ir_version: 8, opset_import: ["": 18]> g (float[2,3] x) => (float[] y) {{ {body} }}')
	ir.passes.common.ShapeInferencePass()(model)
	x = np.linspace(-3, 2, 6, dtype=np.float32).reshape(2, 3)
	expected = run(model, x=x)
	remove_fences(model)
	assert any(node.op_type == "Pad" for node in model.graph) is not removed
	np.testing.assert_array_equal(run(model, x=x), expected)
