import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, QUIET, Net, Pair, assert_matches, convnet, line_of, mlp, nodes, types
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.simulate.session import Session

FLOAT = "FLOAT"
HALF = "FLOAT16"


def test_a_plain_network_is_half_between_two_casts(onnx_path, fp16):
	model = convnet()
	assert fp16(model, torch.randn(2, 3, 9, 9), dynamic_axes=BATCH).report.kept_fp32 == []
	assert types(onnx_path, "Conv") == [HALF, HALF] and types(onnx_path, "Cast") == [FLOAT, HALF]
	assert_matches(load_onnx(onnx_path), model, torch.randn(3, 3, 9, 9), tolerance=1e-2)


@pytest.mark.parametrize(("precision", "inside"), [("fp32", FLOAT), ("fp16", HALF)])
def test_a_half_model_keeps_half_inputs_and_outputs(precision, inside, onnx_path, assert_converts):
	x = torch.randn(2, 6).half()
	assert_converts(mlp().half(), x, [x], within=1e-2, precision=precision, dynamic_axes=BATCH)
	graph = ir.load(onnx_path).graph
	assert [value.dtype.name for value in (*graph.inputs, *graph.outputs)] == [HALF, HALF]
	assert types(onnx_path, "Gemm") == [inside, inside]


def overflowing(m, x, y):
	wide = m.a(x) * 1000
	squares = wide.pow(2)
	normal = m.b(wide * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-12))
	return (normal + (1 - y) * -1e9).softmax(-1)


def overflowing_case():
	return Pair(overflowing, a=nn.Linear(8, 8), b=nn.Linear(8, 4)), (torch.randn(4, 8), torch.ones(4, 4))


def test_nodes_out_of_range_stay_in_fp32_and_are_reported(onnx_path, fp16):
	export = fp16(*overflowing_case())
	assert types(onnx_path, "Gemm") == [HALF, HALF]
	assert types(onnx_path, "Pow") == types(onnx_path, "ReduceMean") == [FLOAT]
	assert any(line_of(overflowing, "pow(2)") in place and "magnitude" in place for place in export.report.kept_fp32)
	# No input masked anything, so only the constant shows that the softmax must stay.
	assert types(onnx_path, "Softmax") == [FLOAT]


@pytest.mark.gpu
def test_the_engine_holds_those_nodes_in_fp32(engine_path):
	model, args = overflowing_case()
	assert export_engine(model, args, engine_path, precision="fp16", build=QUIET).status == "verified"
	assert_matches(load_engine(engine_path), model, args[0], 1 - torch.eye(4), tolerance=1e-2)


def test_the_range_is_measured_at_the_largest_shape(onnx_path, fp16):
	model = Net(lambda m, x: x.sum(0) / 100)
	fp16(model, torch.rand(2, 4) + 100, dynamic_axes={"x": {0: (1, 2, 1000)}})
	assert types(onnx_path, "ReduceSum") == [FLOAT]


def test_an_epsilon_still_guards_its_division(onnx_path, fp16):
	fp16(Net(lambda m, x: F.normalize(x)), torch.randn(2, 8))
	assert types(onnx_path, "Div") == [FLOAT]
	assert torch.equal(load_onnx(onnx_path)(torch.zeros(2, 8)), torch.zeros(2, 8))


def test_a_small_layer_scale_does_not_hold_back_later_layers(onnx_path, fp16):
	parts = {"a": nn.Linear(6, 6), "b": nn.Linear(6, 6), "scale": nn.Parameter(torch.full((6,), 1e-6))}
	fp16(Net(lambda m, x: m.b(x + m.scale * m.a(x)), **parts), torch.randn(2, 6))
	assert types(onnx_path, "Gemm") == [HALF, HALF]


def test_positions_and_indices_stay_exact(onnx_path, fp16):
	def forward(m, x):
		positions = torch.arange(x.shape[0]).float()[:, None]
		return m.fc(x) + (positions * 0.7).sin(), (x * 3001).long()

	model = Net(forward, fc=nn.Linear(2, 2))
	fp16(model, torch.rand(5, 2), dynamic_axes={"x": {0: (1, 5, 5000)}})
	assert types(onnx_path, "Sin") == [FLOAT] and types(onnx_path, "Gemm") == [HALF]
	assert_matches(load_onnx(onnx_path), model, torch.rand(4999, 2), tolerance=5e-3)


def test_sampling_positions_stay_exact(onnx_path, fp16):
	model = Pair(lambda m, x, y: F.grid_sample(x, y.tanh(), align_corners=False))
	fp16(model, (torch.randn(1, 1, 4, 300), torch.randn(1, 5, 5, 2)))
	assert types(onnx_path, "Tanh") == types(onnx_path, "GridSample") == [FLOAT]


def test_a_graph_that_is_only_a_constant(onnx_path, fp16):
	model = Net(lambda m, x: torch.ones(3))
	assert "proves nothing" in str(fp16(model, torch.randn(2)))
	assert_matches(load_onnx(onnx_path), model, torch.randn(2))


def test_both_branches_of_a_condition_survive(onnx_path, fp16):
	model = Net(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.fc(x),)), fc=nn.Linear(6, 3))
	fp16(model, torch.randn(2, 6), dynamic_axes=BATCH, target="8.5")
	for sign in (1, -1):
		assert_matches(load_onnx(onnx_path), model, sign * torch.rand(3, 6), tolerance=1e-2)


def test_a_spelled_out_layer_norm_keeps_its_statistics_in_fp32(onnx_path, fp16):
	fp16(nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8)), torch.randn(2, 6), target="8.5")
	assert types(onnx_path, "ReduceMean") == [FLOAT, FLOAT] and types(onnx_path, "Gemm") == [HALF]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_normalize_keeps_its_floor_without_clip_and_expand(precision, onnx_path, assert_converts):
	model = Net(lambda m, x: F.normalize(x))
	x = torch.randn(3, 6) * torch.arange(3)[:, None]
	assert_converts(model, torch.randn(2, 6), [x], within=2e-3, dynamic_axes=BATCH, precision=precision, target="8.5")
	assert [node.op_type for node in nodes(onnx_path) if node.op_type != "Cast"] == ["ReduceL2", "Max", "Div"]


@pytest.mark.parametrize(
	("function", "is_kept"),
	[
		(lambda m, x: x + 1e-6 * m.a(x).tanh(), False),
		(lambda m, x: m.a(x.relu() / (x.relu() + 1e-8 * x.cos().exp())), True),
		(lambda m, x: 1e-5 * x + 1e-6 * m.a(x).tanh(), True),
	],
	ids=["layer scale", "epsilon", "small sum"],
)
def test_only_a_term_that_matters_stays_in_float32(function, is_kept, onnx_path):
	model = Net(function, a=nn.Linear(16, 16))
	x = torch.randn(4, 16)
	assert bool(export_onnx(model, x, onnx_path, precision="fp16").report.kept_fp32) == is_kept
	assert_matches(load_onnx(onnx_path), model, x, tolerance=1e-2)


@pytest.mark.parametrize("shape", [(4, 16), (2, 4, 16)], ids=["Gemm", "MatMul"])
def test_a_small_bias_does_not_keep_its_layer_in_float32(shape, onnx_path):
	model = nn.Linear(16, 16)
	nn.init.normal_(model.bias, std=1e-6)
	assert not export_onnx(model, torch.randn(shape), onnx_path, precision="fp16").report.kept_fp32


ROWS = {"x": {0: (1, 2, 64)}}


def shifted(m, x):
	"""Rounding loses the features of each row whose first value is large."""
	features = m.a(x[:, 1:])
	return m.b(features + x[:, :1] - x[:, :1]).tanh()


def mixing(m, x):
	return shifted(m, x) + m.a(x[:, 1:]).flip(0)


def search(function, fp16, monkeypatch):
	"""Returns the report, and the batch size of each run on ONNX Runtime."""
	sizes = []
	run = Session.run
	monkeypatch.setattr(Session, "run", lambda self, inputs: sizes.append(len(inputs["x"])) or run(self, inputs))
	sample = torch.rand(60, 7) / 2
	sample[41, 0] = 2000
	model = Net(function, a=nn.Linear(6, 16), b=nn.Linear(16, 16))
	return fp16(model, sample[:2], samples=[sample], dynamic_axes=ROWS).report, sizes


def test_the_search_runs_the_worst_row_and_confirms_on_all(fp16, monkeypatch):
	report, sizes = search(shifted, fp16, monkeypatch)
	assert report.layers == {"fp16": 2} and all(" row" in line for line in report.kept_fp32) and report.kept_fp32
	assert sizes.count(60) == sizes.count(64) == 3  # float32, all in fp16, and the repaired graph
	assert not report.failures


def test_rows_that_depend_on_each_other_are_not_run_alone(fp16, monkeypatch):
	report, _ = search(mixing, fp16, monkeypatch)
	assert report.layers["fp16"] >= 2 and "fp32" not in report.layers
	assert report.kept_fp32 and not any(" row" in line for line in report.kept_fp32)
