"""Chance in eval mode is refused by its line, however rarely it changes the result."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, Net, line_of
from torch import nn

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
	refusal(model, torch.randn(4, 1, 3), match=r"(?s)random values.*test_randomness.py:\d+")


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
