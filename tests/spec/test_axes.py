"""Reading `dynamic_axes` and samples."""

import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from torch2trtkit import Axis
from torch2trtkit.inputs.plan import plan
from torch2trtkit.spec.axes import read_axes


def read(dynamic_axes, *examples):
	return read_axes(dynamic_axes, dict.fromkeys(examples[0], "float32"), examples)


def test_shapes_are_static_by_default():
	assert read(None, {"x": (2, 3)}, {"x": (2, 3)}).axes == []


def test_samples_give_the_range_and_the_example_its_opt():
	space = read(None, {"x": (4, 3, 8)}, {"x": (2, 3, 8)}, {"x": (9, 3, 8)})
	assert list(space.profiles[0].values()) == [(2, 4, 9)]


def test_samples_add_to_the_declared_axes():
	space = read({"x": {0: (1, 2, 8)}}, {"x": (2, 5)}, {"x": (2, 7)})
	assert space.summary() == ["x [1..8, 5..7]"]


def test_names_tie_axes_and_share_a_range():
	space = read({"x": {0: Axis(1, 2, 8, name="n")}, "y": {-1: "n"}}, {"x": (2,), "y": (3, 2)})
	assert space.summary() == ["x [1..8], y [3, 1..8]"]
	with refused(r"axis 0 of x and axis 1 of y \('n'\) must be of one size"):
		space.locate({"x": (2,), "y": (3, 4)}, "")


def test_a_nested_argument_covers_its_tensors():
	examples = [{"batch.a": (a,), "batch.b": (b,), "batches": (2,)} for a, b in ((2, 2), (4, 3))]
	assert read({"batch": [0]}, *examples).summary() == ["batch.a [2..4], batch.b [2..3], batches [2]"]


def test_the_profile_with_the_nearest_opt_is_chosen():
	space = read([{"x": {0: (1, 2, 16)}}, {"x": {0: (8, 16, 32)}}], {"x": (2,)})
	assert [space.locate({"x": (size,)}, "")[0] for size in (1, 7, 12, 32)] == [0, 0, 1, 1]


def test_sizes_must_fit_one_profile_together():
	space = read([{"x": {0: (1, 2, 4)}}, {"x": {1: (3, 5, 9)}}], {"x": (2, 3)})
	with refused("no single profile"):
		space.locate({"x": (4, 9)}, "")


@pytest.mark.parametrize(
	("dynamic_axes", "message"),
	[
		({"input": {0: (1, 2, 4)}}, "The inputs are: x, y"),
		({"x": {2: (1, 2, 4)}}, "which has 2 axes"),
		({"x": (1, 2, 4)}, "not a mapping from axis to range"),
		({"x": {0: (1, 4)}}, "neither a range nor a name"),
		({"x": {0: (1, 2.5, 4)}}, "neither a range nor a name"),
		({"x": {0: (4, 2, 1)}}, "0 <= min <= opt <= max"),
		({"x": {0: (-1, 2, 4)}}, "0 <= min <= opt <= max"),
		({"x": {0: (4, 6, 8)}}, "axis 0 of x is 2, which is outside its range"),
		({"x": {0: (1, 2, 2**30)}}, "over the limit"),
		({"x": {0: "batch"}}, "has no range"),
		({"x": {0: Axis(2, 3, 8, multiple_of=2)}}, "must be a multiple of 2"),
		({"x": {0: Axis(1, 2, 4, name="n")}, "y": {0: Axis(1, 2, 8, name="n")}}, "different ranges"),
		({"x": {0: Axis(1, 2, 4, name="n"), 1: "n"}}, "must be of one size"),
		("x", "where a mapping belongs"),
	],
)
def test_bad_axes_are_refused(dynamic_axes, message):
	with refused(message):
		read(dynamic_axes, {"x": (2, 3), "y": (2,)})


ranges = st.lists(st.integers(1, 40), min_size=3, max_size=3).map(sorted).filter(lambda sizes: sizes[0] < sizes[2])


@given(st.lists(st.tuples(ranges, st.sampled_from([1, 2, 32])), min_size=1, max_size=3))
def test_verification_visits_both_ends_and_the_inside_of_every_range(declared):
	axes = [Axis(*(size * step for size in sizes), multiple_of=step) for sizes, step in declared]
	example = {"x": tuple(axis.opt for axis in axes)}
	space = read({"x": dict(enumerate(axes))}, example)
	shapes = [space.shapes(point.sizes) for point in plan(space, [example], []) if point.example is None]
	for index, axis in enumerate(axes):
		visited = {shape["x"][index] for shape in shapes}
		allowed = set(range(axis.min, axis.max + 1, axis.multiple_of))
		named = {axis.min, axis.opt, axis.max}
		assert named <= visited <= allowed
		assert visited > named or allowed == named
