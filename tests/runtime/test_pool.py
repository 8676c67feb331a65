"""Calls from several threads, and calls like an earlier one, on the stand-ins for TensorRT and CUDA."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from helpers import Pair, assert_matches, refused

from torch2trtkit.runtime import engine as engine_module

MODEL = Pair(lambda m, x, y: x - 2 * y)


@pytest.fixture(scope="module")
def path(export_on_stand_in):
	return export_on_stand_in(MODEL, pair(1), samples=[pair(6)])


@pytest.fixture
def threads(gpu):
	"""Four functions, each of which checks one call on a thread of its own, on its own stream or the default one."""

	def check(engine, stream):
		with torch.cuda.stream(stream):
			assert_matches(engine, MODEL, *pair())

	def caller(thread, own):
		return lambda engine, shared=False: thread.submit(check, engine, gpu.streams[0] if shared else own).result()

	with ExitStack() as stack:
		yield [caller(stack.enter_context(ThreadPoolExecutor(1)), torch.cuda.Stream()) for _ in range(4)]


def pair(rows=2):
	return torch.randn(rows, 2), torch.randn(rows, 2)


@pytest.mark.parametrize(("busy", "most_contexts", "size"), [(False, None, 1), (True, None, 3), (True, 2, 2)])
def test_the_pool_grows_only_while_all_are_busy(busy, most_contexts, size, load, threads):
	engine, trt = load(max_graphs=0, max_concurrency=3)
	trt.most_contexts = most_contexts
	for call in threads * 2:
		call(engine)
		if not busy:
			torch.cuda.synchronize()
	assert trt.contexts == size


def test_tensorrt_8s_launchers_share_the_budget_for_copies(path, load, threads, gpu, monkeypatch):
	monkeypatch.setattr(engine_module, "_COPY_BUDGET", 2 * path.stat().st_size)
	engine, trt = load("8")
	for call in threads * 3:
		call(engine)
	assert (len(engine._pool._members), len(gpu.graphs), trt.engines) == (3, 2, 5)


def test_threads_on_one_stream_put_no_wait_into_it_until_one_is_left(engine, threads, gpu):
	threads[0](engine, shared=True)
	for call in [threads[1], threads[0]] * 3:
		call(engine, shared=True)
		assert gpu.streams[0].last_run == 1 and gpu.finished == gpu.runs
	for _ in range(20):
		threads[0](engine, shared=True)
	assert gpu.streams[0].last_run == gpu.runs > gpu.finished


def test_a_repeated_call_skips_no_check(load, gpu):
	engine, _ = load(max_graphs=1)
	x, y = pair()
	for _ in range(20):
		engine(x, y), engine(x=x, y=y)
	with mock.patch.object(engine, "_inputs", side_effect=AssertionError):
		assert_matches(engine, MODEL, x.normal_(), y)
		assert_matches(engine, MODEL, x=x.normal_(), y=y)
	for args, kwargs in (((x.T, y), {}), ((x[:1], y[:1]), {}), ((), {"y": x, "x": y})):
		assert_matches(engine, MODEL, *args, **kwargs)
	for args in ((x.view(torch.int32), y), (x.view(4), y), (x, y, y), (x,)):
		with refused():
			engine(*args)
	with torch.cuda.stream(stream := torch.cuda.Stream()):
		assert_matches(engine, MODEL, x, y)
	assert stream.last_run == gpu.runs
	for args in [pair(3)] * 150 + [(x, y)]:  # another shape takes over the context
		assert_matches(engine, MODEL, *args)


def test_a_bound_below_one_is_refused(load):
	with refused("`max_concurrency` is 0"):
		load(max_concurrency=0)
