"""Arguments and results that hold themselves, or have no reasonable end."""

from functools import reduce
from types import SimpleNamespace

import pytest
import torch
from helpers import DATA, Net, mlp, refused

X = torch.ones(2, 6)


def nested(value, depth, width=1):
	return reduce(lambda inner, _: [inner] * width, range(depth), value)


def cyclic_list(x):
	(value := [x]).append(value)
	return value


def cyclic_dict(x):
	value = {"x": x}
	value["up"] = {"parent": value}
	return value


def cyclic_object(x):
	value = SimpleNamespace(x=x)
	value.me = value
	return value


def tangle(x):
	value = SimpleNamespace()
	value.all = [value] * 5000
	value.all += [value.all] * 5000
	return value


@pytest.mark.parametrize(
	("make", "message"),
	[
		(cyclic_list, r"\.1 is \w+ again"),
		(cyclic_dict, r"up\.parent is \w+ again"),
		(cyclic_object, r"me is \w+ again"),
		(tangle, "is a SimpleNamespace, which an engine cannot"),
		(lambda x: nested(x, 5000), "nested more than 64 levels"),
		(lambda x: [x, nested(None, 40, width=2)], "has over 100,000 parts"),
	],
)
def test_as_an_argument_and_as_a_result(make, message, refusal):
	refusal(Net(lambda m, x: x), (make(X),), message, target="rtx")
	refusal(Net(lambda m, x: make(x + 1)), X, message, target="rtx")


def test_the_deepest_value_and_one_that_is_there_twice_convert(exported):
	model = Net(lambda m, x: [shared := [reduce(lambda v, _: v[0], range(64), x) + 1], shared, nested(1, 63)])
	loaded = exported(model, (nested(X, 64),), target="rtx")
	first, second, rest = loaded(nested(X * 2, 64))
	assert torch.equal(first[0], X * 3) and torch.equal(second[0], X * 3) and rest == nested(1, 63)
	with refused("of length 2"):
		loaded(cyclic_list(X))


@pytest.mark.parametrize("make", [cyclic_list, cyclic_dict, lambda x: nested(x, 5000)])
def test_as_a_sample(make, refusal, build_file):
	refusal(mlp(), X, "sample 0", samples=[(make(X),)], target="rtx")
	stored = DATA / "format5" / "model.engine.onnx"
	with refused("sample 0"):
		build_file(stored, samples=[{"x": make(X)}])
