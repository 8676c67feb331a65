"""What a rewrite cannot do is refused, all in one go; what it can do holds up to its limit."""

import re

import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, assert_matches, line_of, nodes
from torch import nn
from torchvision import ops

from torch2trtkit import load_onnx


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
	message = refusal(Net(forward), torch.rand(8, 5), limit, dynamic_axes={"x": {0: (4, 8, 30_000)}}, target="rtx")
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
	assert_matches(load_onnx(engine_path), model, torch.tensor([9, 1]), torch.tensor(4))


def test_small_inputs_of_any_type_may_select(engine_path, built):
	model = Net(lambda m, x: (x[0][x[0] > 0], x[0][x[1]], x[0][x[2] > 100]))
	values = torch.randn(6)
	example, other = ([x, x < 0.5, (x.sigmoid() * 255).byte()] for x in (values, 1 - values))
	built(model, (example,))
	assert_matches(load_onnx(engine_path), model, other)


def test_an_axis_with_no_known_bound_keeps_the_targets_own_operators(assert_converts):
	model = Net(lambda m, x: (steps := torch.arange(x.sum().item()) % 3).cumsum(0).repeat_interleave(steps))
	assert_converts(model, torch.tensor([3, 1, 4]), [torch.tensor([30, 0, 12])], target="8.5")
