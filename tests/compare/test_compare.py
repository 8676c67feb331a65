"""The error measure, and the inputs that are made up for it.

A reduced precision is judged by how much an output moves between inputs, so an offset hides no error.
"""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import BATCH, QUIET, Net, mismatched, run_rounded
from hypothesis import given
from hypothesis import strategies as st
from onnx_files import write
from stand_in import StandIn
from torch import nn

from torch2trtkit import export_engine, verify_engine
from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, Case
from torch2trtkit.compare.blocks import blocks
from torch2trtkit.compare.caveats import unproven_outputs
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.difference import difference
from torch2trtkit.compare.outputs import compare
from torch2trtkit.inputs.maker import InputMaker
from torch2trtkit.spec.axes import read_axes
from torch2trtkit.spec.precisions import FORMATS, FP16

pytestmark = pytest.mark.filterwarnings("ignore:no layer is in")


def normal(*shape, seed=0):
	return np.random.default_rng(seed).standard_normal(shape, np.float32)


@given(st.integers(-12, 12))
def test_the_error_does_not_depend_on_the_outputs_scale(exponent):
	expected = normal(40, 50) * np.float32(10.0**exponent)
	assert difference(expected, expected.astype(np.float64).astype(np.float32))[0] == 0
	assert difference(expected, expected * np.float32(1.001))[0] < FP16.tolerance
	assert difference(expected, expected * np.float32(1.03))[0] > FP16.tolerance


def test_one_wrong_element_among_a_million_fails():
	expected = normal(1000, 1000)
	actual = expected.copy()
	actual[3, 7] += 0.2
	error, detail = difference(expected, actual)
	assert error > FP16.tolerance and "at [3, 7]" in detail


def test_large_columns_do_not_hide_small_ones():
	expected = np.abs(normal(100, 5)) * np.array([400, 400, 400, 400, 0.3], np.float32)
	actual = expected + np.array([0, 0, 0, 0, 0.2], np.float32)
	assert difference(expected, actual)[0] > FP16.tolerance


@pytest.mark.parametrize("fill", [-1e9, -np.inf])
def test_masked_elements_do_not_hide_the_others(fill):
	expected = np.where(normal(30, 30) > 1, np.float32(fill), normal(30, 30))
	assert difference(expected, expected.copy())[0] == 0
	assert difference(expected, expected + np.float32(0.1))[0] > FP16.tolerance


@pytest.mark.parametrize(
	("expected", "actual"),
	[
		([1.0], [np.nan]),
		([np.nan], [np.nan]),
		([1.0], [np.inf]),
		([np.inf], [-np.inf]),
		([10**9], [10**9 + 1]),
		([True], [False]),
		([1.0], [[1.0]]),
	],
)
def test_differences_that_no_tolerance_passes(expected, actual):
	assert difference(np.array(expected), np.array(actual))[0] is None


def maker(example, axes):
	space = read_axes(axes, dict.fromkeys(example, "any"), [{name: tuple(t.shape) for name, t in example.items()}])
	return InputMaker([example], space)


def test_made_up_inputs_respect_the_example():
	example = {
		"ids": torch.randint(100, 200, (2, 8)),
		"attention_mask": torch.ones(2, 8, dtype=torch.int64),
		"keep": torch.eye(2, 8),
		"pixels": torch.rand(2, 8) + 5,
		"zeros": torch.zeros(2, 8),
	}
	made = maker(example, None).varied(dict.fromkeys(example, (4, 20)))
	assert all(made[name].shape == (4, 20) and made[name].dtype == example[name].dtype for name in example)
	assert set(made["ids"].flatten().tolist()) <= set(example["ids"].flatten().tolist())
	assert made["attention_mask"].unique().tolist() == made["keep"].unique().tolist() == [0, 1]
	assert made["attention_mask"][:, 0].all()
	assert made["pixels"].min() >= 5 and made["pixels"].max() <= 6
	assert not torch.equal(made["pixels"][:2, :8], example["pixels"])
	assert made["zeros"].std() > 0


def test_indices_stay_inside_an_axis_that_shrinks():
	example = {"x": torch.randn(9, 2), "edges": torch.arange(9)}
	made = maker(example, {"x": {0: (3, 9, 9)}}).varied({"x": (3, 2), "edges": (9,)})
	assert made["edges"].max() == 2


@pytest.mark.parametrize("shape", [(), (0, 3), (23,), (3, 1, 7), (2, 5, 4), (1, 40)])
def test_blocks_cover_an_array_once_and_in_order(shape):
	array = np.arange(np.prod(shape)).reshape(shape)
	parts = [array[index] for index in blocks(shape, 9)]
	assert all(part.ndim == array.ndim and part.size <= 9 for part in parts)
	assert [value for part in parts for value in part.flat] == list(array.flat)


def test_a_large_output_is_compared_in_little_more_memory_than_it_takes():
	random = np.random.default_rng(0)
	cases = []
	for name, rows in (("example", 4), ("min", 1)):
		exact = {"y": random.random((rows, 3, 500, 700), np.float32) * 9}
		cases.append(Case(name, 0, {}, {PYTORCH: exact, ONNX_RUNTIME: exact, ENGINE: {"y": exact["y"] * 1.0001}}))
	cases[0].outputs[ENGINE]["y"][3, 1, 498, 5] += 2
	criteria = Criteria(FP16, FP16.tolerance)
	tracemalloc.start()
	try:
		wrong, right = compare(cases, (PYTORCH, ENGINE), criteria.tolerance, criteria)
		assert not unproven_outputs(cases, criteria)
		peak = tracemalloc.get_traced_memory()[1]
	finally:
		tracemalloc.stop()
	assert right.passed and not wrong.passed and "at [3, 1, 498, 5]" in wrong.detail
	assert peak < 1.6 * cases[0].expected["y"].nbytes  # of which the spread's offsets and deviations are 1


def passes(results, errors, precision="int8", names=None):
	"""Whether an engine passes that is off by `errors` on the example and the samples."""
	cases = []
	for number, (result, error) in enumerate(zip(results, errors)):
		exact = {"y": np.float32(result)}
		name = f"sample {number}" if number else "example"
		outputs = {PYTORCH: exact, ONNX_RUNTIME: exact, ENGINE: {"y": np.float32(result + error)}}
		cases.append(Case(names[number] if names else name, 0, {}, outputs))
	criteria = Criteria(FORMATS[precision], FORMATS[precision].tolerance)
	return all(check.passed for check in compare(cases, (PYTORCH, ENGINE), criteria.tolerance, criteria))


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize(
	("shape", "offset"),
	[
		((), 300),
		((1, 1), -300),
		((1, 8), 300 * normal(8)),
		((2, 4, 5, 5), 300 * normal(4, 1, 1)),
		((6, 6), 300 * normal(6, 6)),
	],
)
def test_an_offset_hides_no_error(shape, offset, precision):
	results = normal(17, *shape) + offset
	noise = normal(17, *shape, seed=1)
	assert passes(results, noise * 0.01, precision)
	assert not passes(results, noise * 0.2, precision)


def test_an_offset_is_found_across_sizes():
	results = [normal(rows, 4, seed=rows) + 300 * normal(4) for rows in (3, 0, 1, 5, 9)]
	assert passes(results, [0.01] * 5) and not passes(results, [0.2] * 5)


def test_a_placeholder_as_the_example_adds_no_spread():
	results = [np.zeros((1, 1)), *(normal(8, 1, 1) + 300)]
	assert not passes(results, [0] + [0.2] * 8)


def test_with_no_samples_the_rows_of_the_example_tell_the_spread():
	results = [normal(16, 2) + np.array([300, -500]), normal(16, 2) * 100]
	assert not passes(results, [0.2, 0], names=["example", "other values"])


def test_a_wide_channel_hides_no_error_in_a_narrow_one_with_an_offset():
	results = normal(17, 1, 2) * [0.1, 50] + [300, 0]
	assert not passes(results, [np.array([0.05, 0])] * 17)


@pytest.mark.parametrize("fill", [-1e9, -np.inf])
def test_a_mask_adds_no_spread(fill):
	results = np.where(normal(9, 4, 8, seed=1) > 0.5, fill, normal(9, 4, 8) + 300)
	assert passes(results, [0.01] * 9) and not passes(results, [0.2] * 9)


def test_a_constant_is_judged_by_its_magnitude():
	results = np.ones((9, 4)) * [300, 100, 200, 400]
	assert passes(results, [0.3] * 9) and not passes(results, [30] * 9)
	results[:, 0] += normal(9)
	assert passes(results, [np.array([0, 0.3, 0.3, 0.3])] * 9)


def regressor(offset, width=1):
	"""Its first feature is large, which costs 8 and 16 bits the others."""
	model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, width)).requires_grad_(False)
	model[2].bias += offset
	return model, lambda count: torch.randn(count, 32) + 1000 * (torch.arange(32) == 0)


@pytest.mark.parametrize(
	("precision", "offset"),
	[
		("int8", 300),
		("int8", 1e5),
		("fp8", torch.tensor([300.0, -40, 7])),
		("bf16", 300),
		("fp16", torch.tensor([9e2, -4e2])),
	],
)
def test_a_regressor_keeps_its_signal(precision, offset, checked):
	model, rows = regressor(offset, np.size(np.asarray(offset)))
	options = {"samples": [rows(4) for _ in range(16)], "dynamic_axes": {"input": {0: (1, 4, 200)}}}
	export = checked(model, torch.zeros(4, 32), precision=precision, **options)
	x = rows(200)
	errors = run_rounded(export.onnx_path, input=x) - model(x)
	assert (errors.square().mean(0).sqrt() / model(x).std(0)).max() < 0.12


def test_one_large_feature_of_a_lone_example_adds_no_spread(fp16):
	model, rows = regressor(300)
	export = fp16(model, rows(1))
	x = rows(50)
	actual = torch.cat([run_rounded(export.onnx_path, input=row[None]) for row in x])
	assert np.corrcoef(actual[:, 0], model(x)[:, 0])[0, 1] > 0.99


def test_only_the_addition_of_an_offset_stays_in_fp32(fp16):
	model = Net(lambda m, x: m.fc(x) + 3000, fc=nn.Linear(8, 1))
	export = fp16(model, torch.randn(1, 8))
	assert export.report.layers == {"fp16": 1} and len(export.report.kept_fp32) == 1


@pytest.mark.parametrize(
	"function", [lambda m, x: m.fc(x).softmax(1).sum(1), lambda m, x: m.fc(x).sigmoid() * 1e-7 + 1.3]
)
def test_an_output_that_only_rounding_moves_stays_half(function, fp16):
	model = Net(function, fc=nn.Linear(8, 50))
	report = fp16(model, torch.randn(4, 8), samples=list(torch.randn(4, 4, 8)), dynamic_axes=BATCH).report
	assert report.layers == {"fp16": 1} and not any("rounding" in place for place in report.kept_fp32)


def test_a_file_keeps_its_signal(onnx_path, stand_in, build_file):
	graph = "(float[4, 6] x) => (float[4, 2] y) { p = MatMul(x, w) y = Add(p, b) }"
	path = write(onnx_path, graph, w=(6, 2), b=np.float32([5000, -3000]))
	assert len(build_file(path, precision="fp16").report.kept_fp32) == 1


@pytest.mark.parametrize(("fault", "is_caught"), [(1e-3, True), (2e-5, False)])
def test_an_engine_is_judged_alike_but_for_float32_rounding(fault, is_caught, engine_path, monkeypatch, stand_in):
	export_engine(Net(lambda m, x: x + 1e4), torch.randn(8, 2), engine_path, build=QUIET)
	StandIn(monkeypatch, fault=lambda graph: fault)
	if is_caught:
		with mismatched("times its spread"):
			verify_engine(engine_path)
	else:
		assert verify_engine(engine_path).status == "verified"
