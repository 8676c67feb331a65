"""Every side of a branch on sizes is in the graph, unless its structure shows that one side serves all."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, assert_matches, line_of
from torch import nn

from torch2trtkit import export_onnx, load_onnx

AXES = {"x": {0: (1, 2, 3), 1: (1, 8, 16)}}
TABLE = {13: 2.0, 5: 7.0}
GRIDS = {}


def one_and_a_residue(m, x):
	return x * (2 if x.shape[0] == 1 and x.shape[1] % 7 == 0 else 3)


def rounded_quotients(m, x):
	return x * (2 if (math.ceil(x.shape[1] / 3) + math.floor(20 / x.shape[1])) % 2 else 3)


def one_after_an_operator_has_asked(m, x):
	y = F.adaptive_avg_pool2d(x[:, None, :, None].expand(-1, 2, -1, 3).permute(0, 3, 1, 2), 1).flatten(1)
	return -y if x.shape[0] == 1 and x.shape[1] == 11 else y


def derived_sizes_of_zero_and_one(m, x):
	rest = x.new_ones(2, x.shape[1] % 11)
	return x + (5 if rest.numel() == 0 else 7 if rest.shape[1] == 1 else 9)


def squeezes_in_the_middle_of_the_range(m, x):
	y = x.new_ones(x.shape[1] % 11 + 1, 2).squeeze()
	return x * y.shape[0]


def broadcasts_at_one(m, x):
	return x[:2, :1].sum(1) + torch.arange(2)


def moves_data_otherwise(m, x):
	return x.flip(1) if x.shape[1] == 11 else x.roll(1, 1)


def pads_otherwise(m, x):
	return F.pad(x, (0, x.shape[1] % 4), value=1.0 if x.shape[1] != 11 else 2.0)


def stale_table(m, x):
	table = m.stale if x.shape[1] <= 12 else torch.arange(x.shape[1]).float()
	return x + table[: x.shape[1]]


def key_of_a_dict(m, x):
	return x * TABLE.get(x.shape[1], 3.0)


def member_of_a_set(m, x):
	return x * (2 if tuple(x.shape) in {(2, 11), (1, 5)} else 3)


def both_at_once(m, x):
	return x * (2 if (x.shape[0] == 3) & (x.shape[1] == 11) else 3)


def decomposed_otherwise_at_one(m, x):
	return F.interpolate(x[:, None], size=x.shape[1] % 11 + 1, mode="linear", align_corners=True)


def member_of_a_tuple(m, x):
	return x * (2 if x.shape[1] in (5, 11) else 3)


def missing_key(m, x):
	try:
		return x * TABLE[x.shape[1]]
	except KeyError:
		return x * 3


def sizes_as_each_others_keys(m, x):
	found = {}
	found.setdefault(x.shape[0] + 9, 2.0)
	return x * found.get(x.shape[1], 3.0)


def skips_padding(m, x):
	x = x * 2
	if x.shape[1] % 4:
		x = F.pad(x, (0, -x.shape[1] % 4))
	return x.relu_() + 1


def skips_an_expand(m, x):
	row = x.sum(0, keepdim=True)
	return torch.cat([x, row if x.shape[0] == 1 else row.expand(x.shape[0], -1)], 1)


def causal_unless_alone(m, x):
	tokens = x[:, None, :, None].expand(-1, 1, -1, 4)
	return F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=bool(x.shape[1] > 1))


def rebuilt_grid(m, x):
	if m.grid.shape[0] != x.shape[1]:
		m.grid = torch.arange(x.shape[1]).float()
	y = x.sigmoid()
	y[:1] += m.grid
	return y


def rebuilt_for_another_batch(m, x):
	if m.made_for != x.shape:
		m.grid = torch.arange(x.shape[1]).float()
		m.made_for = x.shape
	y = x[:, None].repeat(1, 3, 1)
	y[:, :2] = y[:, :2] + m.grid
	return y


def windows(m, x):
	extra = -x.shape[1] % 7
	y = F.pad(x, (0, extra)) if extra > 0 else x
	y = y.reshape(x.shape[0], (x.shape[1] + extra) // 7, 7).softmax(2).flatten(1)
	return y[:, : x.shape[1]].contiguous() if extra > 0 else y


def cached_by_size(m, x):
	key = (x.shape[1], x.dtype)
	if key not in GRIDS:
		GRIDS[key] = torch.arange(x.shape[1]).float()
	return x + GRIDS[key]


def cached_by_name(m, x):
	key = f"{x.shape[0]},{x.shape[1]}"
	if key not in m.grids:
		m.grids[key] = torch.arange(x.shape[1]).float()
	return x + m.grids[key]


@functools.lru_cache
def positions(length):
	return torch.arange(length).float()


def cached_function(m, x):
	return x + positions(x.shape[1])


def sizes_in_messages(m, x):
	message = f"got {x.shape}"
	torch._assert(x.shape[1] < 99, f"{x.shape[1]} is too long")
	assert len({part.shape[0] for part in (x, x + 1)}) == 1, message
	return x * 2


def net(forward):
	stale = torch.arange(12.0).index_fill(0, torch.tensor([11]), 0)
	return Net(forward, grid=torch.arange(8.0), stale=stale, grids={}, made_for=(1, 8))


DIFFERENT = [
	one_and_a_residue, one_after_an_operator_has_asked, derived_sizes_of_zero_and_one, broadcasts_at_one,
	squeezes_in_the_middle_of_the_range, moves_data_otherwise, pads_otherwise, stale_table, key_of_a_dict,
	member_of_a_set, member_of_a_tuple, missing_key, sizes_as_each_others_keys, both_at_once,
	decomposed_otherwise_at_one, rounded_quotients,
]  # fmt: skip
ALIKE = [
	skips_padding, skips_an_expand, causal_unless_alone, rebuilt_grid, cached_by_size, cached_by_name, cached_function,
	sizes_in_messages, rebuilt_for_another_batch, windows,
]  # fmt: skip


@pytest.mark.parametrize("forward", DIFFERENT + ALIKE)
def test_each_side_is_right_and_a_shortcut_needs_no_second_graph(forward, onnx_path):
	notes = export_onnx(net(forward), torch.randn(2, 8), onnx_path, dynamic_axes=AXES, target="rtx").report.notes
	loaded = load_onnx(onnx_path)
	for shape in itertools.product(range(1, 4), range(1, 17)):
		x = torch.randn(shape)
		torch.testing.assert_close(loaded(x), net(forward)(x.clone()))
	assert forward in DIFFERENT or not any("runs the others" in note for note in notes)


def test_one_point_of_three_wide_axes_and_a_batch_of_one_are_built(engine_path, built):
	def forward(m, x):
		if x.shape[0] == 1:
			return x.view(-1, x.shape[2]).mean().view(1) * 5
		return x.mean((1, 2)) * (2 if x.shape[0] * 10**6 + x.shape[1] * 1000 + x.shape[2] == 3_224_225 else 3)

	axes = {"x": {0: (1, 2, 8), 1: (16, 32, 500), 2: (16, 48, 500)}}
	built(Net(forward), torch.rand(2, 32, 48), dynamic_axes=axes)
	for shape in ((3, 224, 225), (3, 224, 224), (1, 224, 225)):
		assert_matches(load_onnx(engine_path), Net(forward), torch.rand(shape))


def name_from_a_size(m, x):
	return x * getattr(m, f"scale{x.shape[1]}", 3.0)


def text_from_a_size(m, x):
	name = str(x.shape[1])
	return x * (2 if name in "11 13" else 3)


def set_of_sizes(m, x):
	return x * len({x.shape[1], 11})


def stored_under_a_size(m, x):
	found = {}
	found[x.shape[1]] = 2.0
	return x * found.get(11, 3.0)


def rank_from_a_size(m, x):
	return x.new_ones(x.shape[1] % 11 + 1, 2).squeeze(0)


@pytest.mark.parametrize(
	("forward", "text"),
	[
		(name_from_a_size, "getattr"),
		(text_from_a_size, "str("),
		(set_of_sizes, "len("),
		(stored_under_a_size, "= 2.0"),
		(rank_from_a_size, "squeeze"),
	],
)
def test_what_no_graph_can_hold_is_refused_by_line(forward, text, refusal):
	assert line_of(forward, text) in refusal(Net(forward, scale11=2.0), torch.randn(2, 8), dynamic_axes=AXES)


def test_a_size_that_float32_rounds_otherwise_is_refused_though_the_result_hardly_changes(refusal):
	def forward(m, x):
		return x[: int(x.shape[0] * (x.shape[1] / 10))].amax() * 0 + 1

	axes = {"x": {0: (10, 20, 100), 1: (6, 7, 8)}}
	why = "(?s)single precision.*false at 90 and 7"
	message = refusal(Net(forward), torch.randn(20, 7), match=why, dynamic_axes=axes)
	assert line_of(forward, "int(") in message


@pytest.mark.slow
def test_an_operators_choice_of_kernel_is_no_branch(onnx_path):
	def forward(m, x):
		y = m.body(x)
		y[:, :2] = y[:, 2:] * 2
		return F.adaptive_avg_pool2d(y.mT, 1)

	model = Net(forward, body=nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1)))
	axes = {"x": {0: (1, 2, 40), 2: (4, 16, 64), 3: (4, 16, 64)}}
	assert not export_onnx(model, torch.randn(2, 3, 16, 16), onnx_path, dynamic_axes=axes).report.notes


@pytest.mark.parametrize(
	"forward",
	[
		lambda m, x: x * x[:, :4].contiguous().stride(0),
		lambda m, x: x * x[:, :4].flatten()[None].stride(0),
		lambda m, x: x * F.interpolate(x[None], scale_factor=1.5)[0].contiguous().stride(0),
		lambda m, x: x[:, :4].contiguous().as_strided((2, 2), (2, 1), 1),
		lambda m, x: (y := x + 1, y[:, :4].contiguous().add_(1))[0],
		lambda m, x: (y := x + 1, y[:, :4].reshape(-1).mul_(2))[0],
		lambda m, x: (y := x + 1, y[:, :4].contiguous()[0].add_(1))[0],
		lambda m, x: (y := x + 1, y[:, :4].reshape(-1), F.relu(y, True))[1],
		lambda m, x: (y := x + 1, y[:, : x.shape[1] // 4 * 4].contiguous().mul_(2))[0],
		lambda m, x: (y := x + 1, torch.reshape(input=y[:, :4], shape=(-1,)), y.mul_(2))[1],
		lambda m, x: x * 2 if x[:, :4].is_contiguous() else x,
		lambda m, x: x[:, : x.shape[1] // 2 * 2].log_softmax(1),
		lambda m, x: (y := x + 1, y[:, :4].copy_(y[:, :4] * 2))[0],
	],
)
def test_a_crop_that_is_contiguous_only_at_the_example(forward, assert_converts):
	shapes = [(3, width) for width in range(2, 10)]
	assert_converts(Net(forward), torch.randn(3, 4), shapes, dynamic_axes={"x": {1: (2, 4, 9)}})


@pytest.mark.parametrize(
	"forward",
	[
		lambda m, x: (y := x + 1, y[:, : x.shape[1] % 37 + 1].t().flatten(), y.mul_(2))[1],
		lambda m, x: (y := x + 1, y[:, : min(abs(x.shape[1] - 37) + 1, 2)].t().reshape(-1), y.mul_(2))[1],
		lambda m, x: x * x[:, : x.shape[1] % 37 + 1].t().reshape(-1).stride(0),
	],
)
def test_a_copy_that_is_a_view_at_one_size_in_the_range_is_refused(forward, refusal):
	refusal(Net(forward), torch.randn(3, 4), "37", dynamic_axes={"x": {1: (2, 4, 60)}})
