"""No TensorRT from 7.0 to 8.4 is at hand, so these tests hold the files to what their parsers are known to take."""

import functools
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from detectors import picture, tiny
from helpers import ROOT, Net, ints, line_of, mlp, nodes, old_python, operators, refused, run
from old_models import IMAGES, MODELS
from stand_in import StandIn
from torch2trtkit.modules.detection.ranking import LOWEST

from torch2trtkit import BuildOptions, export_onnx
from torch2trtkit.artifact.vectors import load_cases
from torch2trtkit.foreign.earlier import earlier_export, fits
from torch2trtkit.passes.fences import remove_fences
from torch2trtkit.spec import targets

TARGETS = {"7.0": (11, 6), "jetpack-4.6": (13, 7)}
INT64 = onnx.TensorProto.INT64
every_target = pytest.mark.parametrize("target", TARGETS)
every_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
	@functools.cache
	def export(name, target):
		torch.manual_seed(0)
		model, example, axes = MODELS[name]()
		path = tmp_path_factory.mktemp("old") / "model.onnx"
		return export_onnx(model, example, path, dynamic_axes=axes, target=target)

	return export


def size_arithmetic(export):
	"""The nodes between Shape and an input that TensorRT treats as a shape tensor."""
	first = {"Reshape": 1, "Expand": 1, "Tile": 1, "Slice": 1, "Resize": 1, "Pad": 1, "ConstantOfShape": 0, "Range": 0}
	pending = [
		v for node in nodes(export.onnx_path) if node.op_type in first for v in node.inputs[first[node.op_type] :]
	]
	found = set()
	while pending:
		node = value.producer() if (value := pending.pop()) else None
		if node and node not in found and node.op_type != "Shape":
			found.add(node)
			pending += node.inputs
	return found


@every_target
@every_model
def test_the_file_is_valid_at_its_opset_and_ir_version_and_fits_int32(exported, name, target):
	model = onnx.load(path := exported(name, target).onnx_path)
	onnx.checker.check_model(model, full_check=True)
	assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", TARGETS[target][0])]
	assert model.ir_version == TARGETS[target][1] and not model.functions
	assert not operators(path) & (targets.find(target).missing | targets.find(target).decomposed)
	arrays = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer if tensor.data_type == INT64]
	assert arrays and all(np.array_equal(array, array.astype(np.int32)) for array in arrays)


@every_target
def test_clip_takes_its_bounds_as_inputs_and_instance_norm_needs_no_plugin(exported, target):
	path = exported("reidentification", target).onnx_path
	assert "InstanceNormalization" not in operators(path)
	clips = nodes(path, "Clip")
	assert clips and all(not node.attributes and len(node.inputs) == 3 for node in clips)
	assert all(bound.is_initializer() for node in clips for bound in node.inputs[1:])


def test_a_constant_beyond_int32_is_refused(refusal):
	refusal(Net(lambda m, x: (x + 2**40).float()), torch.arange(4), "more than 32 bits", target="7.0")


def test_a_missing_cuda_library_is_explained(tmp_path, monkeypatch, export_mlp):
	message = "libcudart.so.10.2: cannot open shared object file: No such file or directory"
	(tmp_path / "tensorrt.py").write_text(f"raise ImportError({message!r})")
	monkeypatch.setenv("PYTHONPATH", str(tmp_path))
	build = BuildOptions(python=[sys.executable, "-B"])  # another command, as the answer is cached for each
	with refused(r"(?s)It needs libcudart\.so\.10\.2.*LD_LIBRARY_PATH.*export_onnx"):
		export_mlp(target="jetpack-4.6", build=build)


@every_model
def test_tensorrt_7_gets_only_casts_between_int_and_float_tensors(exported, name):
	for node in nodes(exported(name, "7.0").onnx_path, "Cast"):
		assert {node.inputs[0].dtype.name, node.outputs[0].dtype.name} <= {"FLOAT", "INT32", "INT64"}


@every_target
@pytest.mark.parametrize("name", ["segmentation", "decoder", "grid", "halving", "detector"])
def test_sizes_use_no_where_no_cast_and_no_double(exported, name, target):
	arithmetic = size_arithmetic(exported(name, target))
	moving = {"Concat", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
	assert {node.op_type for node in arithmetic} <= moving | {"Add", "Sub", "Mul", "Div", "Max", "Min"}
	assert all(node.outputs[0].dtype == INT64 for node in arithmetic) and (arithmetic or name == "segmentation")


@pytest.mark.parametrize("name", ["segmentation", "decoder"])
def test_upsampling_at_opset_11(exported, name):
	assert not operators(exported(name, "7.0").onnx_path) & {"Upsample", "Resize"}
	assert "Resize" in operators(exported(name, "jetpack-4.6").onnx_path)


def test_a_size_from_floats_is_refused_with_its_line(refusal):
	def forward(m, x):
		return x[:, :, : int(x.shape[2] * 0.75 + x.shape[3] / 8)] * 2

	message = refusal(Net(forward), torch.randn(1, 2, 16, 12), "Use scale_size", dynamic_axes=IMAGES, target="8.2")
	assert line_of(forward, "0.75") in message


def test_the_report_gives_the_optimization_profile(exported):
	shapes = "--minShapes=x:1x2x8x8 --optShapes=x:2x2x16x12 --maxShapes=x:4x2x40x33"
	assert f"trtexec --onnx=model.onnx --saveEngine=model.engine --explicitBatch {shapes}" in str(
		exported("grid", "7.0")
	)


def test_fp16_is_left_to_an_old_builder(refusal):
	refusal(mlp(), torch.randn(2, 6), "trtexec's --fp16", target="jetpack-4.6", precision="fp16")


@pytest.mark.parametrize(
	"text",
	[
		"Unrecognized attribute: min for operator Clip",
		"InstanceNormalization_TRT",
		"generated with INT64 weights",
		"libcudart.so.10.2",
		"newer ir_version",
		"importCast",
		"can't be shape tensor",
		"importUpsample",
		"Unsupported ONNX data type: DOUBLE",
		"network has dynamic or shape inputs, but no optimization profile",
		"a bytes-like object is required, not 'NoneType'",
	],
)
def test_the_error_can_be_looked_up(text):
	page = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
	assert re.search(rf"^\|[^|]*{re.escape(text)}", page, re.MULTILINE)


@pytest.mark.old
@pytest.mark.parametrize(("target", "version"), [("7.0", "1.2.0"), ("jetpack-4.6", "1.6.0")])
@every_model
def test_an_onnx_runtime_of_that_age_agrees_with_pytorch(exported, name, target, version):
	export = exported(name, target)
	cases = len({check.case for check in export.report.checks})
	plain = {
		f"{number} {kind} {key}": array
		for number, case in enumerate(load_cases(Path(f"{export.onnx_path}.npz")))
		for kind, arrays in (("input", case.inputs), ("output", case.expected))
		for key, array in arrays.items()
	}
	np.savez(f"{export.onnx_path}.plain.npz", **plain)
	assert old_python(f"onnxruntime-{version}", "run_onnx.py", export.onnx_path).split() == [version, str(cases)]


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
	"""The Pad nodes that end TensorRT 8's fused regions."""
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
	gpu = StandIn(monkeypatch, version=version)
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
