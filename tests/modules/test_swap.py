import copy

import pytest
import torch
from helpers import Net, Pair, assert_matches
from nms_cases import scene
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.modules import NMS, Upsample, register_replacement, swap, swap_modules


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
	monkeypatch.setattr(swap, "_registry", dict(swap._registry))


def decoder():
	shared = nn.Upsample(scale_factor=2)
	inner = nn.Sequential(shared, nn.BatchNorm2d(4), nn.UpsamplingBilinear2d(scale_factor=1.5))
	return nn.Sequential(nn.Conv2d(3, 4, 3), shared, inner)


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


def test_the_copy_trains_like_the_original():
	model = decoder()
	x = torch.randn(2, 3, 6, 7)
	before = repr(model)
	swapped = swap_modules(model)
	assert repr(model) == before and not any(isinstance(module, Upsample) for module in model.modules())
	assert swapped[1] is swapped[2][0] and type(swapped[1]) is type(swapped[2][2]) is Upsample
	assert not set(map(id, model.parameters())) & set(map(id, swapped.parameters()))
	for one in (model, swapped):
		one(x).sin().sum().backward()
	torch.testing.assert_close(swapped.state_dict(), model.state_dict())
	torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (model, swapped)), rtol=1e-4, atol=1e-3)


def test_hooks_and_modes_carry_over_and_subclasses_stay():
	class Special(nn.Upsample):
		pass

	model = nn.Sequential(nn.Upsample(scale_factor=2), Special(scale_factor=2)).eval()
	model[0].register_forward_hook(lambda module, inputs, output: output + 1)
	swapped = swap_modules(model)
	x = torch.randn(1, 1, 2, 2)
	assert [type(module) for module in swapped] == [Upsample, Special] and not swapped[0].training
	assert torch.equal(swapped(x), model(x))
	assert type(swap_modules(nn.Upsample(scale_factor=2))) is Upsample


def test_export_swaps_reports_and_leaves_the_model(onnx_path):
	model = decoder()
	modules = list(model.modules())
	export = export_onnx(model, torch.randn(1, 3, 6, 7), onnx_path)
	assert list(model.modules()) == modules
	assert export.report.swapped[0] == "1: nn.Upsample -> torch2trtkit.modules.Upsample" in str(export)
	assert len(export.report.swapped) == 3


def test_a_registered_replacement_is_verified_against_the_original(onnx_path, mismatch):
	model = nn.Sequential(Limit())
	x = torch.randn(4, 8)
	register_replacement(Limit, lambda module: nn.Hardtanh(-1, 1))
	assert export_onnx(model, x, onnx_path).report.swapped == ["0: Limit -> nn.Hardtanh"]
	assert_matches(onnx_path, model, x)

	register_replacement(Limit, lambda module: nn.Hardtanh(-9, 1))
	mismatch(model, x, "differs from PyTorch")
	register_replacement(Limit, None)
	assert type(swap_modules(model)[0]) is Limit


def test_a_replacement_may_wrap_its_original():
	register_replacement(nn.Linear, lambda module: nn.Sequential(module, nn.Identity()))
	assert [type(module) for module in swap_modules(nn.Sequential(nn.Linear(2, 2)))[0]] == [nn.Linear, nn.Identity]


def test_a_replacement_may_bring_nms(onnx_path, mismatch):
	class Theirs(nn.Module):
		def forward(self, x, y):
			return tuple(tensor.clone() for tensor in known[x.sum().item(), y.sum().item()])

	x, y = scene(0)
	known = {(x.sum().item(), y.sum().item()): NMS()(x, y)}
	register_replacement(Theirs, lambda module: Pair(lambda m, x, y: tuple(m.nms(x, y)), nms=NMS()))
	assert export_onnx(Theirs(), (x, y), onnx_path, target="rtx").report.nms[0].form == "plain"

	known[x.sum().item(), y.sum().item()] = NMS(0.1)(x, y)
	mismatch(Theirs(), (x, y), "is missing", target="rtx")


def test_bad_replacements(refusal):
	with pytest.raises(TypeError, match=r"subclass of nn\.Module"):
		register_replacement(nn.ReLU(), lambda module: module)
	register_replacement(nn.ReLU, lambda module: torch.relu)
	refusal(Net(lambda m, x: m.relu(x), relu=nn.ReLU()), torch.randn(2), r"(?s)could not be made.*not an nn\.Module")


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
def test_the_model_reads_the_original_through_a_replacement(make, assert_converts):
	model = Net(lambda m, x: m.limit.shifted(m.limit.after(m.limit(x))) * m.limit.gain, limit=Limit())
	model.limit.register_forward_hook(lambda module, _, output: output * module.offset)
	register_replacement(Limit, make)
	example, x = 3 * torch.randn(2, 2, 4)
	assert_converts(model, example, [x])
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
