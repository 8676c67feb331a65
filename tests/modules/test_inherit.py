import copy

import pytest
import torch
from helpers import Net, assert_matches
from torch import nn

from torch2trtkit.modules import Upsample, register_replacement, swap, swap_modules


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
	monkeypatch.setattr(swap, "_registry", dict(swap._registry))


class Limit(nn.Module):
	offset = 3

	def __init__(self):
		super().__init__()
		self.gain = nn.Parameter(torch.tensor(2.0))
		self.after = nn.Linear(4, 4)
		self.inplace = "the replacement has its own"

	def shifted(self, x):
		return x + self.offset

	def forward(self, x):
		return x.clamp(-1, 1) if x.abs().max() > 1 else x


def test_upsample_keeps_what_was_attached_to_it():
	upsample = nn.Upsample(scale_factor=2)
	upsample.source = -1
	upsample.type = "hides a method"
	upsample._forward_cache = {}
	upsample.gain = nn.Parameter(torch.ones(1))
	upsample.register_buffer("mean", torch.ones(1), persistent=False)
	upsample.after = nn.Linear(2, 2)
	loads = []
	upsample.register_load_state_dict_pre_hook(lambda module, *_: loads.append(module))
	new = swap_modules(upsample).double()
	assert (type(new), new.source, new.type, new._forward_cache) == (Upsample, -1, "hides a method", {})
	assert new.mean.dtype == torch.float64
	new.load_state_dict(upsample.state_dict())
	assert loads == [new]


@pytest.mark.parametrize("make", [lambda _: nn.Hardtanh(), lambda _: nn.Sequential(nn.Hardtanh())])
def test_the_model_reads_the_original_through_a_replacement(make, exported):
	model = Net(lambda m, x: m.limit.shifted(m.limit.after(m.limit(x))) * m.limit.gain, limit=Limit())
	model.limit.register_forward_hook(lambda module, _, output: output * module.offset)
	register_replacement(Limit, make)
	loaded = exported(model, 3 * torch.randn(2, 4))
	x = 3 * torch.randn(2, 4)
	assert_matches(loaded, model, x)
	swapped = copy.deepcopy(swap_modules(model))
	assert torch.equal(swapped(x), model(x)) and not swapped.state_dict()


def test_a_replacement_keeps_its_own_and_a_wrapper_runs_hooks_once():
	original = Limit()
	original.register_forward_hook(lambda _, __, output: output + 1)
	register_replacement(Limit, lambda _: nn.Hardtanh())
	assert swap_modules(original).inplace is False
	register_replacement(Limit, nn.Sequential)
	wrapper = swap_modules(original)
	assert wrapper.offset == 3 and wrapper(torch.zeros(1)) == 1
