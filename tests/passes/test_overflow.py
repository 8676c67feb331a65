"""For a TensorRT with no int64: the output that reports overflow, and which inputs are read as numbers."""

from contextlib import nullcontext

import numpy as np
import onnx_ir as ir
import pytest
import torch
from helpers import QUIET, Net, Pair, assert_matches, session_of, slow
from onnxruntime import InferenceSession
from small_models import TOKENS, bert
from torch import nn

from torch2trtkit import ExportError, export_engine, export_onnx, load_engine
from torch2trtkit.graph.wide_integers import inputs_read_as_numbers
from torch2trtkit.passes.overflow import add_overflow_output
from torch2trtkit.spec import targets

SMALL = (torch.tensor([3, -7, 5]), torch.tensor([0.5, -1.0, 2.0]))


def arithmetic():
	def forward(m, t, x):
		return t[0] * 1000, t[1] + t[1], t[1:].cumsum(0), t[1:].sum(), (t[2] % 10) * 1000, (x * 1000).long()

	return Pair(forward)


def saturating(m, x):
	return x.long().clamp(0, 255), x.long() > 7


CALLS = [  # t, x and whether anything goes beyond int32
	([2_147_000, -(10**9), 2 * 10**9], [2e6, 0, 0], False),
	([2_148_000, 0, 0], [0, 0, 0], True),
	([-2_148_000, 0, 0], [0, 0, 0], True),
	([0, 11 * 10**8, 0], [0, 0, 0], True),
	([0, 10**9, 2 * 10**9], [0, 0, 0], True),
	([0, 0, 0], [0, -3e6, 0], True),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_output_is_0_unless_a_result_is_beyond_int32(onnx_path, precision, assert_converts):
	assert_converts(arithmetic(), SMALL, [(torch.tensor([2**40, 1, 2]), SMALL[1])], target="8.5", precision=precision)
	session = InferenceSession(onnx_path)
	for t, x, overflows in CALLS:
		(flag,) = session.run(["int32.overflow"], {"x": np.array(t), "y": np.array(x, np.float32)})
		assert bool(flag) == overflows, (t, x)


@pytest.mark.parametrize(("target", "step"), [("10", lambda m, x: x * 1000), ("8.5", lambda m, x: m.embed(x * 2 + 1))])
def test_indices_and_targets_with_int64_get_no_such_output(onnx_path, target, step):
	export_onnx(Net(step, embed=nn.Embedding(9, 4)), torch.tensor([0, 3]), onnx_path, target=target)
	assert [output.name for output in InferenceSession(onnx_path).get_outputs()] == ["output"]


def in_a_branch(m, x):
	return torch.cond(x[1] > 0, lambda x: x * 1000, lambda x: x.clone(), (x,))


KINDS = {  # a model, an input that is fine, and one that is not
	"branch": (in_a_branch, [3_000_000, -1], [3_000_000, 1]),
	"after a branch": (lambda m, x: torch.cond(x[1] > 0, torch.neg, torch.abs, (x,)) * 1000, [1, 1], [3_000_000, 1]),
	"half clamped": (lambda m, x: x.long().clamp(min=0) > x.flip(0).long(), [1.0, 2.0], [4e9, 3e9]),
	"shifted and clamped": (lambda m, x: (x.long() + 1).clamp(0, 9), [1.0, 2.0], [4e9, 0.0]),
	"count": (lambda m, x: ((x > 50).sum() * 2000) ** 3, [1.0, 2.0], [99.0, 0.0]),
	"flag": (lambda m, x: ((x > 50) * 2_000_000_000).sum(), [99.0, 2.0], [99.0, 99.0]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_arithmetic_is_watched(onnx_path, kind):
	step, fine, beyond = KINDS[kind]
	export_onnx(Net(step), torch.tensor(fine).clamp(max=9), onnx_path, target="8.5")
	session = InferenceSession(onnx_path)
	flags = [session.run(["int32.overflow"], {"x": torch.tensor(x).numpy()})[0] for x in (fine, beyond)]
	assert list(map(bool, flags)) == [False, True]


def test_a_loop_reports_any_of_its_turns():
	model = ir.from_onnx_text("""
		<ir_version: 8, opset_import: ["": 16]>
		main (int64 turns, int64[1] x) => (int64[1] y, int64[N, 1] all) {
			y, all = Loop(turns, , x) <body = body (int64 i, bool go, int64[1] a) => (bool on, int64[1] b, int64[1] c) {
				on = Identity(go)
				b = Mul(a, a)
				c = Identity(a)
			}>
		}""")
	add_overflow_output(model)
	session = session_of(model)
	(y, every, fine), (_, _, beyond) = (session.run(None, {"turns": np.array(n), "x": np.array([2])}) for n in (4, 5))
	assert (y.tolist(), every.ravel().tolist(), bool(fine), bool(beyond)) == ([65536], [2, 4, 16, 256], False, True)


def test_a_float_that_is_clamped_or_compared_needs_no_test(onnx_path, checked):
	checked(Net(saturating), torch.rand(4), "8.5")
	assert len(InferenceSession(onnx_path).get_outputs()) == 2


@pytest.mark.gpu
def test_a_cast_stops_at_the_ends_of_int32(builder, engine_path):
	export_engine(model := Net(saturating), torch.rand(4) * 9, engine_path, build=QUIET)
	assert_matches(load_engine(engine_path), model, torch.tensor([5e9, -5e9, 2.0**32, 3.0]))


@pytest.mark.gpu
def test_an_engine_reports_from_inside_a_branch(builder, engine_path):
	export_engine(model := Net(in_a_branch), torch.tensor([5, 1]), engine_path, build=QUIET)
	assert_matches(engine := load_engine(engine_path), model, torch.tensor([3_000_000, -1]))
	with nullcontext() if targets.find(builder.target).int64 else pytest.raises(ExportError, match="beyond int32"):
		assert_matches(engine, model, torch.tensor([3_000_000, 1]))


def test_an_example_that_overflows_is_refused(mismatch):
	mismatch(Net(lambda m, x: x * 1000), torch.tensor([1, 10**8]), "beyond int32 on example", target="8.5")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_is_right_or_raises(builder, engine_path, precision):
	export_engine(model := arithmetic(), SMALL, engine_path, precision=precision, build=QUIET)
	engine = load_engine(engine_path)
	for t, x, overflows in CALLS:
		inputs = (torch.tensor(t), torch.tensor(x, dtype=torch.float32))
		if overflows and not targets.find(builder.target).int64:
			with pytest.raises(ExportError, match="beyond int32"):
				engine(*inputs)
		else:
			assert_matches(engine, model, *inputs)


LOWEST = torch.finfo(torch.float32).min


def inverted_mask(m, x, ids):
	inverted = 1.0 - ids[:, None].expand(-1, 2, -1).float()
	return x[:, None] + inverted.masked_fill(inverted.bool(), LOWEST)


HARMLESS = {
	"embedding": lambda m, x, ids: m.table(ids[:, 1:].T),
	"offset": lambda m, x, ids: m.table(ids * 2 + 1),
	"gather": lambda m, x, ids: x.gather(1, ids),
	"index": lambda m, x, ids: x[ids, ids],
	"padding": lambda m, x, ids: m.table(ids) * (ids != 3)[..., None],
	"bool": lambda m, x, ids: torch.where(ids.bool(), x, 0),
	"equal": lambda m, x, ids: x.masked_fill(ids == 0, -1),
	"additive": lambda m, x, ids: x + (1.0 - ids.float()) * LOWEST,
	"inverted": inverted_mask,
	"shape": lambda m, x, ids: x + torch.ones_like(ids),
}
NUMBERS = {
	"doubled": lambda m, x, ids: ids * 2,
	"seconds": lambda m, x, ids: ids.float() / 1e9,
	"passed_on": lambda m, x, ids: ids.T,
	"hashed": lambda m, x, ids: m.table(ids % 5),
	"clamped": lambda m, x, ids: m.table(ids.clamp(0, 4)),
	"replaced": lambda m, x, ids: m.table(torch.where(ids < 4, ids, 0)),
	"threshold": lambda m, x, ids: ids > 0,
	"one_value": lambda m, x, ids: ids == 77,
	"other_column": lambda m, x, ids: m.table(ids[:, 0]) * (ids[:, 1:2] > 5),
	"both": lambda m, x, ids: m.table(ids).sum(2) + ids,
	"complement": lambda m, x, ids: (1 - ids.float()) * 2,
}


def uses(m, x, ids):
	"""An input for each use."""
	return [use(m, x, ids[name]) for name, use in (HARMLESS | NUMBERS).items()]


@pytest.fixture
def numbers(checked):
	return lambda *args, **options: inputs_read_as_numbers(ir.load(checked(*args, **options).onnx_path))


def test_indices_and_masks_are_told_from_numbers(numbers):
	ids = {name: torch.tensor([[0, 1, 1], [1, 0, 1]]) for name in HARMLESS | NUMBERS}
	model = Pair(uses, table=nn.Embedding(5, 3))
	assert numbers(model, (torch.randn(2, 3), ids), target="8.6") == [f"y.{name}" for name in NUMBERS]


def test_narrower_inputs_are_never_listed(numbers):
	assert numbers(Pair(lambda m, x, y: x + y), (torch.arange(3).int(), torch.arange(3)), target="8.6") == ["y"]


@pytest.mark.parametrize("attention", ["sdpa", slow("eager")])
def test_the_ids_and_mask_of_bert_pay_nothing(attention, numbers):
	assert numbers(*bert(attention), dynamic_axes=TOKENS, target="8.5") == []
