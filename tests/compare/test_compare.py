"""The error measure, its work in blocks, and the inputs that are made up for it."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, Case
from torch2trtkit.compare.blocks import blocks
from torch2trtkit.compare.caveats import unproven_outputs
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.difference import difference
from torch2trtkit.compare.outputs import compare
from torch2trtkit.inputs.maker import InputMaker
from torch2trtkit.spec.axes import read_axes
from torch2trtkit.spec.precisions import FP16


def normal(*shape):
	return np.random.default_rng(0).standard_normal(shape, np.float32)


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
