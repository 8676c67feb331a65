"""What a rewrite cannot do is refused; what it can do holds up to its limit, and where the families do not reach."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from families.selection import put
from helpers import Net, Pair, assert_matches, line_of, nodes
from torch import nn, special
from torchvision import ops

MANY = {"x": {0: (4, 8, 30_000)}}


def test_every_unsupported_operator_is_listed_with_its_line_and_module(refusal):
	def first(m, x):
		return torch.special.bessel_j0(x) + torch.rand_like(x)

	def second(m, x):
		y = x.inverse()
		return y.lgamma().digamma()

	message = refusal(nn.Sequential(Net(first), Net(second)), torch.randn(70, 70), "cannot run correctly", target="8.5")
	expected = [
		(first, "bessel", "module 0", "bessel_j0 has no ONNX form"),
		(first, "rand_like", "module 0", "random values"),
		(second, "inverse", "module 1", "up to 64"),
		(second, "digamma", "module 1", "has no ONNX form"),
	]
	for function, text, module, cause in expected:
		assert re.search(rf"{line_of(function, text)}.*\({module}\)\n.*{cause}", message)


def suppressed(m, x):
	return ops.nms(x[:, :4], x[:, 4], 0.5)


def transformed(m, x):
	return torch.fft.rfft(x.T).abs()


def apart(m, x):
	return torch.cdist(x, x, 1)


def pooled(m, x):
	return ops.roi_pool(torch.ones(1, 64, 32, 32) * x[0, 0], x, 7)


def correlated(m, x):
	return F.conv1d(F.pad(x, (0, 9000)).reshape(1, x.shape[0], -1), x[:, None], groups=x.shape[0])


@pytest.mark.parametrize("forward", [suppressed, transformed, apart, pooled, correlated])
def test_memory_that_grows_faster_than_the_operators_own_has_a_limit(forward, refusal):
	limit = r"would need [\d,]+ elements for .*the limit is 268,435,456"
	message = refusal(Net(forward), torch.rand(8, 5), limit, dynamic_axes=MANY, target="rtx")
	assert line_of(forward, "return") in message


@pytest.mark.slow
@pytest.mark.parametrize(
	("model", "inputs"),
	[
		(Net(lambda m, x: x.topk(50_000)), lambda n: (torch.randperm(60_000 * n).reshape(n, -1) / 1000,)),
		(Net(suppressed), lambda n: (torch.rand(n * 2000, 5) + torch.tensor([0, 0, 1, 1, 0]),)),
		(
			Pair(lambda m, x, y: x[: x.shape[0] // 10].index_add(0, y, x)),
			lambda n: (torch.randn(n * 30_000, 16), torch.randint(n * 3000, (n * 30_000,))),
		),
	],
	ids=["top-k", "nms", "index_add"],
)
def test_a_large_input(model, inputs, built):
	built(model, inputs(2), samples=[inputs(3)])


@pytest.mark.parametrize("length", [1, 2, 17, 512, 513, 1500])
def test_a_stable_sort_takes_ties_and_infinities_at_any_length(length, assert_converts):
	model = Net(lambda m, x: x.sort(dim=1, descending=True, stable=True))
	values = torch.tensor([-torch.inf, -1.5, 0, 0.25, 3, torch.inf])
	example, *others = (values[torch.randint(6, (2, size))] for size in (length, 1, length // 2 + 1, length + 1))
	assert_converts(model, example, others, within=0, dynamic_axes={"x": {1: (1, length, length + 1)}}, target="rtx")


@pytest.mark.parametrize("target", ["rtx", "10"])
def test_a_mask_that_keeps_nothing_or_everything(target, assert_converts):
	def forward(m, x):
		keep = x[:, 4] > 0
		return x[keep].sum(0), keep.nonzero(), ops.nms(x[keep, :4], x[keep, 4], 0.1)

	assert_converts(Net(forward), torch.randn(20, 5), [torch.rand(20, 5), -torch.rand(20, 5), (20, 5)], target=target)


def test_nms_after_a_threshold_is_tensorrts_own_only_if_that_looks_at_every_box(onnx_path, refusal, checked):
	def forward(m, x):
		return suppressed(m, x[x[:, 4] > 0.998])

	def capped(m, x):
		x = x[x[:, 4] > 0.998]
		return suppressed(m, x[x[:, 4].argsort(descending=True)[:5000]])

	x = torch.rand(25_200, 5)
	message = refusal(Net(forward), x, r"overlaps of 25200 boxes.*\nKeep the best boxes first", target="10")
	assert line_of(suppressed, "nms") in message
	checked(Net(capped), x)
	assert nodes(onnx_path, "NonMaxSuppression")


def test_small_inputs_of_a_fixed_shape_may_set_sizes(engine_path, built):
	model = Pair(lambda m, lengths, count: torch.arange(int(lengths.max()))[:, None] * torch.ones(count.item()))
	built(model, (torch.tensor([3, 5]), torch.tensor(2)))
	assert_matches(engine_path, model, torch.tensor([9, 1]), torch.tensor(4))


def test_small_inputs_of_any_type_may_select(engine_path, built):
	model = Net(lambda m, x: (x[0][x[0] > 0], x[0][x[1]], x[0][x[2] > 100]))
	values = torch.randn(6)
	example, other = ([x, x < 0.5, (x.sigmoid() * 255).byte()] for x in (values, 1 - values))
	built(model, (example,))
	assert_matches(engine_path, model, other)


def test_an_axis_with_no_known_bound_keeps_the_targets_own_operators(assert_converts):
	model = Net(lambda m, x: (steps := torch.arange(x.sum().item()) % 3).cumsum(0).repeat_interleave(steps))
	assert_converts(model, torch.tensor([3, 1, 4]), [torch.tensor([30, 0, 12])], target="8.5")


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
	assert_matches(onnx_path, model, torch.rand(4, 8) * 1e5, tolerance=1e-2)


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


def test_a_singular_matrix_gives_nan(exported):
	loaded = exported(Net(lambda m, x: x.inverse()), torch.eye(2).repeat(2, 1, 1), target="rtx")
	singular, regular = loaded(torch.tensor([[[1.0, 2], [2, 4]], [[2, 0], [0, 4]]]))
	assert singular.isnan().all() and regular.tolist() == [[0.5, 0], [0, 0.25]]


def test_distances_that_may_not_use_a_product_do_not(refusal):
	model = Net(lambda m, x: torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"))
	refusal(model, torch.rand(8, 5), "the differences of all pairs", dynamic_axes=MANY, target="rtx")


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
