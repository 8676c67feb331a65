"""Empty inputs and outputs, which have no address, on the stand-ins for TensorRT and CUDA."""

import pytest
import torch
from helpers import Net, assert_matches

MODEL = Net(lambda m, x: (x * 2, x.sum(1) + 1))


@pytest.fixture(scope="module")
def engine_of_any_length(export_on_stand_in):
	return export_on_stand_in(MODEL, torch.rand(2, 0), dynamic_axes={"x": {1: (0, 2, 4)}})


@pytest.mark.parametrize("version", ["8", "10", "rtx"])
def test_launches_graphs_and_bindings_take_empty_tensors(engine_of_any_length, load_on_stand_in, version):
	engine, _ = load_on_stand_in(engine_of_any_length, version)
	empty = torch.rand(2, 0)
	for x in [empty, torch.rand(2, 3), *[empty] * 20]:
		assert_matches(engine, MODEL, x)
	assert_matches(lambda x: engine.bind(x)(), MODEL, empty)
