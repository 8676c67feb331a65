"""Which calls capture and replay CUDA graphs, and what happens at a failure, on the stand-ins for TensorRT and CUDA."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from helpers import BATCH, Net, assert_matches, mlp

from torch2trtkit import ExportError
from torch2trtkit.runtime import engine as engine_module

PROFILES = [{"x": {0: (1, 2, 4)}}, {"x": {0: (5, 8, 12)}}]
LAUNCH = ["launch"]
REPLAY = ["replay"]
CAPTURE = ["launch", "capture", "replay"]
CAPTURE_BESIDE_THE_RUN = ["replay", "capture"]
FAILED_CAPTURE = ["launch", "capture", "launch"]
EVERY_VERSION = pytest.mark.parametrize("version", ["8", "10", "rtx"])


@pytest.fixture(scope="module")
def exported(export_on_stand_in):
	model = mlp()
	return model, export_on_stand_in(model, rows(), dynamic_axes=PROFILES)


@pytest.fixture(scope="module")
def selection(export_on_stand_in):
	model = Net(lambda m, x: x[x[:, 0] > 0] * 2)
	return model, export_on_stand_in(model, torch.randn(8, 3), dynamic_axes=BATCH)


@pytest.fixture
def load(exported, load_on_stand_in):
	return lambda *args, **options: load_on_stand_in(exported[1], *args, **options)


@pytest.fixture
def call(exported, gpu):
	"""A function that checks the result of one call, and returns what the GPU was asked to do for it."""
	inputs = []  # kept, so that no two lie in one place by chance

	def checked(engine, x=2):
		inputs.append(rows(x) if isinstance(x, int) else x)
		start = len(gpu.events)
		assert_matches(engine, exported[0], inputs[-1])
		return gpu.events[start:]

	return checked


def rows(count=2):
	return torch.randn(count, 6)


@pytest.mark.parametrize("version", ["8", "10"])
def test_the_second_call_of_a_shape_captures_and_later_ones_replay(version, load, call):
	engine, _ = load(version)
	calls = [call(engine, size) for size in (2, 3, 2, 2, 9, 3, 2, 9, 3, 9)]
	assert calls == [LAUNCH, LAUNCH, CAPTURE, REPLAY, LAUNCH, CAPTURE, REPLAY, CAPTURE, REPLAY, REPLAY]


def test_rtx_is_left_to_replay_graphs_of_its_own(load, call):
	engine, trt = load("rtx")
	x = rows()
	calls = [(call(engine, x.normal_()), trt.last_context.replays_itself) for _ in range(20)]
	assert calls == [(LAUNCH, False)] + [(LAUNCH, True)] * 19


def test_without_graphs_every_call_is_a_launch_in_its_profile(load, call):
	engine, trt = load(max_graphs=0)
	for size in (2, 2, 2, 12, 5, 4, 4, 1):
		assert call(engine, size) == LAUNCH
		assert trt.last_context.active_optimization_profile == (size > 4)
	assert trt.contexts == 1


@pytest.mark.parametrize("version", ["8", "10"])
def test_a_frequent_shape_takes_the_context_of_the_least_used(version, load, call, gpu):
	engine, trt = load(version, max_graphs=2)
	for size in (1, 1, 2, 2, 2):
		call(engine, size)
	assert [call(engine, 9) for _ in range(14)] == [LAUNCH] * 12 + [CAPTURE, REPLAY]
	assert [call(engine, size) for size in (1, 2)] == [LAUNCH, REPLAY]
	assert trt.contexts == 3 and len(gpu.graphs) == 2


@pytest.mark.parametrize(("version", "engines", "graphs"), [("8", 3, 2), ("10", 1, 4)])
def test_tensorrt_8_needs_a_copy_of_the_engine_for_each_graph(
	version, engines, graphs, exported, load, call, gpu, monkeypatch
):
	monkeypatch.setattr(engine_module, "_COPY_BUDGET", 2 * exported[1].stat().st_size)
	engine, trt = load(version)
	for size in (1, 2, 3, 4) * 2:
		call(engine, size)
	assert (trt.engines, len(gpu.graphs)) == (engines, graphs)


@EVERY_VERSION
def test_outputs_are_the_callers_own(version, exported, load):
	engine, _ = load(version)
	inputs = [rows() for _ in range(5)]
	torch.testing.assert_close([engine(x) for x in inputs], [exported[0](x) for x in inputs])


@pytest.mark.parametrize("max_graphs", [0, 8])
def test_inputs_of_any_layout_and_mode(max_graphs, load, call):
	engine, _ = load(max_graphs=max_graphs)
	with torch.inference_mode():
		call(engine)
		call(engine)
	unaligned = torch.randn(13)[1:].view(2, 6)
	for x in (torch.randn(6, 2).T, rows(1).expand(2, -1), unaligned, rows().requires_grad_()):
		assert call(engine, x) == (REPLAY if max_graphs else LAUNCH)


def test_a_place_that_inputs_keep_coming_from_gets_a_graph_that_copies_them(load, call, gpu):
	engine, _ = load()
	x = rows(6)
	calls = [call(engine, x.normal_()) for _ in range(20)]
	assert calls == [LAUNCH, CAPTURE] + [REPLAY] * 14 + [CAPTURE_BESIDE_THE_RUN] + [REPLAY] * 3
	assert [call(engine, x.normal_().T) for _ in range(17)] == [REPLAY] * 15 + [CAPTURE_BESIDE_THE_RUN, REPLAY]
	assert [call(engine, other) for other in (rows(6), x.normal_(), x.T)] == [REPLAY] * 3
	assert len(gpu.graphs) == 3


def test_a_negated_view_gets_no_graph_that_copies(load, call, gpu):
	engine, _ = load()
	x = torch.randn(2, 6, dtype=torch.complex64)
	for view in (x.imag, x.conj().imag):
		for _ in range(20):
			call(engine, view)
	assert len(gpu.graphs) == 2


def test_only_four_places_of_a_shape_have_a_graph(load, call, gpu):
	engine, _ = load()
	*places, last = (rows() for _ in range(5))
	for x in places * 17 + [last] * 50:
		call(engine, x.normal_())
	assert gpu.events.count("capture") == 6 and len(gpu.graphs) == 5


def test_a_failed_capture_is_tried_again(load, call, gpu):
	engine, _ = load()
	gpu.captures_to_fail = 2
	assert [call(engine) for _ in range(5)] == [LAUNCH, FAILED_CAPTURE, FAILED_CAPTURE, CAPTURE, REPLAY]


def test_captures_are_given_up_after_three_failures_and_earlier_graphs_stay(load, call, gpu):
	engine, _ = load()
	call(engine, 1)
	call(engine, 1)
	gpu.captures_to_fail = 3
	assert [call(engine) for _ in range(6)] == [LAUNCH] + [FAILED_CAPTURE] * 3 + [LAUNCH] * 2
	assert [call(engine, size) for size in (3, 3, 3, 1)] == [LAUNCH] * 3 + [REPLAY]


def test_graphs_that_copy_are_given_up_too(load, call, gpu):
	engine, _ = load()
	x = rows()
	call(engine, x)
	call(engine, x)
	gpu.captures_to_fail = 3
	assert [call(engine, x.normal_()) for _ in range(20)] == [REPLAY] * 14 + [CAPTURE_BESIDE_THE_RUN] * 3 + [REPLAY] * 3
	assert len(gpu.graphs) == 1


def test_without_memory_for_a_graphs_context_calls_are_launches(load, call):
	engine, trt = load()
	trt.most_contexts = 1
	assert [call(engine) for _ in range(5)] == [LAUNCH] * 5


@pytest.mark.parametrize("succeeds", [False, True], ids=["returned", "only logged"])
def test_an_error_fails_its_own_call_and_no_other(succeeds, load, call):
	engine, trt = load(max_graphs=0)
	trt.outcomes = [("Cask convolution execution", succeeds)]
	with pytest.raises(ExportError, match=r"(?s)could not run the engine.*Cask convolution"):
		engine(rows())
	assert call(engine) == LAUNCH


@pytest.mark.parametrize(("version", "expected"), [("10", [LAUNCH, CAPTURE, REPLAY]), ("rtx", [LAUNCH] * 3)])
def test_an_error_that_was_left_in_the_log_fails_no_call(version, expected, load, call):
	engine, trt = load(version)
	for events in expected:
		trt.log_error("from another engine")
		assert call(engine) == events


def test_calls_work_after_tensorrt_has_failed_inside_a_capture(load, call):
	engine, trt = load()
	call(engine)
	trt.outcomes = [(None, True), ("operation not permitted when stream is capturing", False)]
	assert [call(engine) for _ in range(3)] == [FAILED_CAPTURE, CAPTURE, REPLAY]


def test_a_shape_outside_the_profiles_never_reaches_tensorrt(load, call, gpu):
	engine, _ = load()
	for _ in range(3):
		with pytest.raises(ExportError, match="axis 0 of x is 13"):
			engine(rows(13))
	assert not gpu.events and call(engine) == LAUNCH


def test_outputs_whose_size_depends_on_the_data_get_no_graph_and_no_binding(selection, load_on_stand_in, gpu):
	model, path = selection
	engine, _ = load_on_stand_in(path)
	inputs = [torch.randn(6, 3), -torch.rand(6, 3), torch.rand(6, 3), torch.randn(2, 3)]
	torch.testing.assert_close([engine(x) for x in inputs], [model(x) for x in inputs])
	assert gpu.events == LAUNCH * 4
	with pytest.raises(ExportError, match="depends on the data"):
		engine.bind(inputs[0])


@pytest.mark.parametrize("max_graphs", [0, 8])
def test_a_call_is_ordered_on_the_current_stream_without_waiting_for_it(max_graphs, load, call, gpu):
	engine, _ = load(max_graphs=max_graphs)
	call(engine)
	call(engine)
	for stream in [torch.cuda.Stream(), torch.cuda.current_stream(), torch.cuda.Stream()] * 2:
		with torch.cuda.stream(stream):
			call(engine)
		assert stream.last_run == gpu.runs > gpu.finished


@EVERY_VERSION
def test_each_thread_gets_its_own_result(version, exported, load, gpu):
	model = exported[0]
	engine, _ = load(version, max_graphs=2)

	def work(seed):
		rng = random.Random(seed)
		generator = torch.Generator().manual_seed(seed)
		with torch.cuda.stream(torch.cuda.Stream() if seed else torch.cuda.current_stream()):
			bound = engine.bind(fixed := rows())
			for _ in range(25):
				assert_matches(engine, model, torch.randn(rng.choice([1, 4, 9]), 6, generator=generator))
				assert_matches(lambda x: bound(), model, fixed.normal_(generator=generator))

	with ThreadPoolExecutor(4) as pool:
		list(pool.map(work, range(4)))
	assert gpu.runs >= 200 and not gpu.faults


def test_another_threads_synchronize_waits_for_a_capture(load, call, gpu):
	engine, _ = load()
	original = torch._C._cuda_synchronize
	futures = []
	with ThreadPoolExecutor(1) as pool:

		def synchronize_elsewhere():
			futures.append(pool.submit(torch.cuda.synchronize))
			wait(futures, timeout=0.2)

		gpu.during_capture = synchronize_elsewhere
		assert [call(engine), call(engine)] == [LAUNCH, CAPTURE]
	assert [future.exception() for future in futures] == [None]
	assert torch._C._cuda_synchronize is original


def test_a_call_inside_the_users_capture_is_refused(load, gpu):
	engine, _ = load()
	x = rows()
	with torch.cuda.stream(stream := torch.cuda.Stream()):
		calls = [engine.bind(rows()), lambda: engine(rows()), lambda: engine(x)]
		for _ in range(20):
			engine(x)
		stream.captured = []
		for refused in calls:
			with pytest.raises(ExportError, match="while a CUDA graph is being captured"):
				refused()


def test_a_dropped_engine_waits_for_its_last_run_and_frees_its_graphs(load, call, gpu):
	engine, _ = load()
	for _ in range(3):
		call(engine)
	assert gpu.finished < gpu.runs and len(gpu.graphs) == 1
	del engine
	gc.collect()
	assert gpu.finished == gpu.runs and not gpu.graphs
