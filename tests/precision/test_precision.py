import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import (
	BATCH,
	QUIET,
	Net,
	Pair,
	assert_matches,
	convnet,
	line_of,
	mismatched,
	mlp,
	nodes,
	on_weights,
	run_rounded,
	slow,
	types,
)
from onnx_files import write
from torch import nn

from torch2trtkit import export_engine, load_engine
from torch2trtkit.simulate.session import Session

FLOAT = "FLOAT"
HALF = "FLOAT16"


def test_a_plain_network_is_half_between_two_casts(onnx_path, fp16):
	model = convnet()
	assert fp16(model, torch.randn(2, 3, 9, 9), dynamic_axes=BATCH).report.kept_fp32 == []
	assert types(onnx_path, "Conv") == [HALF, HALF] and types(onnx_path, "Cast") == [FLOAT, HALF]
	assert_matches(onnx_path, model, torch.randn(3, 3, 9, 9), tolerance=1e-2)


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


def test_positions_and_indices_stay_exact(onnx_path, fp16):
	def forward(m, x):
		positions = torch.arange(x.shape[0]).float()[:, None]
		return m.fc(x) + (positions * 0.7).sin(), (x * 3001).long()

	model = Net(forward, fc=nn.Linear(2, 2))
	fp16(model, torch.rand(5, 2), dynamic_axes={"x": {0: (1, 5, 5000)}})
	assert types(onnx_path, "Sin") == [FLOAT] and types(onnx_path, "Gemm") == [HALF]
	assert_matches(onnx_path, model, torch.rand(4999, 2), tolerance=5e-3)


def test_sampling_positions_stay_exact(onnx_path, fp16):
	model = Pair(lambda m, x, y: F.grid_sample(x, y.tanh(), align_corners=False))
	fp16(model, (torch.randn(1, 1, 4, 300), torch.randn(1, 5, 5, 2)))
	assert types(onnx_path, "Tanh") == types(onnx_path, "GridSample") == [FLOAT]


def test_a_graph_that_is_only_a_constant(onnx_path, fp16):
	model = Net(lambda m, x: torch.ones(3))
	assert "proves nothing" in str(fp16(model, torch.randn(2)))
	assert_matches(onnx_path, model, torch.randn(2))


def test_both_branches_of_a_condition_survive(onnx_path, fp16):
	model = Net(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.fc(x),)), fc=nn.Linear(6, 3))
	fp16(model, torch.randn(2, 6), dynamic_axes=BATCH, target="8.5")
	for sign in (1, -1):
		assert_matches(onnx_path, model, sign * torch.rand(3, 6), tolerance=1e-2)


def test_a_spelled_out_layer_norm_keeps_its_statistics_in_fp32(onnx_path, fp16):
	fp16(nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8)), torch.randn(2, 6), target="8.5")
	assert types(onnx_path, "ReduceMean") == [FLOAT, FLOAT] and types(onnx_path, "Gemm") == [HALF]


@pytest.mark.parametrize(("precision", "target"), [("fp32", "8.5"), ("fp16", "8.5"), ("fp16", "10")])
def test_normalize_keeps_its_floor_without_clip_and_expand(precision, target, onnx_path, assert_converts):
	model = Net(lambda m, x: F.normalize(x))
	x = torch.randn(3, 6) * torch.arange(3)[:, None]
	loaded = assert_converts(
		model, torch.randn(2, 6), [x], 2e-3, dynamic_axes=BATCH, precision=precision, target=target
	)
	assert types(onnx_path, "Div") == [FLOAT] and not loaded(x * 0).any()
	assert [node.op_type for node in nodes(onnx_path) if node.op_type != "Cast"] == ["ReduceL2", "Max", "Div"]


@pytest.mark.parametrize(
	("function", "is_kept"),
	[
		(lambda m, x: x + 1e-6 * m.a(x).tanh(), False),
		(lambda m, x: m.a(x + torch.full((16,), 1e-6) * m.a(x)), False),
		(lambda m, x: m.a(x.relu() / (x.relu() + 1e-8 * x.cos().exp())), True),
		(lambda m, x: 1e-5 * x + 1e-6 * m.a(x).tanh(), True),
	],
	ids=["layer scale", "before a layer", "epsilon", "small sum"],
)
def test_only_a_term_that_matters_stays_in_float32(function, is_kept, onnx_path, fp16):
	model = Net(function, a=nn.Linear(16, 16))
	x = torch.randn(4, 16)
	assert bool(fp16(model, x, None).report.kept_fp32) == is_kept
	assert_matches(onnx_path, model, x, tolerance=1e-2)


@pytest.mark.parametrize("shape", [(4, 16), (2, 4, 16)], ids=["Gemm", "MatMul"])
def test_a_small_bias_does_not_keep_its_layer_in_float32(shape, fp16):
	model = nn.Linear(16, 16)
	nn.init.normal_(model.bias, std=1e-6)
	assert not fp16(model, torch.randn(shape), None).report.kept_fp32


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


@pytest.fixture
def export_with_gain(plant, checked):
	"""Shows what the float32 graph is held to before it gets a reduced precision."""

	def export(gain, **options):
		plant(on_weights(lambda weight: weight * gain))
		return checked(nn.Linear(16, 16), torch.randn(8, 16), "10.3", **options)

	return export


def test_noise_far_below_the_results_tolerance_passes(export_with_gain):
	assert export_with_gain(1.0003, precision="fp16").report.layers == {"fp16": 1}


def test_that_noise_fails_in_fp32(export_with_gain):
	with mismatched(r"tolerance 5e-05"):
		export_with_gain(1.0003)


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_a_small_fault_does_not_hide_behind_a_wide_tolerance(precision, export_with_gain):
	with mismatched(r"(?s)fp32 graph.*tolerance 0\.001"):
		export_with_gain(1.003, precision=precision, samples=[torch.randn(8, 16)])


def test_the_users_number_holds_for_the_float32_graph_too(export_with_gain):
	report = export_with_gain(1.003, precision="fp16", tolerance=5e-3).report
	assert {check.tolerance for check in report.checks} == {5e-3}


def assert_right(export, model, **inputs):
	with torch.no_grad():
		expected = model(**inputs)
	torch.testing.assert_close(
		run_rounded(export.onnx_path, **inputs), expected, rtol=0.02, atol=0.02 * expected.abs().max().item()
	)


def gram(m, x):
	y = m.conv(x.float()).flatten(2)
	return y @ y.mT / y.shape[2]


@pytest.mark.parametrize(
	"placeholder", [torch.zeros, torch.randn, lambda *shape: torch.zeros(shape, dtype=torch.uint8)]
)
def test_pixels_do_not_overflow(placeholder, fp16):
	"""With no real samples, each scale that inputs usually have is probed."""
	model = Net(gram, conv=nn.Conv2d(3, 8, 3))
	example = placeholder(1, 3, 16, 16)
	export = fp16(model, example)
	assert export.report.layers == {"fp16": 1, "fp32": 1}
	assert any(line_of(gram, "y.mT") in place and "probe" in place for place in export.report.kept_fp32)
	assert_right(export, model, x=(torch.rand(1, 3, 16, 16) * 255).to(example.dtype))


@pytest.mark.parametrize(
	("function", "values"),
	[
		(lambda m, x: x.sum(1), torch.full((1, 400), 250.0)),  # only a bright picture overflows
		(lambda m, x: x.norm(dim=1), torch.rand(1, 400) * 255),  # the sum inside does
		(lambda m, x: (-x).relu().pow(3), torch.rand(1, 400) * 200 - 100),  # only negative values do
	],
)
def test_each_scale_is_probed_at_the_largest_shape(function, values, fp16):
	model = Net(function)
	export = fp16(model, torch.rand(1, 4) - 0.5, dynamic_axes={"x": {1: (2, 4, 400)}})
	assert_right(export, model, x=values)


def test_one_input_may_be_large_while_another_is_not(fp16):
	model = Pair(lambda m, x, y: (x / (y + 1)).pow(3) + x.clamp(max=1))
	export = fp16(model, (torch.rand(1), torch.rand(1)))
	assert_right(export, model, x=torch.tensor([200.0]), y=torch.tensor([0.5]))


def test_a_mask_still_hides_the_scores_of_pixels(onnx_path, fp16):
	model = Net(lambda m, x: F.scaled_dot_product_attention(x, x, x, is_causal=True))
	export = fp16(model, torch.randn(1, 1, 6, 4))
	assert types(onnx_path, "Softmax") == [FLOAT]
	assert_right(export, model, x=torch.linspace(0, 255, 24).reshape(1, 1, 6, 4))


@pytest.mark.parametrize(("sample", "layers"), [(torch.rand, {"fp16": 2}), (torch.zeros, {"fp16": 1, "fp32": 1})])
def test_real_samples_say_what_the_scale_is(sample, layers, fp16):
	model = Net(gram, conv=nn.Conv2d(3, 8, 3))
	export = fp16(model, torch.zeros(1, 3, 16, 16), samples=[sample(1, 3, 16, 16)])
	assert export.report.layers == layers


def test_a_probe_that_the_model_does_not_take_changes_nothing(fp16):
	model = Net(
		lambda m, x: m.fc(m.table((x * 3).long()) + x.sqrt()[..., None]), table=nn.Embedding(4, 4), fc=nn.Linear(4, 4)
	)
	assert fp16(model, torch.rand(2, 3)).report.layers == {"fp16": 1}


def test_a_file_is_probed(onnx_path, stand_in, build_file):
	graph = "(float[4, 6] x) => (float[4, 4] y) { p = MatMul(x, w) t = Transpose(p) y = MatMul(p, t) }"
	export = build_file(write(onnx_path, graph, w=(6, 6)), precision="fp16")
	assert export.report.layers == {"fp16": 1, "fp32": 1}
	assert run_rounded(export.onnx_path, x=torch.rand(4, 6) * 255).isfinite().all()


@pytest.mark.parametrize(("name", "side"), [("resnet18", 64), slow("resnet50", 224)])
def test_resnet_is_half_throughout(name, side, fp16):
	report = fp16(getattr(torchvision.models, name)(), torch.rand(2, 3, side, side)).report
	assert list(report.layers) == ["fp16"] and not report.kept_fp32
