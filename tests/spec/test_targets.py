import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import Pair, mlp, nodes, refused

from torch2trtkit import export_onnx
from torch2trtkit.spec import targets


@pytest.mark.parametrize(
	("name", "opset", "highest"),
	[
		("7.0", 11, 11),
		("7.2.3", 11, 13),
		("jetpack-4.6", 13, 13),
		("8.4", 13, 17),
		("8.5", 16, 17),
		("8.6.1", 17, 17),
		("10", 18, 20),
		("10.3", 18, 20),
		("10.16.1.11", 18, 24),
		("11.x", 18, 24),
		("RTX", 18, 24),
	],
)
def test_opset_by_target(name, opset, highest):
	target = targets.find(name)
	chosen, reason = target.choose_opset(None)
	assert chosen == opset and f"up to opset {highest}" in reason
	assert target.choose_opset(highest)[0] == highest
	for other in (highest + 1, 10, "17"):
		with refused(f"from 11 to {highest}"):
			target.choose_opset(other)


@pytest.mark.parametrize("name", ["6.0", "jetpack-3.3", "9.2", "12", "latest", ""])
def test_unknown_targets(name):
	with refused("not a supported TensorRT target"):
		targets.find(name)


def test_jetpack_names():
	names = ("jetpack-4.4", "jetpack-4.6", "JetPack 4.6.4", "jetpack-5.1.2", "jetpack-6.2", "jetpack-7.0")
	assert [targets.find(name).name for name in names] == ["7.1", "8.0", "8.2", "8.5", "10.3", "10.13"]


def test_a_major_version_admits_its_releases():
	installed = targets.find("10.16.1")
	assert [name for name in ("10", "10.16", "10.1", "rtx") if targets.find(name).admits(installed)] == ["10", "10.16"]


def test_ir_versions_are_onnxs_own():
	for opset in range(targets.LOWEST_OPSET, 26):
		assert targets.ir_version(opset) == onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


@pytest.mark.parametrize(
	("target", "opset", "written"), [("8.5", None, (16, 8)), ("8.6", 13, (13, 7)), ("11", 21, (21, 10))]
)
def test_the_file_has_the_reported_opset(target, opset, written, onnx_path):
	export = export_onnx(mlp(), torch.randn(2, 6), onnx_path, target=target, opset=opset)
	model = onnx.load(onnx_path)
	assert (model.opset_import[0].version, model.ir_version) == written == (export.opset, export.report.ir_version)
	assert export.status == "onnx" and export.engine_path is None and export.report.opset_reason in str(export)


def test_grid_sample_keeps_the_mode_name_that_parsers_know(onnx_path):
	model = Pair(lambda m, x, y: F.grid_sample(x, y, align_corners=False))
	args = tuple(torch.rand(2, 1, 2, 2, 2))
	export_onnx(model, args, onnx_path, target="11")
	assert nodes(onnx_path, "GridSample")[0].attributes["mode"].value == "bilinear"
	export_onnx(model, args, onnx_path, target="11", opset=20)
	assert not nodes(onnx_path, "GridSample")
