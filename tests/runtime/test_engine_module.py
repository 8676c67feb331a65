"""`bind`, state and narrowed integers, on the stand-ins for TensorRT and CUDA."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import Pair, assert_matches
from torch import nn

from torch2trtkit import ExportError


class Accumulator(nn.Module):
	"""Keeps a sum of its own, and another in its second argument."""

	def __init__(self):
		super().__init__()
		self.register_buffer("total", torch.zeros(4))
		self.eval()

	def forward(self, x, other):
		self.total.add_(x)
		other.sub_(x)
		return self.total + 1


@pytest.fixture(scope="module")
def embedding(export_on_stand_in):
	model = Pair(lambda m, x, y: (m.embed(x) * (y.float() / 9)[:, None], x + 1), embed=nn.Embedding(9, 4))
	return model, export_on_stand_in(model, tokens(2), samples=[tokens(6)])


@pytest.fixture(scope="module")
def accumulator(export_on_stand_in):
	return export_on_stand_in(Accumulator(), (torch.randn(4), torch.randn(4)))


def tokens(count):
	return torch.randint(9, (count,)), torch.randint(99, (count,))


@pytest.mark.parametrize(
	("version", "failures", "event"),
	[("10", 0, "replay"), ("8", 0, "replay"), ("10", 1, "launch"), ("8", 1, "launch"), ("rtx", 0, "launch")],
)
def test_a_bound_call_reads_new_values_and_fills_the_same_outputs(
	version, failures, event, embedding, load_on_stand_in, gpu
):
	model, path = embedding
	engine, _ = load_on_stand_in(path, version)
	gpu.captures_to_fail = failures
	x, y = tokens(3)
	with torch.inference_mode():
		bound = engine.bind(x, y)
		first = bound()
	gpu.events.clear()
	for _ in range(3):
		expected = model(x.random_(9), y.random_(99))
		torch.testing.assert_close(result := bound(), expected)
		assert all(tensor is earlier for tensor, earlier in zip(result, first))
	assert gpu.events == [event] * 3


@pytest.mark.parametrize("version", ["8", "10", "rtx"])
def test_bindings_and_ordinary_calls_leave_each_other_alone(version, embedding, load_on_stand_in):
	model, path = embedding
	engine, _ = load_on_stand_in(path, version)
	given = [tokens(size) for size in (2, 5, 2)]
	calls = [engine.bind(*args) for args in given]
	for _ in range(3):
		results = [call() for call in calls]
		assert_matches(engine, model, *tokens(2))
		torch.testing.assert_close(results, [model(*args) for args in given])


def test_a_tensor_that_cannot_be_read_in_place_is_not_bound(embedding, load_on_stand_in):
	engine, _ = load_on_stand_in(embedding[1])
	x, y = tokens(6)
	for bad, fault in ((x[:3].to("meta"), "is on meta"), (x[::2], "is not contiguous"), (x[3:], "does not start at")):
		with pytest.raises(ExportError, match=f"x {fault}"):
			engine.bind(bad, y[:3])


def test_tensorrt_8_refuses_a_value_beyond_int32(embedding, load_on_stand_in):
	model, path = embedding
	engine, _ = load_on_stand_in(path, "8")
	x, y = tokens(2)
	bound = engine.bind(x, y)
	for _ in range(20):  # through a launch, a graph, and a graph that copies
		y[0] = 2**31 - 1
		assert_matches(engine, model, x, y)
		y[0] = 2**31
		for call in (bound, lambda: engine(x, y)):
			with pytest.raises(ExportError, match=f"y holds {2**31}"):
				call()


def test_tensorrt_10_takes_a_value_beyond_int32(embedding, load_on_stand_in):
	model, path = embedding
	x, y = tokens(2)
	assert_matches(load_on_stand_in(path)[0], model, x, y + 2**40)


@pytest.mark.parametrize(("version", "captures"), [("10", 3), ("rtx", 0)])
def test_state_advances_once_a_call_whatever_is_captured(version, captures, accumulator, load_on_stand_in, gpu):
	engine, _ = load_on_stand_in(accumulator, version)
	model = Accumulator()
	x = torch.randn(4)
	other = torch.randn(4)
	expected_other = other.clone()
	bound = engine.bind(x, other)
	for step in range(40):
		if step == 30:
			engine.reset_state()
			model = Accumulator()
		expected = model(x.normal_(), expected_other)
		result = bound() if step % 10 == 4 else engine(x, other)
		torch.testing.assert_close((result, other), (expected, expected_other))
	assert gpu.events.count("capture") == captures


def test_map_takes_the_state_no_further_than_its_results(accumulator, load_on_stand_in):
	engine, _ = load_on_stand_in(accumulator)
	args = (torch.ones(4), torch.zeros(4))
	results = engine.map([args] * 9)
	assert [int(next(results)[0]) for _ in range(3)] == [2, 3, 4]
	assert engine(*args)[0] == 5 and args[1][0] == -4


def test_a_reset_on_another_stream_waits_for_the_last_run(accumulator, load_on_stand_in, gpu):
	engine, _ = load_on_stand_in(accumulator)
	engine(torch.ones(4), torch.ones(4))
	with torch.cuda.stream(stream := torch.cuda.Stream()):
		engine.reset_state()
	assert stream.last_run == gpu.runs == 1


def test_a_failed_call_leaves_the_state_as_it_was(accumulator, load_on_stand_in):
	engine, trt = load_on_stand_in(accumulator)
	other = torch.zeros(4)
	trt.outcomes = [("an illegal instruction", True)]
	with pytest.raises(ExportError, match="illegal instruction"):
		engine(torch.ones(4), other)
	assert engine(torch.ones(4), other).tolist() == [2] * 4 and other.tolist() == [-1] * 4


def test_threads_lose_no_step_of_the_state(accumulator, load_on_stand_in):
	engine, _ = load_on_stand_in(accumulator)

	def work(number):
		args = (torch.ones(4), torch.zeros(4))
		call = engine.bind(*args) if number % 2 else lambda: engine(*args)
		return [int(call()[0]) for _ in range(25)]

	with ThreadPoolExecutor(4) as pool:
		seen = [total for totals in pool.map(work, range(4)) for total in totals]
	assert sorted(seen) == list(range(2, 102))
