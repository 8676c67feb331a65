"""Verification can fail: each fault is planted after lowering, or in the file that TensorRT builds from."""

import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, QUIET, Net, Pair, assert_matches, snapshot
from torch import nn

import torch2trtkit.pipeline.finish
from torch2trtkit import BuildOptions, VerificationError, export_engine, export_onnx, load_engine, verify_engine
from torch2trtkit.graph import edit

X = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))


def two_heads():
	return Net(lambda m, x: {"a": m.a(x), "b": m.b(x)}, a=nn.Linear(6, 4), b=nn.Linear(6, 4))


def change_weight(graph, change):
	value = next(value for value in graph.initializers.values() if "b.weight" in value.name)
	array = value.const_value.numpy().copy()
	array[0, 0] = change(array[0, 0])
	value.const_value = ir.tensor(array, name=value.name)


def changed_weight(graph):
	change_weight(graph, lambda weight: weight + 0.1)


def nan(graph):
	change_weight(graph, lambda weight: np.nan)


def swapped_outputs(graph):
	first, second = (value.producer() for value in graph.outputs)
	for index, (mine, theirs) in enumerate(zip(first.inputs, second.inputs)):
		first.replace_input_with(index, theirs)
		second.replace_input_with(index, mine)
	graph.sort()


def change_input(graph, change):
	node = graph.outputs[1].producer()
	node.replace_input_with(0, change(edit.Builder(node), node.inputs[0]))


def baked_batch(graph):
	change_input(graph, lambda op, x: op("Slice", x, op.constant([0]), op.constant([2]), op.constant([0])))


FAULTS = [
	(changed_weight, r"b on example \(x \[2, 6\]\): at \[\d, 0\].*error .*tolerance(?s:.*)tolerance=.* would pass"),
	(swapped_outputs, r"(?s)a on example.*would pass"),
	(nan, r"(?s)b on example.*nan instead of.*No tolerance would pass"),
	(baked_batch, r"(?s)shape \[2, 4\] instead of \[4, 4\].*axis 0 of x is 4 here and 2 in the example"),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("fault", "message"), FAULTS, ids=lambda value: getattr(value, "__name__", ""))
def test_a_fault_in_the_graph_is_caught(fault, message, precision, plant, onnx_path):
	plant(fault)
	with pytest.raises(VerificationError, match=message) as error:
		export_onnx(two_heads(), X, onnx_path, dynamic_axes=BATCH, precision=precision)
	assert re.match("ONNX Runtime.* differs from PyTorch", str(error.value))
	assert error.value.report.failures
	assert snapshot(onnx_path.parent) == {}


def test_a_graph_that_runs_only_at_the_example_names_the_axis(plant, mismatch):
	plant(lambda graph: change_input(graph, lambda op, x: op("Reshape", x, op.constant([2, 6]))))
	mismatch(two_heads(), X, r"(?s)cannot run min.*axis 0 of x is 1", dynamic_axes=BATCH)


def test_the_tolerance_that_is_offered_passes_and_a_smaller_one_does_not(plant, onnx_path, mismatch):
	plant(changed_weight)
	model = two_heads()
	message = mismatch(model, X)
	offered = float(re.search(r"tolerance=(\S+) would pass", message)[1])
	assert export_onnx(model, X, onnx_path, tolerance=offered).status == "onnx"
	mismatch(model, X, tolerance=offered * 0.85)


def test_baked_values_are_caught_even_with_a_placeholder_example(plant, mismatch):
	plant(lambda graph: change_input(graph, lambda op, x: op.constant(np.zeros((2, 6)), ir.DataType.FLOAT)))
	mismatch(two_heads(), torch.zeros(2, 6), "b on other values")


def test_nan_from_the_model_itself_fails(mismatch):
	mismatch(Net(lambda m, x: x.log()), -torch.rand(2, 3), "The model itself gives NaN", tolerance=100)


def test_outputs_that_prove_nothing_are_reported(onnx_path):
	model = Net(lambda m, x: {"live": x + 1, "dead": (x - 100).relu(), "none": x[x > 100]})
	notes = export_onnx(model, torch.randn(2, 3), onnx_path, target="10").report.notes
	assert [note.split(" on ")[0] for note in notes] == ["dead was constant", "none was empty"]


@pytest.fixture
def plant_in_engine(monkeypatch):
	def plant(fault):
		build_plan = torch2trtkit.pipeline.finish.build_plan

		def faulty(graph, files, *rest):
			model = ir.load(files.onnx)
			fault(model.graph)
			ir.passes.common.NameFixPass()(model)
			ir.save(model, files.onnx)
			return build_plan(graph, files, *rest)

		monkeypatch.setattr(torch2trtkit.pipeline.finish, "build_plan", faulty)

	return plant


@pytest.mark.gpu
@pytest.mark.parametrize(("fault", "message"), FAULTS, ids=lambda value: getattr(value, "__name__", ""))
def test_a_fault_in_the_engine_alone_is_caught(fault, message, plant_in_engine, engine_path):
	plant_in_engine(fault)
	with pytest.raises(VerificationError, match=message) as error:
		export_engine(two_heads(), torch.randn(2, 6), engine_path, dynamic_axes=BATCH, precision="fp16", build=QUIET)
	assert {check.pair for check in error.value.report.failures} == {("PyTorch", "engine"), ("ONNX Runtime", "engine")}
	assert snapshot(engine_path.parent) == {}


@pytest.mark.gpu
def test_without_tf32_the_engine_meets_the_fp32_tolerance(engine_path):
	model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
	options = BuildOptions(tf32=False, progress=False)
	export = export_engine(model, torch.randn(256, 512), engine_path, build=options)
	assert export.status == "verified" and {check.tolerance for check in export.report.checks} == {5e-5}


@pytest.mark.gpu
def test_verify_engine_finishes_a_built_export(engine_path, monkeypatch):
	build_plan = torch2trtkit.pipeline.finish.build_plan

	def build_elsewhere(*args):
		return replace(build_plan(*args), not_run="built on another machine")

	monkeypatch.setattr(torch2trtkit.pipeline.finish, "build_plan", build_elsewhere)
	assert export_engine(two_heads(), torch.randn(2, 6), engine_path, precision="fp16", build=QUIET).status == "built"
	with pytest.warns(UserWarning, match="has never been run"):
		load_engine(engine_path)

	with pytest.raises(VerificationError, match="engine differs from PyTorch"):
		verify_engine(engine_path, tolerance=1e-9)
	with pytest.raises(VerificationError, match="failed its verification"):
		load_engine(engine_path)

	export = verify_engine(engine_path, tolerance=1e-2)
	assert export.status == "verified" and export.report.not_run is None
	assert set(load_engine(engine_path)(torch.randn(2, 6))) == {"a", "b"}


def test_made_up_lengths_fill_their_axis_if_the_samples_do(exported):
	model = Pair(lambda m, x, lengths: x * (torch.arange(lengths.max()) < lengths[:, None]))
	example = (torch.randn(2, 5), torch.tensor([5, 2]))
	sample = (torch.randn(3, 12), torch.tensor([4, 12, 1]))
	loaded = exported(model, example, samples=[sample])
	assert_matches(loaded, model, torch.randn(2, 9), torch.tensor([3, 9]))


def test_made_up_ids_stay_in_their_table_though_the_largest_fits_the_batch(exported):
	model = Net(lambda m, x: m.table(x), table=nn.Embedding(4, 3))
	loaded = exported(model, torch.tensor([3, 0, 2, 1]), dynamic_axes=BATCH)
	assert_matches(loaded, model, torch.tensor([1, 3, 3, 0, 2, 1]))
