"""A baked batch size is freed only where the rows are shown independent."""

import numpy as np
import pytest
import small_models
import torch
from helpers import BATCH, assert_matches, refused
from onnx_files import write

from torch2trtkit import load_onnx

pytestmark = pytest.mark.usefixtures("stand_in")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cnn", "vit", "attention", "lstm", "bert"])
def test_a_file_traced_at_a_batch_of_one(name, onnx_path, engine_path, build_file):
	model, args = getattr(small_models, name)()
	names = [f"input{number}" for number in range(len(args))]
	torch.onnx.export(model, tuple(arg[:1] for arg in args), onnx_path, dynamo=False, input_names=names)
	build_file(onnx_path, dynamic_axes={name: {0: (1, 2, 4)} for name in names})
	assert_matches(load_onnx(engine_path), model.eval(), *args)  # BERT's two rows have different masks


@pytest.mark.parametrize(
	("graph", "weights", "message"),
	[
		(
			"(float[1, 6] x) => (float[1, 6] y) { m = ReduceMax(x) c = Greater(m, k) y = Where(c, k, x) }",
			{"k": np.float32(255)},
			"the ReduceMax of 'm': ReduceMax works across the rows",
		),
		(
			"(float[n, 6] x) => (float[n, 6] y) { r = Reshape(x, s) m = ReduceMin(r) c = Min(m, k) y = Sub(r, c) }",
			{"s": [1, 6], "k": np.float32(-100)},
			"the ReduceMin of 'm'",
		),
		(
			"(float[1, 6] x) => (float[1, 6] y) { n = Size(x) c = Greater(n, k) d = Neg(x) y = Where(c, d, x) }",
			{"k": 40},
			"the Where of 'y': Where depends on the size of the batch",
		),
		(
			"(float[2, 6] x) => (float[2, 7] y) { y = Concat<axis=1>(c, x) }",
			{"c": (2, 1)},
			"the Concat of 'y'.*c may differ from one row",
		),
	],
	ids=["largest", "under a dynamic input", "size", "a token for each place"],
)
def test_rows_that_may_mix_are_refused_by_node(graph, weights, message, onnx_path, build_file):
	with refused(message):
		build_file(write(onnx_path, graph, **weights), dynamic_axes=BATCH)


def test_a_token_that_is_the_same_for_each_row(onnx_path, engine_path, build_file):
	graph = "(float[2, 6] x) => (float[2, 8] y) { y = Concat<axis=1>(c, x) }"
	build_file(write(onnx_path, graph, c=np.float32([[1, 2], [1, 2]])), dynamic_axes=BATCH)
	x = torch.randn(5, 6)
	assert torch.equal(load_onnx(engine_path)(x), torch.cat([torch.tensor([[1.0, 2]] * 5), x], 1))


def test_each_row_indexes_its_own_part(onnx_path, engine_path, build_file):
	graph = "(float[1, 6] x) => (float[1, 1] y) { f = Reshape(x, s) i = ArgMin<axis=1>(x) y = Gather(f, i) }"
	build_file(write(onnx_path, graph, s=[-1]), dynamic_axes=BATCH)
	assert_matches(load_onnx(engine_path), lambda x: x.amin(1, keepdim=True), torch.randn(5, 6))
