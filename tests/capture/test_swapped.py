"""Whose fault it is when a model fails with replacements in place, and what the search for state costs."""

import torch
from helpers import Net, line_of, mlp
from torch import nn

from torch2trtkit.capture import attributes
from torch2trtkit.capture.model import eval_mode
from torch2trtkit.capture.state.find_state import find_state
from torch2trtkit.inputs.examples import read_examples
from torch2trtkit.modules import Upsample, register_replacement

X = torch.rand(1, 3, 4, 4)


def test_a_fault_in_our_replacement_is_called_ours(refusal, monkeypatch):
	monkeypatch.setattr(Upsample, "forward", lambda self, x: x.nothing)
	message = refusal(nn.Sequential(nn.Upsample(scale_factor=2)), X)
	assert "The fault is in torch2trtkit" in message and "0: nn.Upsample ->" in message


def test_a_fault_in_the_model_is_not(refusal):
	def broken(model, x):
		return model.up(x).nothing

	message = refusal(Net(broken, up=nn.Upsample(scale_factor=2)), X)
	assert "fails on the example" in message and line_of(broken, "nothing") in message and "fault" not in message


def test_a_fault_in_a_registered_replacement_names_it(refusal):
	register_replacement(nn.Tanh, lambda module: nn.Linear(9, 9))
	try:
		message = refusal(nn.Sequential(nn.Tanh()), X)
	finally:
		register_replacement(nn.Tanh, None)
	assert "that you registered: Linear" in message and "fault is in torch2trtkit" not in message


def test_the_search_for_state_copies_each_parameter_once(monkeypatch):
	copied = []
	duplicate = attributes.duplicate
	monkeypatch.setattr(attributes, "duplicate", lambda *given: copied.append(given[0]) or duplicate(*given))
	model = mlp()
	with eval_mode(model):
		state = find_state(model, read_examples(model, torch.rand(2, 6), None, ()), [{"x": torch.rand(5, 6)}])
	assert state.on_cpu and not state and len(copied) == 4
