"""A `try` is a branch. The model may catch what PyTorch raises whatever the values are, and nothing else."""

import contextlib
import random
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, Net, line_of
from torch import nn


def value_in_try(m, x):
	try:
		if x.max() > 100:  # here
			x = x / 255
	except Exception:
		pass
	return x * 2


def value_under_suppress(m, x):
	with contextlib.suppress(RuntimeError):
		x = x / 255 if x.max() > 100 else x  # here
	return x * 2


def numpy_in_try(m, x):
	try:
		scale = 1 + (b"\x7f" in x.numpy().tobytes())  # here
	except Exception:
		scale = 1
	return x * scale


def size_that_cannot_be_formatted(m, x):
	try:
		scale = {"007": 2}.get(f"{x.shape[0]:03d}", 1)  # here
	except TypeError:
		scale = 1
	return x * scale


def require_small(x):
	assert x.max() < 100  # here


def check_in_a_callee(m, x):
	try:
		require_small(x)
	except AssertionError:
		return x
	return x * 2


@contextlib.contextmanager
def forgiving():
	try:
		yield
	except ValueError:
		return


def check_under_a_manager(m, x):
	with forgiving():
		if x.max() > 100:  # here
			raise ValueError
		x = x * 2
	return x


def singular_matrix(m, x):
	try:
		return torch.linalg.inv(x[:1, :1])  # here
	except RuntimeError:
		return x[:1, :1]


REFUSED = [
	value_in_try, value_under_suppress, numpy_in_try, size_that_cannot_be_formatted, check_in_a_callee,
	check_under_a_manager, singular_matrix,
]  # fmt: skip


@pytest.mark.parametrize("forward", REFUSED)
def test_a_path_that_the_trace_cannot_see_is_refused(forward, refusal):
	before = sys.gettrace()
	message = refusal(Net(forward), torch.randn(4, 3), dynamic_axes=BATCH)
	assert line_of(require_small if forward is check_in_a_callee else forward, "# here") in message
	assert sys.gettrace() is before


def harmless(m, x):
	try:
		x = x + m.absent
	except AttributeError:
		x = x + 1
	with contextlib.suppress(RuntimeError):
		x = x @ torch.ones(5, 5)
	try:
		require_small(x)
	except KeyError:
		return x
	except AssertionError as error:
		raise ValueError("too large") from error
	return x * 2


def numpy_that_dynamo_follows(m, x):
	try:
		return x * float(x.numpy().max() > 1)
	except Exception:
		return x


def size_in_try(m, x):
	try:
		return x * (2 if x.shape[0] == 7 else 3)
	except Exception:
		return x


def operator_that_fails_at_some_sizes(m, x):
	try:
		return x.narrow(0, 5, 1)
	except (IndexError, RuntimeError):
		return x[:1] * 2


@pytest.mark.parametrize(
	"forward", [harmless, numpy_that_dynamo_follows, size_in_try, operator_that_fails_at_some_sizes]
)
def test_what_pytorch_raises_too_is_followed(forward, assert_converts):
	assert_converts(Net(forward), torch.randn(4, 3), [(size, 3) for size in range(1, 9)], dynamic_axes=BATCH)


# Chance in eval mode is refused by its line, however rarely it changes the result.
RARELY = 1e-9


def on_one_side(m, x):
	if x.shape[0] == 7:
		return x * (random.random() > RARELY)
	return x * 1


DRAWING = {
	"dropout": lambda m, x: F.dropout(x, RARELY),
	"dropout in place": lambda m, x: F.dropout1d(x * 1, RARELY, inplace=True),
	"attention": lambda m, x: F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=RARELY),
	"rrelu": lambda m, x: F.rrelu(x.abs(), training=True),
	"noise": lambda m, x: x + torch.empty(3).normal_() * RARELY,
	"permutation": lambda m, x: x[:, torch.randperm(3)].sum(1),
	"python": lambda m, x: x * (random.random() > RARELY),
	"numpy": lambda m, x: x + np.random.randn() * RARELY,
	"own python": lambda m, x: x + m.python.gauss(0, RARELY),
	"own numpy": lambda m, x: x * float(m.numpy["deep"][0].random() > RARELY),
	"new python": lambda m, x: x * (random.Random().random() > RARELY),
	"new numpy": lambda m, x: x * float(np.random.default_rng().random() > RARELY),
	"system": lambda m, x: x * (random.SystemRandom().random() > RARELY),
	"on one side": on_one_side,
}


@pytest.mark.parametrize("name", DRAWING)
def test_a_draw_is_refused(name, refusal):
	model = Net(DRAWING[name], python=random.Random(0), numpy={"deep": [np.random.default_rng(0)]})
	message = refusal(model, torch.randn(4, 3), match=r"random (values|numbers)", dynamic_axes=BATCH)
	assert line_of(DRAWING[name], "RARELY" if name == "on one side" else "lambda") in message


def test_dropout_between_recurrent_layers_is_refused(refusal):
	model = Net(lambda m, x: m.rnn.train()(x)[0], rnn=nn.GRU(3, 2, 2, dropout=RARELY))
	refusal(model, torch.randn(4, 1, 3), match=r"(?s)random values.*test_unseen_paths.py:\d+")


def idle(m, x):
	chance = random.uniform(0, 1)
	other = torch.rand([])
	if m.training and (chance < 0.5 or other < 0.5):
		return x
	if np.random.rand() < 0.5 and m.training:
		return -x
	return F.dropout(F.dropout(x, 0.0), 0.5, m.training)


def seeded(m, x):
	np.random.seed(0)
	scale = np.random.rand() + np.random.RandomState(1).rand()
	return x * float(scale + random.Random(2).random() + np.random.default_rng(3).random())


@pytest.mark.parametrize("forward", [idle, seeded])
def test_a_draw_that_leaves_nothing_to_chance_is_exported(forward, assert_converts):
	assert_converts(Net(forward), torch.randn(4, 3), [(6, 3)], dynamic_axes=BATCH)
