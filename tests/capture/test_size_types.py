"""Sizes that a model tests for their type, and counts that it scales by a float."""

import numbers

import pytest
import torch
from helpers import Net, line_of

WIDTH = {"x": {1: (2, 4, 40)}}


@pytest.mark.parametrize("kind", [int, (float, int), numbers.Integral])
def test_a_branch_behind_isinstance(kind, assert_converts):
	model = Net(lambda m, x: x * 2 if isinstance(x.shape[1], kind) and x.shape[1] == 11 else x * 3)
	assert_converts(model, torch.rand(1, 4), [(1, 10), (1, 11)], dynamic_axes=WIDTH, target="10")


def test_a_branch_behind_type_is_refused(refusal):
	def forward(m, x):
		width = x.shape[1]
		return x * 2 if type(width) is int and width == 11 else x * 3

	why = f"(?s)exact type.*{line_of(forward, 'type(width)')}"
	refusal(Net(forward), torch.rand(1, 4), match=why, dynamic_axes=WIDTH, target="10")


def test_a_share_of_a_count_that_cannot_be_written_in_integers_is_refused(refusal):
	def forward(m, x):
		return x[: int(x[x > 0].shape[0] * 0.7)].sum()

	refusal(Net(forward), torch.randn(200_000), match=f"(?s){line_of(forward, '0.7')}.*integer arithmetic", target="10")
