"""TorchScript modules and exported programs are exported as Python models are."""

import io
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from helpers import QUIET, Net, assert_matches, line_of, slow
from torch import nn
from torch.export import Dim

from torch2trtkit import Precision, export_engine, export_onnx, load_engine, load_onnx

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(2, 3, 16, 18)
SIDES = {"x": {0: (1, 2, 4), 2: (8, 16, 32), 3: (8, 18, 32)}}


class Sized(nn.Module):
	def __init__(self):
		super().__init__()
		self.body = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(), nn.MaxPool2d(3, 1))
		self.head = nn.Linear(4, 4)
		nn.init.normal_(self.body[1].running_mean)

	def forward(self, x):
		y = F.interpolate(self.body(x), size=[x.shape[2], x.size(3)], mode="bilinear")
		n, c, h, w = y.shape
		return self.head(y.permute(0, 2, 3, 1).reshape(n, h * w, c))[:, : h * w // 2] * 0.5 / h


def reloaded(model):
	library = torch.jit if isinstance(model, nn.Module) else torch.export
	library.save(model, file := io.BytesIO())
	file.seek(0)
	return library.load(file)


def scripted(model, x):
	return reloaded(torch.jit.script(model))


def traced(model, x):
	return reloaded(torch.jit.trace(model, x, check_trace=False, strict=False))


def program(model, x, axes=None):
	return reloaded(torch.export.export(model, (x,), dynamic_shapes=axes and (axes,)))


FORMS = {
	"scripted in training mode": lambda model, x: torch.jit.script(model.train()),
	"traced": traced,
	"frozen script": lambda model, x: torch.jit.freeze(scripted(model, x)),
	"frozen trace": lambda model, x: torch.jit.freeze(torch.jit.trace(model, x)),
	"child": lambda model, x: Net(lambda m, x: m.child(x), child=scripted(model, x)),
	"program": lambda model, x: program(model, x, dict.fromkeys((0, 2, 3), Dim.AUTO)),
}


@pytest.mark.parametrize("form", [slow(form) if "frozen" in form else form for form in FORMS])
def test_sizes_stay_dynamic(form, exported):
	model = Sized().eval()
	module = exported(FORMS[form](model, X), X, dynamic_axes=SIDES)
	assert_matches(module, model.eval(), torch.rand(3, 3, 25, 11))


class Total(nn.Module):
	def __init__(self):
		super().__init__()
		self.register_buffer("total", torch.zeros(3))

	def forward(self, x):
		self.total.add_(x)
		return self.total * 2


class Rebound(Total):
	def forward(self, x):
		self.total = self.total + x
		return self.total * 2


@pytest.mark.parametrize(
	("kind", "save"), [(Rebound, scripted), (Total, traced), (Total, lambda *given: program(*given).module())]
)
def test_state_is_carried_and_the_model_is_left_alone(kind, save, exported):
	child = save(kind(), torch.zeros(3))
	model = nn.Sequential(child)
	module = exported(model, torch.rand(3))
	assert [module(torch.ones(3))[0].item() for _ in range(3)] == [2, 4, 6]
	assert model[0] is child and child.training and not child.total.any()


class OnValue(nn.Module):
	def forward(self, x):
		if x.max() > 5:
			return x / 255
		return x


class Counting(nn.Module):
	def __init__(self):
		super().__init__()
		self.calls = 0

	def forward(self, x):
		self.calls += 1
		return x * 2 if self.calls > 100 else x + 1


class Noisy(nn.Module):
	def forward(self, x):
		return x + torch.rand_like(x) * 1e-9


class ByText(nn.Module):
	def forward(self, x):
		return x * 2 if str(x.size(0)) == "3" else x + 1


class Looping(nn.Module):
	def forward(self, x):
		for _ in range(x.size(0)):
			x = x + 1
		return x


@pytest.mark.parametrize(
	("kind", "save", "line", "why"),
	[
		(OnValue, scripted, "if x.max() > 5:", "uses a tensor's value"),
		(Counting, scripted, "self.calls += 1", "changes calls in one call"),
		(ByText, scripted, "str(x.size(0))", "compares text"),
		(Looping, scripted, "for _ in range", "loops over it"),
		(Noisy, traced, "torch.rand_like", "random values"),
		(Noisy, lambda model, x: program(model, x, {0: Dim.AUTO}), "torch.rand_like", "random values"),
	],
)
def test_a_refusal_names_the_original_line(kind, save, line, why, refusal):
	message = refusal(save(kind(), X), X, dynamic_axes={"x": {0: (1, 2, 4)}})
	assert why in message and line_of(kind.forward, line) in message and line in message


class Result(NamedTuple):
	first: torch.Tensor
	rest: tuple[torch.Tensor, torch.Tensor]


class OnSize(nn.Module):
	def forward(self, x, scale: float = 3.0):
		assert x.min() > -100, "too low"
		if x.size(2) == 21:
			x = x * 2
		return Result(x + 1, (x * scale, x - 1))


def test_a_script_keeps_both_sides_of_a_branch_on_a_size(onnx_path):
	export = export_onnx(scripted(OnSize(), X), X, onnx_path, dynamic_axes=SIDES)
	assert any("does not make this check" in note and "x.min() > -100" in note for note in export.report.notes)
	module = load_onnx(onnx_path)
	for x in (torch.rand(1, 3, 21, 9), torch.rand(1, 3, 22, 9)):
		torch.testing.assert_close(module(x).rest, OnSize()(x).rest)


def test_a_check_whose_error_the_model_catches_is_refused(refusal):
	def forgiving(model, x):
		try:
			return model.child(x).first
		except Exception:
			return x

	assert "x.min() > -100" in refusal(Net(forgiving, child=scripted(OnSize(), X)), X)


@pytest.mark.parametrize("save", [traced, program])
@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout()])
def test_a_recording_in_training_mode_is_refused(save, layer, refusal):
	message = refusal(save(nn.Sequential(layer), X), X)
	assert "recorded in training mode" in message and "module 0" in message


class Unless(nn.Module):
	def forward(self, x):
		return x * 2 if x.shape[0] != 37 else x


@pytest.mark.parametrize(
	("kind", "axes", "needed"),
	[(nn.ReLU, {0: Dim("n", max=8)}, "<= 8"), (nn.ReLU, None, "== 2"), (Unless, {0: Dim.AUTO}, "!= 37")],
)
def test_shapes_beyond_a_programs_are_refused(kind, axes, needed, refusal):
	x = torch.rand(2, 3)
	message = refusal(program(kind(), x, axes), x, samples=[torch.rand(64, 3)])
	assert "what the program was exported for" in message and needed in message


class Weighted(nn.Module):
	def forward(self, x, weight):
		return x - 2 * weight


def test_a_program_takes_its_keywords_by_position(exported):
	x, weight = torch.rand(2, 3)
	module = exported(torch.export.export(Weighted(), (x,), {"weight": weight}), (x, weight))
	assert_matches(module, Weighted(), weight, weight=x)


@pytest.mark.parametrize("save", [scripted, program])
def test_keep_fp32_finds_the_original_modules(save, onnx_path):
	x = torch.rand(2, 4)
	model = save(nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Tanh(), nn.Linear(4, 4))), x)
	export = export_onnx(model, x, onnx_path, precision=Precision("fp16", keep_fp32=["1.1"]))
	assert export.report.layers == {"fp16": 1, "fp32": 1}


class Ignoring(nn.Module):
	@torch.jit.ignore
	def outside(self, x):
		return x + 1

	def forward(self, x):
		return self.outside(x)


def test_an_instruction_that_cannot_be_followed_is_named(refusal):
	message = refusal(torch.jit.script(Ignoring()), X)
	assert "the Python function" in message and line_of(Ignoring.forward, "self.outside") in message


def test_a_path_is_not_loaded(refusal):
	assert "torch.export.load" in refusal("model.pt2", X)


class Sequences(nn.Module):
	def __init__(self):
		super().__init__()
		self.lstm = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
		self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
		self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

	def forward(self, x):
		y, (last, _) = self.lstm(x)
		hidden = (torch.arange(x.size(1)) % 3 == 1).expand(x.size(0), -1)
		with torch.no_grad():
			y = self.encoder(y, src_key_padding_mask=hidden)
		return {"y": self.attention(y, y, y, key_padding_mask=hidden)[0], "last": last}


@pytest.mark.slow
@pytest.mark.parametrize("save", [scripted, traced])
def test_recurrent_and_fused_layers(save, exported):
	model = Sequences().eval()
	x = torch.rand(2, 5, 8)
	with torch.no_grad():
		module = exported(save(model, x), x, dynamic_axes={"x": {0: (1, 2, 3), 1: (2, 5, 9)}})
	assert_matches(module, model, torch.rand(3, 7, 8))


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_model_on_the_gpu(form, engine_path):
	model = Sized().eval().cuda()
	export = export_engine(FORMS[form](model, X.cuda()), X.cuda(), engine_path, dynamic_axes=SIDES, build=QUIET)
	assert export.status == "verified"
	assert_matches(load_engine(engine_path), model.eval(), torch.rand(3, 3, 25, 11).cuda(), tolerance=5e-3)
