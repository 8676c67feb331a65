"""Models that write into their arguments, or carry tensors from one call to the next."""

import copy
import dataclasses
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import BATCH, QUIET, Net, Pair, assert_matches, line_of, mlp, refused
from stand_in import StandIn
from torch import nn
from torch.testing import assert_close

from torch2trtkit import VerificationError, export_engine, export_onnx, load_engine, load_onnx, verify_engine
from torch2trtkit.capture import attributes
from torch2trtkit.capture.model import eval_mode
from torch2trtkit.capture.state.find_state import find_state
from torch2trtkit.inputs.examples import read_examples


@pytest.fixture(autouse=True)
def no_gradients():
	with torch.no_grad():
		yield


@pytest.fixture
def exported(exported):
	return partial(exported, target="10")


def streaming():
	def forward(m, x):
		x = torch.cat([m.past, x], 2)
		m.past = x[..., -2:]
		y = m.conv(x)
		m.mean.mul_(0.9).add_(y.mean(2, keepdim=True), alpha=0.1)
		return y - m.mean

	conv = nn.Conv1d(4, 8, 3)
	return Net(forward, conv=conv, past=nn.Buffer(torch.zeros(1, 4, 2)), mean=nn.Buffer(torch.rand(1, 8, 1)))


def recurrent():
	def forward(m, x):
		y, m.hidden = m.lstm(x.permute(2, 0, 1), m.hidden)
		return y

	return Net(forward, lstm=nn.LSTM(4, 6), hidden=(torch.zeros(1, 1, 6), torch.zeros(1, 1, 6)))


def ring():
	def forward(m, x):
		m.cache.slots.index_copy_(0, m.cache.position % 3, x.mean(2))
		m.cache.position += 1
		return m.cache.slots.sum(0)

	return Net(forward, cache=SimpleNamespace(slots=torch.zeros(3, 4), position=torch.zeros(1, dtype=torch.long)))


def delay():
	def forward(m, x):
		m.line.append(x.amax(2))
		return m.line.popleft() * 2

	return Net(forward, line=deque([torch.zeros(1, 4)] * 3))


def first_call_flag():
	def forward(m, x):
		y = torch.where(m.started, x, -x)
		m.started.fill_(True)
		return y

	return Net(forward, started=nn.Buffer(torch.tensor(False)))


def parameter():
	def forward(m, x):
		m.level.data.lerp_(x.mean(), 0.25)
		return x - m.level

	return Net(forward, level=nn.Parameter(torch.tensor(1.0)))


def shared():
	child = Net(lambda m, x: x + m.total, total=nn.Buffer(torch.zeros(1)))
	return Net(lambda m, x: (m.total.add_(x.sum()), m.child(x))[1], child=child, total=child.total)


MODELS = [streaming, recurrent, ring, delay, first_call_flag, parameter, shared]
LENGTH = {"x": {2: (2, 5, 9)}}


@pytest.mark.parametrize("make", MODELS)
def test_state_follows_the_model_and_can_be_reset(make, exported):
	model = make()
	chunks = [torch.randn(1, 4, length) for length in (5, 2, 9, 3, 5, 5)]
	untouched = copy.deepcopy(model)
	loaded = exported(model, torch.randn(1, 4, 5), dynamic_axes=LENGTH)
	expected = [untouched(chunk).clone() for chunk in chunks]
	assert_close([model(chunk).clone() for chunk in chunks], expected, rtol=0, atol=0)
	for _ in range(2):
		assert_close([loaded(chunk) for chunk in chunks], expected, rtol=1e-4, atol=1e-5)
		loaded.reset_state()


def test_a_binding_and_ordinary_calls_share_the_state(exported):
	model = streaming()
	x = torch.randn(1, 4, 5)
	loaded = exported(model, x)
	bound = loaded.bind(x)
	for call in [bound, lambda: loaded(x)] * 3:
		x.normal_()
		assert_close(call(), model(x))


@dataclasses.dataclass
class Cache:
	layers: list
	length: torch.Tensor


def test_tensors_in_an_argument_are_written_and_replaced(exported):
	def forward(m, x, y):
		y["kept"].layers[0][:, 1:].add_(x)
		y["kept"].length = y["kept"].length + 1
		y["pair"] = (y["pair"][0], torch.cat([y["pair"][1], x]))
		return y["pair"][1].sum(0)

	def cache(rows):
		kept = Cache([torch.zeros(1, 4)], torch.zeros(1, dtype=torch.int32))
		return {"kept": kept, "pair": (torch.ones(1), torch.ones(rows, 3))}

	model = Pair(forward)
	ours = cache(1)
	theirs = cache(1)
	loaded = exported(model, (torch.rand(1, 3), cache(2)), dynamic_axes={"y.pair.1": {0: (1, 2, 8)}})
	for x in torch.rand(4, 1, 3):
		assert_close(loaded(x, ours), model(x, theirs))
	assert_close((vars(ours["kept"]), ours["pair"]), (vars(theirs["kept"]), theirs["pair"]))
	with refused(r"new tensor in the place of y\.kept\.length"):
		loaded.bind(x, ours)


def test_written_arguments_may_interleave_but_not_overlap(exported):
	model = Pair(lambda m, x, y: x.add_(1) * y)
	loaded = exported(model, (torch.rand(3), torch.rand(3)))
	both = torch.ones(3, 2)
	assert loaded(both[:, 0], both[:, 1]).tolist() == [2, 2, 2] and both.tolist() == [[2, 1]] * 3
	with refused("x and y share memory"):
		loaded(both[:, 0], both.flatten()[2:5])


def counter(m, x):
	m.memory += 1
	return x * 2 if m.memory > 1000 else x


def window(m, x):
	m.memory.append(x)
	return torch.stack(m.memory[-9:]).mean(0) if len(m.memory) > 50 else x * 1


def lazy(m, x):
	m.memory = x if m.memory is None else m.memory + x
	return m.memory * 2


def growing(m, x):
	m.memory = torch.cat([m.memory, x])
	return m.memory.sum(0)


def flag(m, x):
	x = x.clamp(max=100) if m.memory else x
	m.memory = False
	return x * 2


def peak(m, x):
	m.memory = max(m.memory, x.max().item())
	return x / m.memory


def array(m, x):
	m.memory[0] += 1
	return x * (1 + int(m.memory[0]) // 1000)


def longest(m, x):
	m.memory = max(m.memory, x.shape[0])
	return x / m.memory


@pytest.mark.parametrize(
	("forward", "memory"),
	[
		(counter, 0),
		(window, []),
		(lazy, None),
		(growing, torch.zeros(0, 3)),
		(flag, True),
		(peak, 0.5),
		(array, np.zeros(1)),
		(longest, 1),
	],
	ids=lambda value: getattr(value, "__name__", ""),
)
def test_other_state_is_refused_by_name(forward, memory, exported):
	model = Net(lambda m, x: m.part(x), part=Net(forward, memory=copy.deepcopy(memory)))
	with refused(r"(?s)part\.memory.*test_state\.py:") as error:
		exported(model, torch.randn(2, 3), dynamic_axes=BATCH)
	assert not isinstance(error.value, VerificationError) and repr(model.part.memory) == repr(memory)


def test_state_outside_the_model_is_refused(exported):
	seen = {"x": torch.zeros(3)}
	calls = 0

	def remembering(m, x):
		y = x + seen["x"]
		seen["x"] = x
		return y

	def counting(m, x):
		nonlocal calls
		calls += 1
		return x * 2 if calls > 1000 else x

	with refused(f"(?s)state outside it.*{line_of(remembering, 'y = x +')}"):
		exported(Net(remembering), torch.rand(3))
	with refused("changes calls in one call"):
		exported(Net(counting), torch.rand(3))


@pytest.mark.parametrize(
	("change", "name"),
	[
		(lambda x, y: y["list"].append(x), "y.list"),
		(lambda x, y: y.update(step=y["step"] + 1), "y.step"),
		(lambda x, y: x.add_(y.setdefault("first", x.clone())), "y.first"),
	],
)
def test_other_changes_of_an_argument_are_refused_by_name(change, name, exported):
	model = Pair(lambda m, x, y: (change(x, y), x * 2)[1])
	with refused(name):
		exported(model, (torch.rand(3), {"list": [], "step": 0}))


def test_views_of_written_memory_are_refused(exported):
	whole = torch.zeros(2, 3)
	model = Net(lambda m, x: (m.whole.add_(x), m.row * 2)[1], whole=whole, row=whole[0])
	with refused("whole, which shares memory with row"):
		exported(model, torch.rand(3))


def test_caches_logs_and_scratch_are_not_state(exported):
	def forward(m, x):
		if m.grid is None or m.grid.shape[0] != x.shape[0]:
			m.grid = torch.arange(x.shape[0])[:, None].type_as(x)
		m.log.append("called")
		m.last = x
		m.features["last"] = m.linear(x)
		m.calls.add_(1)
		m.scratch.copy_(x[0])
		m.linear.weight.data.clamp_(-0.1, 0.1)
		return m.features["last"] + m.grid + m.scratch

	model = Net(forward, grid=None, log=[], features={}, linear=nn.Linear(3, 3))
	model.linear.weight.clamp_(-0.1, 0.1)
	model.calls = nn.Buffer(torch.zeros(()))
	model.scratch = nn.Buffer(torch.zeros(3))
	loaded = exported(model, torch.rand(2, 3), dynamic_axes=BATCH)
	assert (model.grid, model.log, model.features, model.calls) == (None, [], {}, 0) and "state" not in repr(loaded)
	assert not hasattr(model, "last")
	assert_matches(loaded, model, torch.rand(5, 3))


def test_a_write_on_one_side_of_a_branch_on_a_size(exported):
	def forward(m, x):
		if x.shape[0] == 7:
			m.total.add_(x.sum(0))
		return x + m.total

	model = Net(forward, total=nn.Buffer(torch.zeros(3)))
	loaded = exported(model, torch.rand(2, 3), dynamic_axes=BATCH)
	for rows in (2, 7, 7, 3):
		assert_matches(loaded, model, torch.rand(rows, 3))


def test_an_embedding_with_a_largest_norm_keeps_its_weights(exported):
	model = Net(lambda m, x: F.embedding(x, m.table, max_norm=0.5), table=nn.Parameter(torch.randn(9, 4)))
	table = model.table.clone()
	loaded = exported(model, torch.tensor([1, 5]))
	assert torch.equal(model.table, table) and "state" not in repr(loaded)
	assert_matches(loaded, model, torch.tensor([0, 8]))


def test_a_slow_average_does_not_stall_in_fp16(onnx_path, fp16):
	def forward(m, x):
		m.mean += 1e-4 * (m.linear(x) - m.mean)
		return m.mean * 1

	model = Net(forward, linear=nn.Linear(8, 8), mean=nn.Buffer(torch.ones(1, 8)))
	x = torch.randn(1, 8)
	export = fp16(model, x)
	assert export.report.layers == {"fp16": 1} and "state that later calls build on" in export.report.kept_fp32[0]
	loaded = load_onnx(onnx_path)
	assert_close([loaded(x) for _ in range(500)][-1], [model(x) for _ in range(500)][-1], rtol=0, atol=2e-4)


def test_int8_is_calibrated_on_the_state_that_the_samples_leave(onnx_path):
	def forward(m, x):
		y = m.linear(m.last)
		m.last = x * 3
		return y

	model = Net(forward, linear=nn.Linear(16, 16), last=torch.zeros(4, 16))
	samples = list(torch.randn(40, 4, 16))
	export = export_onnx(model, samples[0], onnx_path, target="10", precision="int8", samples=samples, tolerance=0.1)
	assert export.report.layers == {"int8": 1}
	loaded = load_onnx(onnx_path)
	for x in samples[:3]:
		assert_matches(loaded, model, x, tolerance=0.15)


def test_an_error_that_adds_up_over_the_steps_is_caught(monkeypatch, engine_path):
	model = Net(lambda m, x: m.total.add_(x.abs()) * 1, total=torch.ones(32))
	StandIn(monkeypatch, fault=lambda graph: 2e-3)
	with pytest.raises(VerificationError, match="step 16 of a sequence") as error:
		export_engine(model, torch.randn(32), engine_path, build=QUIET)
	assert all(check.case.startswith("step 16") for check in error.value.report.failures)


@pytest.mark.parametrize("fits", [True, False], ids=["as it is", "rewritten"])
def test_state_survives_a_build_from_the_onnx_file(fits, stand_in, monkeypatch, onnx_path, engine_path, build_file):
	model = streaming()
	x = torch.randn(1, 4, 5)
	export_onnx(model, x, onnx_path, target="10.3")
	monkeypatch.setattr("torch2trtkit.pipeline.prepare_file.fits", lambda *_: fits)
	build_file(onnx_path, precision="fp16")
	assert any(check.case.startswith("step 16") for check in verify_engine(engine_path).report.checks)
	loaded = load_onnx(engine_path)
	for _ in range(3):
		assert_matches(loaded, model, x, tolerance=1e-2)


def test_an_engine_with_state_builds(built):
	built(streaming(), torch.randn(1, 4, 5), dynamic_axes=LENGTH)


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "precision"), [(streaming, "fp32"), (streaming, "fp16"), (ring, "fp32")])
def test_an_engine_follows_the_model_over_100_steps(make, precision, engine_path):
	model = make()
	x = torch.randn(1, 4, 5, device="cuda")
	export = export_engine(model, x, engine_path, dynamic_axes=LENGTH, precision=precision, build=QUIET)
	engine = load_engine(engine_path)
	untouched = copy.deepcopy(model)
	assert export.status == "verified" and all(tensor.is_cuda for tensor in engine._state.tensors.values())
	bound = engine.bind(x)
	streams = [torch.cuda.default_stream(), torch.cuda.Stream()]
	for step in range(100):
		chunk = torch.randn(1, 4, 3, device="cuda") if step % 10 == 9 else x.normal_()
		torch.cuda.synchronize()
		with torch.cuda.stream(streams[step // 20 % 2]):
			result = bound() if step % 10 == 4 else engine(chunk)
			assert_close(result.cpu(), model(chunk.cpu()), rtol=0, atol=export.report.tolerance)
	assert [len(replay.by_place.entries) for replay in engine._launcher.cache.entries.values()] == [1, 0]
	engine.reset_state()
	assert_matches(engine, untouched, x.cpu(), tolerance=export.report.tolerance)


@pytest.mark.gpu
def test_an_engine_writes_into_its_argument(engine_path):
	model = Pair(lambda m, x, y: y.add_(x).sum(0))
	export_engine(model, (torch.rand(4), torch.zeros(2, 4)), engine_path, build=QUIET)
	engine = load_engine(engine_path)
	x = torch.ones(4, device="cuda")
	total = torch.zeros(2, 4, device="cuda")
	for call in [lambda: engine(x, total)] * 30 + [engine.bind(x, total)] * 10:
		result = call()
	assert total.unique().tolist() == [40] and result.tolist() == [80] * 4


HISTORY = []
COUNTS = {"calls": 0}
LOG = []


def _smoothed(m, x):
	HISTORY.append(x)
	return torch.stack(HISTORY[-80:]).mean(0) if len(HISTORY) >= 80 else x * 1


def _warmed_up(x):
	COUNTS["calls"] += 1
	return x * (2 if COUNTS["calls"] > 500 else 1)


@pytest.mark.parametrize(("step", "name"), [(_smoothed, "HISTORY"), (lambda m, x: _warmed_up(x), "COUNTS.calls")])
def test_a_global_container_that_calls_change_and_read_is_refused(step, name, refusal):
	refusal(Net(step), torch.rand(3), match=f"changes {name} in one call")


def test_a_global_log_is_no_state(assert_converts):
	assert_converts(Net(lambda m, x: LOG.append(1) or x * 2), torch.rand(3), [3])


def test_the_search_for_state_copies_each_parameter_once(monkeypatch):
	copied = []
	duplicate = attributes.duplicate
	monkeypatch.setattr(attributes, "duplicate", lambda *given: copied.append(given[0]) or duplicate(*given))
	model = mlp()
	with eval_mode(model):
		state = find_state(model, read_examples(model, torch.rand(2, 6), None, ()), [{"x": torch.rand(5, 6)}])
	assert state.on_cpu and not state and len(copied) == 4
