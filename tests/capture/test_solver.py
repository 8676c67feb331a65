"""Conditions on sizes are decided over the whole box, and agree with Python at every point."""

import itertools
import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torch2trtkit.capture.sizes import solver
from torch2trtkit.capture.sizes.formulas import Undecided, all_of, any_of, apply, negation, number, size

B, D, H, W = map(size, "bdhw")
WIDE = {"b": range(1, 65), "d": range(16, 513), "h": range(32, 4097), "w": range(32, 4097)}
PYTHON = {
	"+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod, "/": operator.truediv,
	"max": max, "min": min, "ceil": math.ceil, "round": round, "==": operator.eq, "<": operator.lt, ">=": operator.ge,
	"not": operator.not_, "and": lambda *parts: all(parts), "or": lambda *parts: any(parts),
}  # fmt: skip


def in_python(formula, sizes):
	if formula.op in ("number", "size"):
		return sizes[formula.value] if formula.op == "size" else formula.value
	return PYTHON[formula.op](*(in_python(arg, sizes) for arg in formula.args))


def arithmetic(inner):
	divisors = st.sampled_from([B, H, *map(number, (-3, 2, 4, 7))])
	ratios = st.builds(apply, st.just("/"), inner, divisors)
	return (
		st.builds(apply, st.sampled_from(["+", "*", "max", "min"]), inner, inner)
		| st.builds(apply, st.sampled_from(["//", "%"]), inner, divisors)
		| st.builds(apply, st.sampled_from(["ceil", "round"]), ratios)
	)


NUMBERS = st.recursive(st.sampled_from([B, H, W]) | st.integers(-9, 30).map(number), arithmetic, max_leaves=5)
CONDITIONS = st.recursive(
	st.builds(apply, st.sampled_from(["==", "<", ">="]), NUMBERS, NUMBERS),
	lambda inner: (
		inner.map(negation)
		| st.builds(lambda join, *parts: join(parts), st.sampled_from([all_of, any_of]), inner, inner)
	),
	max_leaves=4,
)


@settings(max_examples=200)
@given(CONDITIONS)
def test_a_point_is_found_exactly_if_python_has_one(condition):
	box = {"b": range(1, 5), "h": range(24, 3, -4), "w": range(1, 13)}
	points = [dict(zip(box, point)) for point in itertools.product(*box.values())]
	with pytest.MonkeyPatch.context() as patch:
		patch.setattr(solver, "_AT_ONCE", 12)  # so that this box is thinned and split too
		for either in (condition, negation(condition)):
			found = solver.search(either, box)
			assert (found is not None) == any(in_python(either, point) for point in points)
			assert found is None or in_python(either, points[0] | found)


def test_one_point_of_four_wide_axes_is_found():
	wanted = {"b": 37, "d": 301, "h": 2239, "w": 1117}
	assert solver.search(all_of(apply("==", size(axis), n) for axis, n in wanted.items()), WIDE) == wanted


def rounded_up(length):
	return apply("+", length, apply("%", apply("*", -1, length), 7))


@pytest.mark.parametrize(
	"condition",
	[
		apply("==", apply("%", apply("*", B, D, H, W), apply("*", H, W)), 0),
		apply("<", apply("*", B, D, H, W), 2**40),
		apply(
			"==",
			apply("*", B, D, rounded_up(H), rounded_up(W)),
			apply("*", 49, B, D, apply("//", apply("+", H, 6), 7), apply("//", apply("+", W, 6), 7)),
		),
		any_of([apply("<", apply("*", H, W), apply("*", B, 9000)), apply(">=", apply("*", H, W), 9000)]),
	],
)
def test_what_holds_over_four_wide_axes_is_proven(condition):
	assert solver.search(negation(condition), WIDE) is None


def test_what_is_too_hard_is_not_taken_for_proven(monkeypatch):
	monkeypatch.setattr(solver, "_MOST_POINTS", 2**20)
	squares = apply("+", apply("*", H, H, B, B), apply("*", W, W, D, D))
	for condition in (apply("==", apply("%", squares, 4), 3), apply("==", apply("gamma", H), 3)):
		with pytest.raises(Undecided):
			solver.search(condition, WIDE)
