"""The stand-ins for `int`, NumPy and the like, under which a model's file is traced a second time.

Also sizes that a model tests for their type, and counts that it scales by a float.
"""

import math
import numbers

import numpy as np
import pytest
import torch
from helpers import BATCH, Net, line_of, nodes


def uses_them_on_numbers_too(m, x):
	rows = sum(divmod(x.shape[0], 3))
	assert isinstance(x, torch.Tensor) and isinstance(x.shape[0], int) and not isinstance(rows, float)
	table = torch.Tensor(np.arange(3, dtype=int).astype(float).tolist())
	return x[:rows] * table * int("11", 2) * len([1, 2]) * float(np.prod([2, 3])) + math.pi + max(1, 2.5)


def loops(m, x):
	rows = sum(divmod(x.shape[0], 3))
	return torch.stack([x[row] * 2 for row in range(rows)])


def test_they_act_as_the_originals_on_plain_values(assert_converts):
	assert_converts(Net(uses_them_on_numbers_too), torch.randn(4, 3), [(n, 3) for n in range(1, 9)], dynamic_axes=BATCH)


def test_the_refusal_is_about_what_they_cannot_follow_and_the_file_is_left_as_it_was(refusal):
	before = dict(globals())
	message = refusal(Net(loops), torch.randn(4, 3), match="should be dynamic", dynamic_axes=BATCH)
	assert line_of(loops, "in range") in message.replace("<listcomp>", "")
	assert globals().keys() == before.keys() and all(globals()[name] is value for name, value in before.items())


def test_the_least_of_two_ratios_is_not_baked_in(onnx_path, assert_converts):
	"""Both give the same result at the smallest size that takes the other."""
	model = Net(lambda m, x: x * min(x.shape[0] / 2, 3.0))
	assert_converts(model, torch.randn(4, 3), [(size, 3) for size in range(2, 9)], dynamic_axes={"x": {0: (2, 4, 8)}})
	assert nodes(onnx_path, "Min") or nodes(onnx_path, "If")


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
