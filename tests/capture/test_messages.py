"""A refusal names the line, the cause and whose fault it is, and the model exports once its remedy is followed."""

import math

import numpy as np
import pytest
import torch
from helpers import Net, line_of, refused
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.modules import Upsample, register_replacement

# The refused code, a part of the cause, a part of the remedy, and the code that follows the remedy.
CASES = [
	("x / 2 if x.max() > 1 else x", "to branch", "torch.where", "torch.where(x.max() > 1, x / 2, x)"),
	("x * len(x[x > 0])\n\ty = y if y.max() > 1 else x", "to branch", "where", "torch.where(x.max() > 1, x * 2, x)"),
	(
		"x\n\twhile y.max() > 1: y = y / 2",
		"loops",
		"fixed number",
		"x\n\tfor _ in range(3): y = y.where(y.max() <= 1, y / 2)",
	),
	("torch.stack([r * 2 for r in x[x[:, 0] > 0]])", "whose number", "at once", "x[x[:, 0] > 0] * 2"),
	("x[x > 0].sum() if x[x > 0].numel() else x.sum()", "how many", "mask", "torch.where(x > 0, x, 0).sum()"),
	("[x, -x][x[0, :2].argmax()]", "a list", "torch.stack", "torch.stack([x, -x])[x[0, :2].argmax()[None]][0]"),
	("x * math.exp(x.max())", "Python function", "torch's own", "x * x.max().exp()"),
	("torch.tensor(np.tanh(x.numpy()))", "NumPy", "torch's own", "x.tanh()"),
	(
		"x + 1; f'{x.sum():.1f}'",
		"as text",
		"is_exporting",
		"x + 1\n\tif not torch.compiler.is_exporting(): f'{x.sum():.1f}'",
	),
	("torch.fft.fft(x).sin().real", "on complex", ".imag", "(z := torch.fft.fft(x)).real.sin() * z.imag.cosh()"),
	("(x[0] > 0).nonzero().squeeze()", "one rank", "squeeze(1)", "(x[0] > 0).nonzero().squeeze(1)"),
	("torch.dropout(x, 0.5, True)", "random", "self.training", "torch.dropout(x, 0.5, m.training)"),
	("torch.fft.fft(x)", "complex64", "view_as_real", "torch.view_as_real(torch.fft.fft(x))"),
	("x * {0: 2, 1: 3}[x[0, :2].argmax().item()]", "key", "index", "x * torch.tensor([2, 3])[x[:1, :2].argmax(1)]"),
]
OF_SIZES = [
	("x * math.log2(x.shape[0])", "plain number", "torch's", "x * torch.full((), x.shape[0]).log2()"),
	("sum(row for row in x)", "loops over", "at once", "x.sum(0)"),
	("x.split(2)[0]", "pieces", "Slice", "x[:2]"),
	("x.view(16)", "certain size", "x.shape", "x.view(x.shape[0] * 4)"),
]


@pytest.mark.parametrize(("code", "cause", "remedy", "mended"), CASES + OF_SIZES)
def test_a_remedy_works(code, cause, remedy, mended, onnx_path):
	axes = {"x": {0: (2, 4, 64)}} if code in (case[0] for case in OF_SIZES) else None

	def export(line, name):
		(file := onnx_path.with_name(name)).write_text(text := f"def forward(m, x):\n\ty = {line}\n\treturn y\n")
		exec(compile(text, file, "exec"), names := {"math": math, "np": np, "torch": torch})
		export_onnx(Net(names["forward"]), torch.randn(4, 4), onnx_path, dynamic_axes=axes)

	with refused() as caught:
		export(code, "net.py")
	error = caught.value
	assert error.line.startswith(f"net.py:{len(code.splitlines()) + 1} in forward")
	assert cause in error.cause and remedy in error.remedy
	assert not any(word in str(error) for word in ("aten.", "Fake", "Sym", "Error"))
	export(mended, "mended.py")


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
