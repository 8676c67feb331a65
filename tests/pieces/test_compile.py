"""torch.compile gives PyTorch's results, with the pieces that convert on ONNX Runtime or on an engine."""

import copy
import logging

import patterns
import pytest
import torch
from helpers import QUIET, Net, Pair, assert_matches, line_of, mlp, refused
from obstacles import Obstructed
from torch import nn
from torch.testing import assert_close

from torch2trtkit import Metric
from torch2trtkit.pieces.exporter import Exporter
from torch2trtkit.pieces.piece import MOST_BUILDS

X = torch.linspace(-1, 1, 12).view(2, 6)


@pytest.fixture(autouse=True)
def runs(monkeypatch):
	"""The number of calls that each exported piece has taken."""
	counts = []
	load = Exporter.load

	def counting(*args):
		loaded = load(*args)
		place = len(counts)
		counts.append(0)
		loaded.register_forward_hook(lambda *_: counts.__setitem__(place, counts[place] + 1))
		return loaded

	monkeypatch.setattr(Exporter, "load", counting)
	torch.compiler.reset()
	with torch.no_grad():
		yield counts


def said(caplog):
	return [record.getMessage() for record in caplog.records if record.name == "torch2trtkit"]


def compiled(model, dynamic=None, **options):
	return torch.compile(model, backend="torch2trtkit", dynamic=dynamic, options={"build": QUIET, **options})


def linear(function, kind=Net, **parts):
	return kind(function, a=nn.Linear(6, 6), b=nn.Linear(6, 6), **parts)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_three_obstacles_between_two_stacks(runs, device):
	model = Obstructed().eval().to(device)
	fast = compiled(model)
	for batch in (1, 2, 5, 9):
		x = torch.randn(batch, 3, 8, 8, device=device) * 4
		assert_matches(fast, model, x, tolerance=1e-4 if device == "cpu" else 5e-3)
	assert len(runs) == 4 and (device == "cuda" or runs == [1, 1, 3, 3])


def test_a_graph_is_split_at_a_line_that_is_named(runs, caplog):
	def forward(m, x):
		y = m.a(x).relu_()
		u, s, _ = torch.linalg.svd(y, full_matrices=False)
		return m.b(y) + s[0] + u.abs().sum()

	model = linear(forward)
	assert_matches(compiled(model), model, X)
	assert runs == [1, 1]
	(message,) = said(caplog)
	assert line_of(forward, "svd").removesuffix(" in") in message and "svd has no ONNX form" in message


@pytest.mark.parametrize("name", ["data_dependent_if", "item_as_size", "packed_lstm", "repeat_interleave_durations"])
def test_the_patterns_that_an_export_may_refuse(name):
	model, *examples = getattr(patterns, f"case_{name}")()
	fast = compiled(model.eval())
	for args in examples:
		assert_matches(fast, model, *args)
		assert_matches(fast, model, *(-10 * x if x.is_floating_point() else x for x in args))


def test_a_custom_operator_runs_once_a_call(runs, caplog):
	calls = []

	@torch.library.custom_op("pieces::counted", mutates_args=())
	def counted(x: torch.Tensor) -> torch.Tensor:
		calls.append(1)
		return x * 2

	counted.register_fake(torch.empty_like)
	model = linear(lambda m, x: m.b(counted(m.a(x))))
	assert_matches(compiled(model), model, X)
	assert runs == [1, 1] and len(calls) == 2 and "custom operator" in caplog.text


def test_random_numbers_are_pytorchs(runs):
	model = linear(lambda m, x: m.b(m.drop(m.a(x)) + torch.rand_like(x)), drop=nn.Dropout()).train()
	results = []
	for run in (compiled(model), model):
		torch.manual_seed(0)
		results.append([run(X), run(X)])
	assert_close(*results)
	assert runs == [2, 2]


def test_writes_to_arguments_and_buffers(runs):
	def forward(m, x, y):
		x[0] = m.norm(m.a(x))[1]
		m.total += x.sum(0)
		return m.b(y) + m.total

	model = linear(forward, Pair, norm=nn.BatchNorm1d(6), total=nn.Buffer(torch.zeros(6))).train()
	other = copy.deepcopy(model)
	fast = compiled(model)
	for step in range(MOST_BUILDS + 2):
		ours, theirs = (X.sin() + step for _ in range(2))
		assert_close(fast(ours, ours[:]), other(theirs, theirs[:]), rtol=1e-3, atol=1e-3)
		assert_close((ours, model.state_dict()), (theirs, other.state_dict()), rtol=1e-3, atol=1e-3)
	assert sum(runs) == 2 * (MOST_BUILDS + 2)


def test_results_share_memory_and_are_laid_out_as_in_pytorch(runs):
	def forward(m, x):
		y = m.a(x)
		return y, y[0], x.T, y.add_(1), y.T * 2

	model = linear(forward)
	ours, theirs = (run(X.clone()) for run in (compiled(model), model))
	for results in (ours, theirs):
		results[1].zero_()
	assert_close(ours, theirs, check_stride=True)
	assert ours[0] is ours[3] and runs == [1]


def test_a_write_to_what_is_a_copy_only_in_this_layout(runs):
	def forward(m, x):
		y = x * 2
		return m.a(y.contiguous().add_(1)) + y

	model = linear(forward)
	assert_matches(compiled(model), model, X.T.contiguous().T)
	assert runs == [1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_noticed(runs, caplog, mode):
	with mode():
		model = mlp()
		fast = compiled(model)
		first = {name: value.clone() for name, value in model.state_dict().items()}
		changes = [
			lambda: None,
			lambda: model.load_state_dict(mlp().state_dict()),
			lambda: model.load_state_dict(first),
			lambda: model.a.weight.data.neg_(),
			lambda: setattr(model.b.bias, "data", torch.ones(3)),
			lambda: model.b.weight.mul_(2),
		]
		for change in changes:
			change()
			assert_matches(fast, model, X)
	assert runs == [2, 1, 1, 1] and "weights keep changing" in caplog.text


def test_two_models_of_one_class_keep_their_own_weights(runs):
	models = {model: compiled(model) for model in (mlp(), mlp())}
	for model, fast in [*models.items()] * 2:
		assert_matches(fast, model, X)
	assert runs == [2, 2]


def test_sizes_beyond_a_profile_build_again_up_to_a_bound(runs, caplog):
	model = linear(lambda m, x: m.a(x).view(x.shape[0], 2, 3) * x.shape[0])
	fast = compiled(model, dynamic=True)
	for batch in (2, 16, 17, 68, 69, 277, 1109, 3):
		assert_matches(fast, model, torch.randn(batch, 6) / batch)
	assert runs == [3, 2, 1, 1] and f"its {MOST_BUILDS} builds" in caplog.text


def test_gradients_and_autocast_run_in_pytorch(runs, caplog):
	model = mlp()
	with torch.enable_grad():
		compiled(model)(X).sum().backward()
	with torch.autocast("cpu"):
		assert compiled(model)(X).dtype == torch.bfloat16
	assert model.b.bias.grad.tolist() == [2, 2, 2] and not runs
	assert "needs gradients" in caplog.text and "autocast" in caplog.text


def test_a_piece_that_is_small_slow_inexact_or_broken_stays(caplog, monkeypatch):
	def reason(model, **options):
		torch.compiler.reset()
		caplog.clear()
		fast = compiled(model, **options)
		assert all(fast(X).equal(model(X)) for _ in range(2))
		(message,) = said(caplog)
		return message

	caplog.set_level(logging.INFO, "torch2trtkit")
	assert "too small" in reason(Net(lambda m, x: x + 1))
	assert "differ" in reason(linear(lambda m, x: m.a(x).tanh().exp().erf().softmax(0)), tolerance=0)
	monkeypatch.setattr(Exporter, "seconds", lambda *_, times=[1e-3, 2e-3]: times.pop())
	assert "takes 2.000 ms, and PyTorch 1.000" in reason(mlp())
	monkeypatch.setattr(Exporter, "load", lambda *_: 1 / 0)
	assert "ZeroDivisionError" in reason(mlp())


@pytest.mark.parametrize("options", [{"fp16": True}, {"precision": "int8"}, {"tolerance": Metric(max, at_most=1)}])
def test_options_that_cannot_work_are_refused(options):
	with refused(r"takes only precision|a piece lacks"):
		Exporter.read(options)
