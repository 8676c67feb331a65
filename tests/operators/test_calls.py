"""Arguments and results of every form come back as the model has them."""

import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from helpers import BATCH, Net, Pair, assert_matches, mlp, refused
from small_models import bert
from torch import nn

from torch2trtkit import export_onnx, load_onnx


@dataclass(frozen=True)
class Batch:
	features: torch.Tensor
	extra: list


@dataclass
class Scores:
	logits: torch.Tensor
	loss: torch.Tensor | None = None

	def __post_init__(self):
		self.logits = self.logits * 2


class Both(NamedTuple):
	low: torch.Tensor
	high: torch.Tensor


class Nested(nn.Module):
	def forward(self, batch, options, mask=None, temperature=1.0, *, mode="sum"):
		y = (batch.features + batch.extra[0]) * options["gain"] / temperature
		y = y if mask is None else y * mask
		return {"scores": Scores(y), "both": Both(y - 1, y + 1), "more": [y.max(1), None, 0.1, mode], "n": y.shape[0]}


def nested_inputs(size):
	return Batch(torch.randn(size, 3), [torch.randn(size, 3), None]), {"gain": torch.rand(3), "name": "a"}


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
	path = tmp_path_factory.mktemp("nested") / "model.onnx"
	export_onnx(Nested(), nested_inputs(2), path, kwargs={"temperature": 0.5}, samples=[nested_inputs(5)])
	return path


def test_nested_values_round_trip(nested):
	inputs = nested_inputs(3)
	result = load_onnx(nested)(*inputs, temperature=0.5)
	expected = Nested()(*inputs, temperature=0.5)
	assert list(result) == list(expected)
	assert type(result["scores"]) is Scores and result["scores"].loss is None
	torch.testing.assert_close(result["scores"].logits, expected["scores"].logits)
	torch.testing.assert_close(result["both"].high, expected["both"].high)
	assert torch.equal(result["more"][0].indices, expected["more"][0].indices)
	assert result["more"][1:] == [None, 0.1, "sum"]
	assert result["n"] == 3 and type(result["n"]) is int


def test_arguments_may_switch_between_position_and_keyword(nested):
	batch, options = nested_inputs(4)
	by_position = load_onnx(nested)(batch, options, None, 0.5)
	by_keyword = load_onnx(nested)(options=options, batch=batch, temperature=0.5, mode="sum")
	assert torch.equal(by_position["both"].low, by_keyword["both"].low)


@pytest.mark.parametrize(
	("change", "message"),
	[
		({"temperature": 0.7}, "temperature is 0.7, but the export fixes it at 0.5"),
		({"mask": torch.ones(3)}, "mask is a Tensor, but the export fixes it at None"),
		({"mode": "mean"}, "mode is 'mean'"),
		({"tempreature": 0.5}, "tempreature is not an argument"),
		({"options": {"gain": torch.ones(3)}}, "the keys"),
		({"options": {"gain": torch.ones(3).double(), "name": "a"}}, "options.gain is torch.float64"),
		({"options": {"gain": [1.0] * 3, "name": "a"}}, "options.gain is a list"),
	],
)
def test_a_call_unlike_the_example_is_refused(nested, change, message):
	batch, options = nested_inputs(2)
	with refused(message):
		load_onnx(nested)(**{"batch": batch, "options": options, "temperature": 0.5, **change})


def test_leaving_out_a_baked_scalar_is_refused(nested):
	with refused("temperature is missing"):
		load_onnx(nested)(*nested_inputs(2))


def test_results_keep_their_fields_where_their_classes_are_unknown(nested):
	script = """
import sys, types, torch, torch2trtkit
batch = types.SimpleNamespace(features=torch.ones(2, 3), extra=[torch.ones(2, 3), None])
result = torch2trtkit.load_onnx(sys.argv[1])(batch, {"gain": torch.ones(3), "name": "a"}, temperature=0.5)
print(result["scores"].logits[0, 0].item(), result["scores"]["loss"], result["both"].high[0, 0].item())
"""
	printed = subprocess.run([sys.executable, "-c", script, nested], capture_output=True, text=True, check=True)
	assert printed.stdout.split() == ["8.0", "None", "5.0"]


def test_star_arguments(exported):
	class Star(nn.Module):
		def forward(self, *parts, **named):
			return sum(parts) * named["gain"]

	a, b, gain = torch.randn(3, 2, 4)
	loaded = exported(Star(), (a, b), kwargs={"gain": gain})
	assert_matches(loaded, Star(), gain, a, gain=b)


def test_hugging_face_model(exported):
	model = bert(layers=1)[0].body
	example = {"input_ids": torch.randint(50, (1, 6)), "attention_mask": torch.ones(1, 6, dtype=torch.int64)}
	axes = {name: {0: (1, 2, 4), 1: (1, 8, 20)} for name in example}
	loaded = exported(model, (), kwargs=example, dynamic_axes=axes, target="8.5")

	ids = torch.randint(50, (3, 9))
	mask = (torch.arange(9) < torch.tensor([[9], [4], [6]])).long()
	assert type(loaded(ids, mask)) is type(model(ids, mask))
	assert_matches(loaded, model, ids, attention_mask=mask)
	with refused("must be of one size"):
		loaded(ids, mask[:2])


@pytest.mark.parametrize(
	"sample",
	[lambda x, y: (x, y), lambda x, y: [x, y], lambda x, y: {"x": x, "y": y}, lambda x, y: ((x,), {"y": y})],
	ids=["tuple", "list", "keywords", "args and keywords"],
)
def test_forms_of_a_sample(sample, onnx_path):
	model = Pair(lambda m, x, y: x * y)
	x, y = torch.randn(2, 2, 3)
	export = export_onnx(model, x, onnx_path, kwargs={"y": y}, samples=iter([sample(*torch.randn(2, 5, 3))]))
	assert export.report.shapes == ["x [2..5, 3], y [2..5, 3]"]


def test_passed_through_repeated_and_clashing_outputs(assert_converts):
	def forward(m, x, y):
		z = x * m.weight
		return {"x": x, "weight": m.weight, "mul": z + 1, "a": z, "b": z}

	model = Pair(forward, weight=nn.Parameter(torch.randn(3)))
	same = torch.randn(2, 3)
	assert_converts(model, (same, same), [(torch.randn(5, 3), same)], dynamic_axes=BATCH)


def test_a_model_that_overwrites_its_input(exported):
	model = Net(lambda m, x: x.mul_(2).relu() + 1)
	x = torch.randn(2, 3)
	before = x.clone()
	loaded = exported(model, x, dynamic_axes=BATCH)
	assert torch.equal(x, before)
	torch.testing.assert_close(loaded(x), (before * 2).relu() + 1)
	assert torch.equal(x, before * 2)


def test_float64_keeps_its_dtype_and_is_reported(onnx_path):
	model = mlp().double()
	x = torch.randn(2, 6).double()
	assert "has no float64" in str(export_onnx(model, x, onnx_path))
	assert_matches(onnx_path, model, x)


X = torch.randn(2, 6)


@pytest.mark.parametrize(
	("change", "message"),
	[
		({"model": mlp().state_dict()}, "not an nn.Module"),
		({"model": nn.LazyLinear(3)}, "no values yet"),
		({"model": Net(lambda m, x: None)}, "returns no tensor"),
		({"model": Net(lambda m, x: object())}, "output is a object"),
		({"args": (X, X)}, r"does not fit forward\(x\)"),
		({"args": X.numpy()}, "x is a ndarray"),
		({"args": (3,)}, "holds no tensor"),
		({"args": X[:, :5]}, "fails on the example in PyTorch"),
		({"samples": X}, "not a list of inputs"),
		({"samples": [X, X[0]]}, "sample 1 does not fit"),
		({"precision": "fp64"}, "must be one of"),
		({"tolerance": float("nan")}, "finite number"),
		({"target": 10.3}, "Use a string"),
	],
)
def test_bad_arguments_are_refused_and_write_nothing(change, message, onnx_path):
	with refused(message):
		export_onnx(**{"model": mlp(), "args": X, "path": onnx_path, "target": "10", **change})
	assert not list(onnx_path.parent.iterdir())
