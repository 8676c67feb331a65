"""The analysis of a batch's rows: what it shows independent is so, and what mixes is named."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import slow
from hypothesis import given
from hypothesis import strategies as st
from onnx_files import write
from random_graphs import RandomGraph, run

from torch2trtkit.graph.rows import Rows, RowsMayMix, independent_rows, sizes
from torch2trtkit.spec.shapes import Range, ShapeSpace, TensorSpec

SPACE = ShapeSpace(
	(TensorSpec("x", "float32", ("batch", "length", 6)),),
	({"batch": Range(1, 2, 6), "length": Range(1, 2, 4)},),
	{"batch": 1, "length": 1},
)


def assert_rows_agree(model, rows, random):
	"""Returns at how many shapes the graph ran."""
	compared = 0
	for batch, length in ((2, 2), (3, 2), (6, 3), (2, 1)):
		x = random.normal(size=(batch, length, 6)).astype(np.float32)
		together = run(model, x)
		alone = [] if together is None else [run(model, row[None]) for row in x]
		if alone and all(result is not None for result in alone):
			expected = alone if rows is None else [np.concatenate(alone, rows.axis)]
			for array in expected:
				assert together.shape == array.shape
				np.testing.assert_allclose(together, array, rtol=1e-3, atol=1e-3)
			assert rows is None or not rows.one_each or together.shape[rows.axis] == batch
			compared += 1
	return compared


@pytest.mark.parametrize("seeds", [range(40), slow(range(40, 1000))], ids=str)
def test_what_is_shown_independent_is_so(seeds):
	shown = refused = 0
	for seed in seeds:
		graph = RandomGraph(seed)
		for model in filter(None, (graph.grow() for _ in range(10))):
			try:
				(rows,) = independent_rows(ir.from_proto(model), SPACE, {"x": 0})
			except RowsMayMix as error:
				refused += 1
				if "lie together" not in error.problem:  # from which a later step may come back
					graph.shapes.popitem()
			else:
				shown += assert_rows_agree(model, rows, graph.random) > 0
	assert min(shown, refused) > len(seeds)


@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4), st.integers(1, 6), st.integers(1, 6), st.integers(-40, 40))
def test_floor_division_of_sizes_is_pythons(numbers, first, second, value):
	def formula(n, divide):
		return divide(divide(n * numbers[0] + numbers[1], first) * numbers[2] + numbers[3], second)

	exact = formula(value, lambda a, b: a // b)
	for slack in (0, 3):
		low, high = sizes.bounds(formula(sizes.unknown(limits=(value - slack, value + slack)), sizes.floor_quotient))
		assert low <= exact <= high and (slack or low == high)


CONSTANTS = {
	"zero": 0,
	"one": 1,
	"at0": [0],
	"at1": [1],
	"at2": [2],
	"flat": [-1],
	"sixes": [-1, 6],
	"half": np.float32(0.5),
	"gain": (6,),
	"by_place": (6, 1, 1),
	"w": (6, 6),
}
SIZES = "s = Shape(x) b = Gather(s, zero) n = Gather(s, one) rows = Range(zero, b, one)"
STARTS = "m = ReduceMax(x, at2) f = Reshape(m, flat) starts = Mul(rows, n) t = Flatten(m) "


def analyse(path, body, opset=18):
	write(path, f"(float[batch, length, 6] x) => (float y) {{ {SIZES} {body} }}", opset, **CONSTANTS)
	return independent_rows(ir.load(path), SPACE, {"x": 0})


@pytest.mark.parametrize(
	("body", "expected"),
	[
		("r = Reshape(x, sixes) m = MatMul(r, w) y = Reshape(m, s)", Rows(0, True)),
		("y = Reshape(x, sixes)", Rows(0, False)),
		("y = Transpose<perm=[1, 2, 0]>(x)", Rows(2, True)),
		("y = Cast<to=1>(n)", None),
		('y = Einsum<equation="...ik,...jk">(x, x)', Rows(0, True)),
		("c = Concat<axis=0>(x, x) p, q = Split<axis=0, num_outputs=2>(c) y = Sub(p, q)", Rows(0, True)),
		("unused = ReduceMax(x) y = Relu(x)", Rows(0, True)),
		(STARTS + "i = ArgMax<axis=1, keepdims=0>(t) j = Add(i, starts) y = Gather(f, j)", Rows(0, True)),
		(
			"c = Equal(n, one) y = If(c) <then_branch = a () => (p) { p = Neg(x) }, "
			"else_branch = b () => (q) { q = Softmax<axis=1>(x) }>",
			Rows(0, True),
		),
		("y = Loop(n, , x) <body = a (i, c, p) => (c, q) { q = Concat<axis=1>(p, x) }>", Rows(0, True)),
	],
)
def test_shown(body, expected, onnx_path):
	assert analyse(onnx_path, body) == [expected]


@pytest.mark.parametrize(
	("body", "problem"),
	[
		("m = ReduceMax(x) c = Greater(m, half) y = Where(c, x, half)", "ReduceMax works across"),
		("f = Cast<to=1>(b) y = Div(x, f)", "Div depends on the size"),
		("m = ReduceMax(x, at2) y = OneHot(m, b, sixes) ", "OneHot depends on the size"),
		("y = Cast<to=1>(rows)", "Cast treats the rows of the batch by their place"),
		("y = Add(x, by_place)", "Add treats the rows of the batch by their place"),
		("t = Transpose<perm=[1, 0, 2]>(x) y = Reshape(t, s)", "Reshape spreads"),
		(
			"t = Transpose<perm=[1, 0, 2]>(x) p = Reshape(t, sixes) q = Reshape(x, sixes) y = Add(p, q)",
			"Add pairs the rows",
		),
		("y = Concat<axis=0>(x, x)", "do not lie together"),
		("y = Slice(x, at0, at2, at0)", "Slice takes only some rows"),
		("m = ReduceMax(x, at1) y = Squeeze(m)", "Squeeze removes every axis"),
		(
			STARTS + "m0 = ReduceMax<keepdims=0>(t, at1) i = Cast<to=7>(m0) j = Add(i, starts) y = Gather(f, j)",
			"other rows",
		),
		("p, i = MaxPool<kernel_shape=[2]>(x) y = Cast<to=1>(i)", "MaxPool counts its indices"),
		("q, scale, offset = DynamicQuantizeLinear(x) y = Cast<to=1>(q)", "DynamicQuantizeLinear is not known"),
		("y = custom.Relu(x)", "Relu is not known"),
		("r = RandomUniformLike(gain) y = Add(x, r)", "random"),
		(
			"c = Equal(b, one) y = If(c) <then_branch = a () => (p) { p = Neg(x) }, "
			"else_branch = b () => (q) { q = Relu(x) }>",
			"If depends on the size",
		),
		("y = Loop(b, , x) <body = a (i, c, p) => (c, q) { q = Neg(p) }>", "Loop depends on the size"),
	],
)
def test_not_shown(body, problem, onnx_path):
	with pytest.raises(RowsMayMix, match=problem):
		analyse(onnx_path, body)


def test_softmax_before_opset_13_takes_all_later_axes(onnx_path):
	body = "t = Transpose<perm=[1, 0, 2]>(x) y = Softmax<axis=0>(t)"
	assert analyse(onnx_path, body, 13) == [Rows(1, True)]
	with pytest.raises(RowsMayMix, match="Softmax"):
		analyse(onnx_path, body, 11)
