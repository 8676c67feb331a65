"""Axes that start at 0, and axes that are the sum of others."""

import pytest
import torch
from decoders import VOCABULARY, Decoder
from helpers import QUIET, Net, Pair, assert_matches, line_of, nodes, refused
from torch import nn

from torch2trtkit import Axis, export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.cli import main

LENGTH = {"x": {1: (0, 3, 8)}}
AXES = {
	"ids": {0: Axis(1, 2, 3, name="batch"), 1: Axis(1, 4, 8, name="new")},
	"keys": {0: "batch", 2: Axis(0, 6, 24, name="past")},
	"values": {0: "batch", 2: "past"},
	"mask": {0: "batch", 1: "past + new"},
}


def prompt(batch=2, length=4):
	empty = torch.zeros(batch, 2, 0, 8)
	ids = torch.randint(VOCABULARY, (batch, length))
	return ids, empty, empty.clone(), torch.ones_like(ids).int()


def assert_decodes_alike(loaded, model, tolerance=1e-4, device="cpu"):
	ids, keys, values, mask = (tensor.to(device) for tensor in prompt(3, 5))
	mask[1, :2] = 0
	for _ in range(4):
		assert_matches(loaded, model.to(device), ids, keys, values, mask, tolerance=tolerance)
		logits, keys, values = loaded(ids, keys, values, mask)
		ids = logits[:, -1:].argmax(2)
		mask = nn.functional.pad(mask, (0, 1), value=1)


def test_an_empty_example_gives_test_inputs_of_every_length(onnx_path):
	model = Net(lambda m, x: (m.a(torch.cat([x, x.new_ones(2, 1, 4)], 1)).softmax(1), x.sum(1)), a=nn.Linear(4, 4))
	export = export_onnx(model, torch.rand(2, 0, 4), onnx_path, dynamic_axes=LENGTH)
	assert {"[2, 0, 4]", "[2, 8, 4]"} <= {check.case[check.case.index("[") :][:9] for check in export.report.checks}
	for length in (0, 1, 5):
		assert_matches(load_onnx(onnx_path), model, torch.rand(2, length, 4))


@pytest.mark.parametrize("is_empty", [lambda x: not x.numel(), lambda x: x.shape[1] < 1])
def test_a_branch_for_an_empty_input_is_kept(is_empty, assert_converts):
	model = Net(lambda m, x: x.new_full((2, 4), 7) if is_empty(x) else x.mean(1))
	assert_converts(model, torch.rand(2, 3, 4), [(2, 0, 4), (2, 1, 4), (2, 5, 4)], dynamic_axes=LENGTH)


@pytest.mark.slow
def test_a_branch_that_no_test_input_takes_is_kept(exported):
	model = Pair(lambda m, x, y: y + x.sum() + (1 if x.shape[1] == 0 and y.shape[0] == 13 else 0))
	axes = LENGTH | {"y": {0: (2, 4, 20)}}
	loaded = exported(model, (torch.rand(2, 3), torch.rand(4)), dynamic_axes=axes)
	for length, count in ((0, 13), (0, 12), (2, 13)):
		assert_matches(loaded, model, torch.rand(2, length), torch.rand(count))


def test_a_side_that_returns_its_input_leaves_the_others_dynamic(assert_converts):
	assert_converts(Net(lambda m, x: x.roll(1, 1)), torch.rand(2, 3), [(2, 0), (2, 1), (2, 5)], dynamic_axes=LENGTH)


@pytest.mark.slow
def test_attention_may_be_causal_on_an_empty_cache_only(exported):
	def forward(m, x, y):
		both = torch.cat([x, y], 1)
		return nn.functional.scaled_dot_product_attention(y, both, both, is_causal=x.shape[1] == 0)

	loaded = exported(model := Pair(forward), (torch.rand(1, 0, 4), y := torch.rand(1, 2, 4)), dynamic_axes=LENGTH)
	for length in (0, 1, 5):
		assert_matches(loaded, model, torch.rand(1, length, 4), y)


@pytest.mark.slow
def test_a_line_that_fails_on_an_empty_input_is_named(refusal):
	def forward(m, x):
		return x.amax(1)

	assert line_of(forward, "amax") in refusal(Net(forward), torch.rand(2, 3), dynamic_axes=LENGTH)


def test_the_command_takes_a_size_of_0(onnx_path):
	shapes = ["--minShapes=x:0x6", "--optShapes=x:0x6", "--maxShapes=x:5x6"]
	assert main(["export", "helpers:mlp", str(onnx_path), *shapes]) == 0
	assert [load_onnx(onnx_path)(torch.rand(rows, 6)).shape for rows in (0, 5)] == [(0, 3), (5, 3)]


def test_one_graph_serves_the_prompt_and_each_token(onnx_path, exported):
	loaded = exported(model := Decoder(), prompt(), dynamic_axes=AXES, target="8.5")
	assert not nodes(onnx_path, "If")
	assert_decodes_alike(loaded, model)
	with refused(r"axis 1 of mask .* is 5, but must be 4: axis 2 of keys plus axis 1 of ids"):
		loaded(*prompt()[:3], torch.ones(2, 5, dtype=torch.int32))


@pytest.mark.slow
@pytest.mark.builds
def test_an_export_with_a_sum_builds_for_a_part_of_its_range(onnx_path, build_file, best_status):
	export_onnx(Decoder(), prompt(), onnx_path, dynamic_axes=AXES)
	lengths = {"ids": {1: (1, 2, 4)}, "keys": {2: (0, 2, 4)}, "values": {2: (0, 2, 4)}, "mask": {1: (1, 4, 8)}}
	axes = {name: {0: (1, 1, 1), **length} for name, length in lengths.items()}
	export = build_file(onnx_path, dynamic_axes=axes)
	assert export.status == best_status
	assert "mask [1, 1..8]" in str(export)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_decodes_from_an_empty_cache(engine_path, precision):
	model = Decoder()
	export = export_engine(model, prompt(), engine_path, dynamic_axes=AXES, precision=precision, build=QUIET)
	assert export.status == "verified"
	engine = load_engine(engine_path)
	for _ in range(3):  # plain launches, the capture of CUDA graphs, and their replay
		assert_decodes_alike(engine, model, 1e-2 if precision == "fp32" else 5e-2, "cuda")


@pytest.mark.gpu
def test_an_engine_takes_and_returns_empty_tensors(engine_path):
	model = Net(lambda m, x: (m.a(x).relu(), x.sum(1)), a=nn.Linear(4, 4))
	assert export_engine(model, torch.rand(2, 3, 4), engine_path, dynamic_axes=LENGTH, build=QUIET).status == "verified"
	engine = load_engine(engine_path)
	empty = torch.rand(2, 0, 4, device="cuda")
	for x in [torch.rand(2, 5, 4, device="cuda"), *[empty] * 20]:
		assert_matches(engine, model.cuda(), x, tolerance=1e-2)
	assert_matches(lambda x: engine.bind(x)(), model, empty)
