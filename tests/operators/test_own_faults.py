import torch
from helpers import Net, refused

from torch2trtkit.operators.rewrites.rules import RULES
from torch2trtkit.passes import order

OURS = "The fault is in torch2trtkit"
LINE = r"test_own_faults\.py:\d+.*x\.cos\(\)"


def model():
	return Net(lambda m, x: x.cos())


def test_a_rule_that_crashes_owns_up(monkeypatch, refusal):
	monkeypatch.setitem(RULES, torch.ops.aten.cos.default, lambda context, x: {}["slip"])
	monkeypatch.setattr("torch2trtkit.provenance.source.of_exception", lambda *_: None)  # as if the rule were in ours
	refusal(model(), torch.rand(3), rf"(?s){LINE}.*{OURS}.*KeyError: 'slip'")


def test_a_pass_that_crashes_owns_up(monkeypatch, exported):
	def crash(model):
		for node in model.graph:
			node.attributes["slip"]

	monkeypatch.setattr(order, "write_out_defaults", crash)
	with refused(rf"(?s){OURS}.*{LINE}.*KeyError: 'slip'") as error:
		exported(model(), torch.rand(3))
	assert isinstance(error.value.__cause__, KeyError)
