"""`input_names` and `output_names`."""

import onnx_ir as ir
import pytest
import torch
from detectors import assert_same_results, picture, tiny
from helpers import QUIET, Net, Pair, assert_matches, mlp

from torch2trtkit import Metric, export_engine, export_onnx, load_onnx, verify_engine
from torch2trtkit.cli import main
from torch2trtkit.modules import NMS

X = torch.randn(2, 6)


def interface(path):
	graph = ir.load(path).graph
	return [value.name for value in graph.inputs], [value.name for value in graph.outputs]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "best"])
def test_every_file_has_the_names_and_the_module_is_called_as_before(engine_path, precision, stand_in):
	export = export_engine(
		model := mlp(),
		X,
		engine_path,
		samples=[torch.randn(4, 6) for _ in range(8)],
		dynamic_axes={"input:0": {0: (1, 4, 8)}, "a.weight": {0: "batch"}},
		precision=precision,
		tolerance=Metric(lambda expected, actual: (expected - actual).abs().mean(), at_most=0.05),
		input_names=["input:0"],
		output_names=["a.weight"],
		build=QUIET,
	)
	assert interface(export.onnx_path) == (["input:0"], ["a.weight"])
	assert {check.output for check in export.report.checks} == {"a.weight"}
	assert export.status == verify_engine(engine_path).status == "verified"
	assert_matches(load_onnx(engine_path), model, x=torch.randn(7, 6), tolerance=0.05)


def test_names_can_be_swapped_or_given_for_some_and_survive_a_later_build(onnx_path, engine_path, stand_in, build_file):
	model = Pair(lambda m, x, y: {"difference": x - y, "name": "x", "rest": (x * 2, len(y))})
	export_onnx(model, (X, X * 3), onnx_path, input_names=["y", "x"], output_names={"rest.0": "twice"})
	export = build_file(onnx_path)
	assert interface(export.onnx_path) == (["y", "x"], ["difference", "twice"])
	result = load_onnx(engine_path)(X, y=X * 5)
	assert result["name"] == "x" and torch.equal(result["difference"], X - X * 5)


def test_state_follows_its_input(engine_path, stand_in):
	model = Pair(lambda m, x, y: m.total.add_(x) + y.mul_(2), total=torch.zeros(3))
	export = export_engine(model, (torch.ones(3), torch.ones(3)), engine_path, input_names={"y": "cache"}, build=QUIET)
	assert interface(export.onnx_path) == (["x", "cache", "state.total"], ["output", "state.total.next", "cache.next"])
	loaded = load_onnx(engine_path)
	cache = torch.ones(3)
	assert [loaded(torch.ones(3), cache)[0].item() for _ in range(2)] == [3, 6]


def test_nms_with_deepstreams_names(engine_path, stand_in):
	names = ["num_dets", "det_boxes", "det_scores", "det_classes"]
	inputs = (torch.rand(1, 20, 4) * 30 + torch.tensor([0, 0, 30, 30]), torch.rand(1, 20, 2))
	export = export_engine(model := NMS(form="plain"), inputs, engine_path, output_names=names, build=QUIET)
	assert interface(export.onnx_path)[1] == [*names, "nms.limit", *(f"{name}.truncated" for name in names)]
	assert verify_engine(engine_path).status == "verified"
	assert_matches(load_onnx(engine_path), model, *inputs)


def test_a_detector(engine_path, stand_in):
	names = {"boxes": "scores", "scores": "conf", "count": "n", "limit": "hit"}
	images = [picture(64, 80)]
	export = export_engine(model := tiny(), (images,), engine_path, input_names=["x"], output_names=names, build=QUIET)
	inputs, outputs = interface(export.onnx_path)
	assert inputs == ["x"] and set(names.values()) < set(outputs)
	assert verify_engine(engine_path).status == "verified"
	assert_same_results(load_onnx(engine_path), model, images)


@pytest.mark.parametrize(
	("names", "message"),
	[
		({"input_names": "images"}, "`input_names` is a str"),
		({"input_names": ["a", "b"]}, "has 2 names, but the model has 1 input"),
		({"input_names": {"y": "a"}}, "renames 'y', which is not among the inputs"),
		({"output_names": ["a", "a"]}, "'a' twice"),
		({"output_names": ["a\0"]}, "printable text"),
		({"output_names": [""]}, "not blank"),
		({"output_names": ["a", "b"]}, "has 2 names, but the model has 1 output"),
		({"output_names": ["x"]}, "x and output would both be named 'x'"),
	],
)
def test_names_that_do_not_fit_are_refused(names, message, refusal):
	refusal(Net(lambda m, x: x * 2), X, message, **names)


def test_the_command_takes_shapes_by_the_new_names(onnx_path):
	flags = ["--input-names", "images", "--output-names", "output0", "--minShapes=images:1x6", "--maxShapes=images:4x6"]
	assert main(["export", "helpers:mlp", str(onnx_path), *flags]) == 0
	assert interface(onnx_path) == (["images"], ["output0"])
	assert load_onnx(onnx_path)(torch.rand(3, 6)).shape == (3, 3)


def test_a_real_engine_has_the_names(engine_path, built):
	built(mlp(), X, precision="fp16", input_names=["images"], output_names=["y:0"])
	assert b"images" in engine_path.read_bytes() and b"y:0" in engine_path.read_bytes()
