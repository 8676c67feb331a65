"""Python control flow in a model: branches on a size, whose sides merge or all run, caches, and checks on values."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, QUIET, Net, Pair, assert_matches, line_of, nodes, refused
from torch import nn

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx


def three_ways(m, x):
	y = m.fc(x)
	if x.shape[0] == 7:  # none of the sizes that verification would run otherwise
		return -y
	return y.tanh() if x.shape[0] > 3 else y[:2] * 2


def padded_if_odd(m, x):
	if x.shape[0] % 2:
		x = F.pad(x, (0, 0, 0, x.shape[0] % 2))
	return m.fc(x.reshape(-1, 2, 3).sum(1))


def grown_cache(m, x):
	if m.table.shape[0] < x.shape[0]:
		m.table = torch.arange(x.shape[0])[:, None].sin()
	return m.fc(x + m.table[: x.shape[0]])


def branching(forward):
	return Net(forward, fc=nn.Linear(3, 2), table=torch.arange(5)[:, None].sin())


def assert_matches_every_size(path, model):
	loaded = load_onnx(path)
	for size in range(1, 9):
		assert_matches(loaded, model, torch.randn(size, 3), tolerance=1e-2)


@pytest.mark.parametrize("example", [4, 5])
@pytest.mark.parametrize("forward", [three_ways, padded_if_odd, grown_cache])
def test_a_branch_on_a_size_is_right_on_every_side(forward, example, onnx_path):
	model = branching(forward)
	export = export_onnx(model, torch.randn(example, 3), onnx_path, dynamic_axes=BATCH, target="8.5")
	assert_matches_every_size(onnx_path, model)
	assert any(line_of(forward, "if ") in note for note in export.report.notes)
	assert any("runs the others" in note for note in export.report.notes) == (forward is three_ways)


@pytest.mark.filterwarnings("ignore:no layer is in")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_holds_each_side(precision, engine_path, built):
	model = branching(three_ways)
	built(model, torch.randn(4, 3), dynamic_axes=BATCH, precision=precision)
	assert_matches_every_size(engine_path, model)


@pytest.mark.gpu
def test_an_engine_runs_both_sides(engine_path):
	model = Net(lambda m, x: x * 2 if x.shape[0] > 5 else x * 3)
	assert export_engine(model, torch.randn(4, 3), engine_path, dynamic_axes=BATCH, build=QUIET).status == "verified"
	for rows in (5, 6):
		assert_matches(load_engine(engine_path), model, torch.randn(rows, 3))


def changes_form(m, x):
	if x.shape[0] > 5:
		return x, x
	return x * 2


def test_sides_that_cannot_be_joined(refusal):
	message = refusal(branching(changes_form), torch.randn(4, 3), dynamic_axes=BATCH)
	assert "axis 0 of x should be dynamic" in message and line_of(changes_form, "if ") in message


def test_a_target_with_no_if_holds_each_side(onnx_path):
	export_onnx(model := branching(three_ways), torch.randn(4, 3), onnx_path, dynamic_axes=BATCH, target="7.2")
	assert_matches_every_size(onnx_path, model)


def checked(m, x):
	assert x.abs().max() < 100, "too large"
	if x.isnan().any() or x.min().item() < -100:
		raise ValueError(f"bad input of shape {x.shape}")
	if (x > 50).any():
		warnings.warn("rather large", stacklevel=1)
	assert not torch.equal(x, x + 1) and torch.allclose(x, x)
	torch._assert(x.isfinite().all(), "not finite")
	return x * 2


def test_checks_on_values_are_dropped_with_a_note(onnx_path):
	export = export_onnx(Net(checked), torch.randn(4, 3), onnx_path, dynamic_axes=BATCH)
	assert_matches(load_onnx(onnx_path), Net(checked), torch.randn(6, 3))
	notes = "\n".join(note for note in export.report.notes if "does not make this check" in note)
	assert all(line_of(checked, text) in notes for text in ("assert x", "isnan", "> 50"))


def returns_early(m, x):
	if x.max() > 100:
		return x
	return x * 2


def catches(m, x):
	try:
		if x.max() > 100:
			raise ValueError
	except ValueError:
		return x
	return x * 2


@pytest.mark.parametrize("forward", [returns_early, catches])
def test_a_branch_on_a_value_is_refused_though_no_test_input_takes_it(forward, refusal):
	why = r"(?s)uses a tensor's value.*\(module 0\).*torch.where"
	assert line_of(forward, "if ") in refusal(nn.Sequential(Net(forward)), torch.randn(4, 3), match=why)


GRIDS = {
	"type_as": lambda x: torch.arange(x.shape[1]).type_as(x),
	"new_ones": lambda x: x.new_ones(x.shape[1]).cumsum(0),
	"ones_like": lambda x: torch.ones_like(x).cumsum(1),
	"expand_as": lambda x: torch.arange(x.shape[1]).expand_as(x),
}


class Cached(nn.Module):
	def __init__(self, make):
		super().__init__()
		self.make = make
		self.length = None

	def forward(self, x):
		if self.length != x.shape[1]:
			self.grid = self.make(x)
			self.length = x.shape[1]
		return x + self.grid


@pytest.mark.parametrize("name", GRIDS)
def test_a_filled_cache_that_takes_only_the_form_of_an_input_needs_no_branch(name, onnx_path, assert_converts):
	model = Cached(GRIDS[name])
	model(torch.rand(2, 5))
	assert_converts(model, torch.rand(2, 4), [(2, 5), (2, 7)], dynamic_axes={"x": {1: (2, 4, 8)}}, target="rtx")
	assert not nodes(onnx_path, "If")


def evened(m, x):
	y = m.conv(x)
	y = y[:, :, :-1] if y.shape[2] % 2 else y
	if y.shape[3] % 2:
		y = F.pad(y, (0, 1), value=0.5)
	y = m.conv(F.avg_pool2d(y, 2)).diff(dim=3)
	return y.flip(2, 3) + y


def test_sides_that_differ_in_a_crop_or_a_padding_become_one(built):
	model = Net(evened, conv=nn.Conv2d(2, 2, 3, padding=1))
	axes = {"x": {2: (8, 10, 16), 3: (8, 10, 16)}}
	path = built(model, torch.randn(1, 2, 10, 10), dynamic_axes=axes).onnx_path
	assert not nodes(path, "If") and len(nodes(path, "Conv")) == 2
	for sides in ((8, 9), (11, 12), (13, 15)):
		assert_matches(load_onnx(path), model, torch.randn(1, 2, *sides))


def experts(m, x):
	y = x.clone()
	high = x[:, 0] > 1
	if high.any():
		rows = x[high]
		y[high] = m.expert(rows)
	for bound in (-1, 0):
		low = x[:, 0] < bound
		if not low.any():
			continue
		y[low, 1:] += 1
	return y


def test_work_that_an_empty_mask_skips_is_always_done(exported):
	model = Net(experts, expert=nn.Linear(3, 3))
	loaded = exported(model, torch.randn(8, 3) * 2, dynamic_axes=BATCH)
	for x in (torch.full((2, 3), 0.5), torch.randn(7, 3) * 3):
		assert_matches(loaded, model, x)


def leaks(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any():
		y = y + 1
	return y


def writes_by_call(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any():
		_ = y.index_put_((torch.tensor([0]),), y[1] * 2)
	return y


def two_tests(m, x):
	y = x * 1
	high = x[:, 0] > 1
	if high.any(): y[high] = 1 if (x < 99).all() else 2  # fmt: skip  # noqa: E701
	return y


def counting(m, x):
	m.calls[0] += 1
	return x


@pytest.mark.parametrize("forward", [leaks, writes_by_call, two_tests, experts])
def test_a_block_with_any_other_effect_is_refused(forward, refusal):
	model = Net(forward, expert=Net(counting, calls=torch.zeros(1)))
	assert "high.any()" in refusal(model, torch.randn(8, 3) * 2, "branch")


@pytest.mark.parametrize(("factor", "offset"), [(3, 0), (1, 2)])
def test_an_axis_follows_another_where_the_model_needs_that(factor, offset, exported):
	model = Pair(lambda m, x, y: x + y[offset::factor])
	short, usual, long, other = ((torch.rand(n), torch.rand(factor * n + offset)) for n in (2, 5, 9, 7))
	assert_matches(loaded := exported(model, usual, samples=[short, long]), model, *other)
	with refused("must be"):
		loaded(other[0], usual[1])


def test_sides_of_other_sizes_that_are_valid_only_when_taken_are_built(engine_path, built):
	def forward(m, x):
		if x.shape[0] == 1:
			return x.view(1, 2, -1, 1) * 2
		return F.max_pool2d(x, 9) if x.shape[2] > 8 else x.mT

	axes = {"x": {0: (1, 2, 3), 2: (4, 10, 20)}}
	built(Net(forward), torch.randn(2, 2, 10, 9), dynamic_axes=axes)
	for batch, height in itertools.product((1, 3), (4, 8, 9, 19)):
		assert_matches(load_onnx(engine_path), Net(forward), torch.randn(batch, 2, height, 9))


@pytest.mark.parametrize("target", ["rtx", "8.5"])
def test_integers_do_no_harm_on_the_side_that_is_not_taken(target, exported):
	def forward(m, x, y):
		rows = x[y] + (60 // y)[:, None]
		return (rows, y > 1) if x.shape[0] > 5 else (-rows.flip(0), y[:1] < 1)

	axes = {"x": {0: (2, 6, 8)}, "y": {0: (1, 3, 4)}}
	loaded = exported(Pair(forward), (torch.randn(6, 2), torch.tensor([1, 1, 1])), dynamic_axes=axes, target=target)
	for rows in (3, 8):
		assert_matches(loaded, Pair(forward), torch.randn(rows, 2), torch.tensor([rows - 1, 1]))


def test_an_input_and_a_result_may_be_empty(assert_converts):
	model = Net(lambda m, x: x.amax(0, keepdim=True) if x.shape[0] > 2 else x * 2)
	assert_converts(model, torch.randn(4, 3), [(rows, 3) for rows in range(5)], dynamic_axes={"x": {0: (0, 4, 6)}})
