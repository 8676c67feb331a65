"""Edge values that need more than the families give: remainders, tails, ties, refusals, and the forms of scatters."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from families.selection import put
from helpers import Net, Pair, assert_matches, line_of, nodes
from torch import special

from torch2trtkit import load_onnx

DIVISORS = (0.1, -0.3, 2 * np.pi, 60.0, 4095.0, 0.25, 1e-6)


def test_remainders_of_floats_are_exact_at_every_magnitude(onnx_path, assert_converts):
	model = Pair(lambda m, x, y: [(x.fmod(by), x % by, x // by) for by in (y, *DIVISORS)])
	axes = {name: {0: (1, 4, 2**17)} for name in "xy"}
	y = torch.randn(40_000) * 10 ** (torch.rand(40_000) * 12 - 6)
	scattered = torch.randn(40_000) * 10 ** (torch.rand(40_000) * 34 - 8)
	counts = (torch.randn(40_000) * 10 ** (torch.rand(40_000) * 7)).round()
	calls = [(x, y) for x in (scattered, counts, counts * y, counts * 0.1, (counts * y).nextafter(y * 0))]
	assert_converts(model, (torch.rand(4), torch.rand(4)), calls, within=0, dynamic_axes=axes, target="8.5")
	assert not nodes(onnx_path, "Mod")


def test_a_remainder_stays_exact_in_an_fp16_export(onnx_path, fp16):
	model = Net(lambda m, x: m.layer(x % 0.3), layer=torch.nn.Linear(8, 8))
	assert fp16(model, torch.rand(4, 8), target="rtx").report.layers == {"fp16": 1}
	assert_matches(load_onnx(onnx_path), model, torch.rand(4, 8) * 1e5, tolerance=1e-2)


def test_what_the_data_would_decide_wrongly_is_refused(refusal):
	def forward(m, x):
		hits = (x > 0).nonzero()
		every = hits.squeeze()
		first = hits.squeeze(0)
		listed = hits.squeeze((0, 1))
		tenths = torch.arange(0, x.abs().max().item(), 0.1)
		share = torch.arange(hits.shape[0] * 0.3)
		return every, first, listed, tenths, share, hits.squeeze(1), torch.arange(x.abs().min().item())

	message = refusal(Net(forward), torch.randn(30), target="rtx")
	for name in ("every", "first", "listed", "tenths", "share"):
		assert line_of(forward, f"{name} =") in message
	assert line_of(forward, "return") not in message


def test_a_squeeze_that_acts_only_inside_the_range_is_refused(refusal):
	def forward(m, x):
		return x[: x.shape[0] % 37 + 1].squeeze()

	message = refusal(Net(forward), torch.randn(20, 2), dynamic_axes={"x": {0: (5, 20, 60)}}, target="rtx")
	assert line_of(forward, "squeeze") in message


def test_a_single_value_from_a_selection_goes_to_every_place(assert_converts):
	model = Pair(lambda m, x, y: put(x, x > 0, y[y > 0]))
	values = torch.tensor([1.0, -1, 2, 3])
	assert_converts(model, (values, values * 2), [(values, -values)], target="rtx")


def test_a_window_that_is_masked_throughout_keeps_its_minus_infinity(assert_converts):
	model = Net(lambda m, x: torch.max_pool1d(x.masked_fill(x < -9, -torch.inf), 2))
	x = torch.tensor([[[-10.0, -11, 1, -12], [3, 4, -20, -20]]])
	assert_converts(model, torch.randn(1, 2, 4), [x], target="rtx")


def test_a_singular_matrix_gives_nan(exported):
	loaded = exported(Net(lambda m, x: x.inverse()), torch.eye(2).repeat(2, 1, 1), target="rtx")
	singular, regular = loaded(torch.tensor([[[1.0, 2], [2, 4]], [[2, 0], [0, 4]]]))
	assert singular.isnan().all() and regular.tolist() == [[0.5, 0], [0, 0.25]]


def test_distances_that_may_not_use_a_product_do_not(refusal):
	model = Net(lambda m, x: torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"))
	refusal(
		model, torch.rand(8, 5), "the differences of all pairs", dynamic_axes={"x": {0: (4, 8, 30_000)}}, target="rtx"
	)


def test_a_scatter_that_reduces_has_the_only_form_that_tensorrt_10_places_rightly(onnx_path, assert_converts):
	def forward(m, x, index):
		return (
			x.scatter_add(0, index[:, :2], x[:3, :2]),
			x.scatter_reduce(1, index[:2], x[:2, :3], "amax"),
			x.index_add(1, index[0].int(), x[:, :3]),
			x.index_put((index[0] - 4, -1 - index[1]), x[0, :3], accumulate=True),
		)

	example, other = ((torch.randn(4, 5), torch.randint(4, (3, 3))) for _ in range(2))
	assert_converts(Pair(forward), example, [other], target="10")
	inferred = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(onnx_path), data_prop=True))
	scatters = [node for node in inferred.graph if node.op_type == "ScatterElements"]
	assert len(scatters) >= 4
	for node in scatters:
		data, index, _ = node.inputs
		axis = node.attributes.get_int("axis", 0) % len(data.shape)
		assert index.dtype == ir.DataType.INT64
		assert all(own == other for place, (own, other) in enumerate(zip(index.shape, data.shape)) if place != axis)


FUNCTIONS = {
	"log1p": torch.log1p,
	"expm1": torch.expm1,
	"logaddexp": lambda x: torch.logaddexp(x, x.flip(0).roll(3)),
	"logaddexp2": lambda x: torch.logaddexp2(x, x * 0.9),
	"logsigmoid": F.logsigmoid,
	"erfc": torch.erfc,
	"erfcx": special.erfcx,
	"log_ndtr": special.log_ndtr,
}


@pytest.mark.parametrize("target", ["8.5", "10"])
def test_each_value_is_right_in_proportion_to_itself(target, exported):
	model = Net(lambda m, x: {name: function(x) for name, function in FUNCTIONS.items()})
	positive = torch.cat([torch.logspace(-12, 4, 200), torch.tensor([0, torch.inf])])
	wide = torch.cat([-positive.flip(0), positive])
	loaded = exported(model, torch.rand_like(wide), target=target)
	expected = {name: value.float() for name, value in model(wide.double()).items()}
	torch.testing.assert_close(loaded(wide), expected, rtol=2e-5, atol=1e-30, equal_nan=True)


def test_equal_elements_keep_their_order(exported):
	model = Net(lambda m, x: (x.argsort(axis=0), torch.sort(x, 0, True)[1], x.kthvalue(3)[1], x.topk(2, axis=0)[1]))
	loaded = exported(model, x := torch.randint(3, (600,)))
	rising, falling = (x.argsort(descending=flag, stable=True) for flag in (False, True))
	torch.testing.assert_close(loaded(x), (rising, falling, rising[2], falling[:2]))


def test_a_large_fixed_input_may_be_its_own_mask(built):
	built(Net(lambda m, x: x[x > 0]), torch.randn(500))
