"""Large outputs are compared block by block."""

import tracemalloc

import numpy as np
import pytest

from torch2trtkit.artifact.vectors import ENGINE, ONNX_RUNTIME, PYTORCH, Case
from torch2trtkit.compare.blocks import blocks
from torch2trtkit.compare.caveats import unproven_outputs
from torch2trtkit.compare.criteria import Criteria
from torch2trtkit.compare.outputs import compare
from torch2trtkit.spec.precisions import FP16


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
