"""`bind`, state, narrowed integers and empty tensors, on the stand-ins for TensorRT and CUDA."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from helpers import QUIET, Net, Pair, assert_matches, refused
from torch import nn
from torch.testing import assert_close

from torch2trtkit import ExportError, export_engine, load_engine
from torch2trtkit.artifact.manifest import find_export
from torch2trtkit.runtime.integers import narrowed_inputs, require_int32
from torch2trtkit.spec import targets

EMBEDDING = Pair(lambda m, x, y: (m.embed(x) * (y.float() / 9)[:, None], x + 1), embed=nn.Embedding(9, 4))
SUMS = Net(lambda m, x: (x * 2, x.sum(1) + 1))


def accumulator():
	"""Keeps a sum of its own, and another in its second argument."""
	return Pair(lambda m, x, y: (m.total.add_(x) + 1, y.sub_(x))[0], total=nn.Buffer(torch.zeros(4)))


@pytest.fixture(scope="module")
def embedding(export_on_stand_in):
	return export_on_stand_in(EMBEDDING, tokens(2), samples=[tokens(6)])


@pytest.fixture
def load_embedding(embedding, load_on_stand_in):
	return lambda version="10": load_on_stand_in(embedding, version)[0]


@pytest.fixture(scope="module")
def path(export_on_stand_in):
	return export_on_stand_in(accumulator(), (torch.randn(4), torch.randn(4)))


def tokens(count):
	return torch.randint(9, (count,)), torch.randint(99, (count,))


@pytest.mark.parametrize(
	("version", "failures", "event"),
	[("10", 0, "replay"), ("8", 0, "replay"), ("10", 1, "launch"), ("8", 1, "launch"), ("rtx", 0, "launch")],
)
def test_a_bound_call_reads_new_values_and_fills_the_same_outputs(version, failures, event, gpu, load_embedding):
	engine = load_embedding(version)
	gpu.captures_to_fail = failures
	x, y = tokens(3)
	with torch.inference_mode():
		bound = engine.bind(x, y)
		first = bound()
	gpu.events.clear()
	for _ in range(3):
		expected = EMBEDDING(x.random_(9), y.random_(99))
		assert_close(result := bound(), expected)
		assert all(tensor is earlier for tensor, earlier in zip(result, first))
	assert gpu.events == [event] * 3


def test_bindings_and_ordinary_calls_leave_each_other_alone(version, load_embedding):
	engine = load_embedding(version)
	given = [tokens(size) for size in (2, 5, 2)]
	calls = [engine.bind(*args) for args in given]
	for _ in range(3):
		results = [call() for call in calls]
		assert_matches(engine, EMBEDDING, *tokens(2))
		assert_close(results, [EMBEDDING(*args) for args in given])


def test_a_tensor_that_cannot_be_read_in_place_is_not_bound(load_embedding):
	engine = load_embedding()
	x, y = tokens(6)
	for bad, fault in ((x[:3].to("meta"), "is on meta"), (x[::2], "is not contiguous"), (x[3:], "does not start at")):
		with refused(f"x {fault}"):
			engine.bind(bad, y[:3])


def test_tensorrt_8_refuses_a_value_beyond_int32(load_embedding):
	engine = load_embedding("8")
	x, y = tokens(2)
	bound = engine.bind(x, y)
	for _ in range(20):  # through a launch, a graph, and a graph that copies
		y[0] = 2**31 - 1
		assert_matches(engine, EMBEDDING, x, y)
		y[0] = 2**31
		for call in (bound, lambda: engine(x, y)):
			with refused(f"y holds {2**31}"):
				call()


def test_tensorrt_10_takes_a_value_beyond_int32(load_embedding):
	x, y = tokens(2)
	assert_matches(load_embedding(), EMBEDDING, x, y + 2**40)


@pytest.mark.parametrize(("version", "captures"), [("10", 3), ("rtx", 0)])
def test_state_advances_once_a_call_whatever_is_captured(version, captures, load, gpu):
	engine, _ = load(version)
	model = accumulator()
	x = torch.randn(4)
	other = torch.randn(4)
	expected_other = other.clone()
	bound = engine.bind(x, other)
	for step in range(40):
		if step == 30:
			engine.reset_state()
			model = accumulator()
		expected = model(x.normal_(), expected_other)
		result = bound() if step % 10 == 4 else engine(x, other)
		assert_close((result, other), (expected, expected_other))
	assert gpu.events.count("capture") == captures


def test_map_takes_the_state_no_further_than_its_results(engine):
	args = (torch.ones(4), torch.zeros(4))
	results = engine.map([args] * 9)
	assert [int(next(results)[0]) for _ in range(3)] == [2, 3, 4]
	assert engine(*args)[0] == 5 and args[1][0] == -4


def test_a_reset_on_another_stream_waits_for_the_last_run(engine, gpu):
	engine(torch.ones(4), torch.ones(4))
	with torch.cuda.stream(stream := torch.cuda.Stream()):
		engine.reset_state()
	assert stream.last_run == gpu.runs == 1


def test_a_failed_call_leaves_the_state_as_it_was(load):
	engine, trt = load()
	other = torch.zeros(4)
	trt.outcomes = [("an illegal instruction", True)]
	with refused("illegal instruction"):
		engine(torch.ones(4), other)
	assert engine(torch.ones(4), other).tolist() == [2] * 4 and other.tolist() == [-1] * 4


def test_threads_lose_no_step_of_the_state(engine):

	def work(number):
		args = (torch.ones(4), torch.zeros(4))
		call = engine.bind(*args) if number % 2 else lambda: engine(*args)
		return [int(call()[0]) for _ in range(25)]

	with ThreadPoolExecutor(4) as pool:
		seen = [total for totals in pool.map(work, range(4)) for total in totals]
	assert sorted(seen) == list(range(2, 102))


@pytest.fixture(scope="module")
def engine_of_any_length(export_on_stand_in):
	return export_on_stand_in(SUMS, torch.rand(2, 0), dynamic_axes={"x": {1: (0, 2, 4)}})


def test_launches_graphs_and_bindings_take_empty_tensors(engine_of_any_length, load_on_stand_in, version):
	engine, _ = load_on_stand_in(engine_of_any_length, version)
	empty = torch.rand(2, 0)
	for x in [empty, torch.rand(2, 3), *[empty] * 20]:
		assert_matches(engine, SUMS, x)
	assert_matches(lambda x: engine.bind(x)(), SUMS, empty)


def timed_tokens():
	model = Pair(lambda m, x, y: m.embed(x) * (y.float() / 1e9)[:, None], embed=torch.nn.Embedding(9, 4))
	return model, (torch.tensor([1, 8]), torch.tensor([10**9, -(2**31)]))


def test_only_inputs_read_as_numbers_are_checked_and_only_on_tensorrt_8(stand_in, engine_path):
	export_engine(*timed_tokens(), engine_path, build=QUIET)
	manifest = find_export(engine_path)[1]
	assert narrowed_inputs(manifest) == []
	manifest = replace(manifest, built_with=replace(manifest.built_with, version="8.5.3.1"))
	assert narrowed_inputs(manifest) == ["y"]
	assert narrowed_inputs(replace(manifest, checked_integers=None)) == ["x", "y"]


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 2**40])
def test_the_first_value_beyond_int32_raises(value):
	require_int32({"t": torch.tensor([2**31 - 1, -(2**31)]), "none": torch.zeros(0).long()}, ["t", "none"])
	with refused(f"t holds {value}"):
		require_int32({"t": torch.tensor([0, value])}, ["t"])


@pytest.mark.gpu
def test_an_engine_is_right_or_raises(builder, engine_path):
	model, (x, y) = timed_tokens()
	export_engine(model, (x, y), engine_path, build=QUIET)
	engine = load_engine(engine_path)
	assert_matches(engine, model, x, y, tolerance=1e-3)
	x = x.cuda()
	y = y.cuda()
	bound = engine.bind(x, y)
	for _ in range(30):  # after which the call is repeated with no checks before the launch
		engine(x, y)
	y.add_(2**33)
	for call in (bound, lambda: engine(x, y)):
		if targets.find(builder.target).int64:
			torch.testing.assert_close(call(), model.cuda()(x, y))
		else:
			with pytest.raises(ExportError, match="y holds"):
				call()
