"""Which calls capture and replay CUDA graphs, and what happens at a failure, on the stand-ins for TensorRT and CUDA."""

import gc
import itertools
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from helpers import BATCH, Net, assert_matches, mlp, refused
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from torch2trtkit import ExportError, load_onnx
from torch2trtkit.runtime import engine as engine_module
from torch2trtkit.runtime import transfers

MODEL = mlp().requires_grad_(False)
PROFILES = [{"x": {0: (1, 2, 4)}}, {"x": {0: (5, 8, 12)}}]
LAUNCH = ["launch"]
REPLAY = ["replay"]
CAPTURE = ["launch", "capture", "replay"]
CAPTURE_BESIDE_THE_RUN = ["replay", "capture"]
FAILED_CAPTURE = ["launch", "capture", "launch"]


@pytest.fixture(scope="module")
def path(export_on_stand_in):
	return export_on_stand_in(MODEL, rows(), dynamic_axes=PROFILES)


@pytest.fixture(scope="module")
def selection(export_on_stand_in):
	model = Net(lambda m, x: x[x[:, 0] > 0] * 2)
	return model, export_on_stand_in(model, torch.randn(8, 3), dynamic_axes=BATCH)


@pytest.fixture
def call(gpu):
	"""A function that checks the result of one call, and returns what the GPU was asked to do for it."""
	inputs = []  # kept, so that no two lie in one place by chance

	def checked(engine, x=2):
		inputs.append(rows(x) if isinstance(x, int) else x)
		start = len(gpu.events)
		assert_matches(engine, MODEL, inputs[-1])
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
	version, engines, graphs, path, load, call, gpu, monkeypatch
):
	monkeypatch.setattr(engine_module, "_COPY_BUDGET", 2 * path.stat().st_size)
	engine, trt = load(version)
	for size in (1, 2, 3, 4) * 2:
		call(engine, size)
	assert (trt.engines, len(gpu.graphs)) == (engines, graphs)


def test_outputs_are_the_callers_own(version, load):
	engine, _ = load(version)
	inputs = [rows() for _ in range(5)]
	assert_close([engine(x) for x in inputs], [MODEL(x) for x in inputs])


@pytest.mark.parametrize("max_graphs", [0, 8])
def test_inputs_of_any_layout_and_mode(max_graphs, load, call):
	engine, _ = load(max_graphs=max_graphs)
	with torch.inference_mode():
		call(engine)
		call(engine)
	unaligned = torch.randn(13)[1:].view(2, 6)
	for x in (torch.randn(6, 2).T, rows(1).expand(2, -1), unaligned, rows().requires_grad_()):
		assert call(engine, x) == (REPLAY if max_graphs else LAUNCH)


def test_a_place_that_inputs_keep_coming_from_gets_a_graph_that_copies_them(engine, call, gpu):
	x = rows(6)
	calls = [call(engine, x.normal_()) for _ in range(20)]
	assert calls == [LAUNCH, CAPTURE] + [REPLAY] * 14 + [CAPTURE_BESIDE_THE_RUN] + [REPLAY] * 3
	assert [call(engine, x.normal_().T) for _ in range(17)] == [REPLAY] * 15 + [CAPTURE_BESIDE_THE_RUN, REPLAY]
	assert [call(engine, other) for other in (rows(6), x.normal_(), x.T)] == [REPLAY] * 3
	assert len(gpu.graphs) == 3


def test_a_negated_view_gets_no_graph_that_copies(engine, call, gpu):
	x = torch.randn(2, 6, dtype=torch.complex64)
	for view in (x.imag, x.conj().imag):
		for _ in range(20):
			call(engine, view)
	assert len(gpu.graphs) == 2


def test_only_four_places_of_a_shape_have_a_graph(engine, call, gpu):
	*places, last = (rows() for _ in range(5))
	for x in places * 17 + [last] * 50:
		call(engine, x.normal_())
	assert gpu.events.count("capture") == 6 and len(gpu.graphs) == 5


def test_a_failed_capture_is_tried_again(engine, call, gpu):
	gpu.captures_to_fail = 2
	assert [call(engine) for _ in range(5)] == [LAUNCH, FAILED_CAPTURE, FAILED_CAPTURE, CAPTURE, REPLAY]


def test_captures_are_given_up_after_three_failures_and_earlier_graphs_stay(engine, call, gpu):
	call(engine, 1)
	call(engine, 1)
	gpu.captures_to_fail = 3
	assert [call(engine) for _ in range(6)] == [LAUNCH] + [FAILED_CAPTURE] * 3 + [LAUNCH] * 2
	assert [call(engine, size) for size in (3, 3, 3, 1)] == [LAUNCH] * 3 + [REPLAY]


def test_graphs_that_copy_are_given_up_too(engine, call, gpu):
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
	with refused(r"(?s)could not run the engine.*Cask convolution"):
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


def test_a_shape_outside_the_profiles_never_reaches_tensorrt(engine, call, gpu):
	for _ in range(3):
		with refused("axis 0 of x is 13"):
			engine(rows(13))
	assert not gpu.events and call(engine) == LAUNCH


def test_outputs_whose_size_depends_on_the_data_get_no_graph_and_no_binding(selection, load_on_stand_in, gpu):
	model, path = selection
	engine, _ = load_on_stand_in(path)
	inputs = [torch.randn(6, 3), -torch.rand(6, 3), torch.rand(6, 3), torch.randn(2, 3)]
	assert_close([engine(x) for x in inputs], [model(x) for x in inputs])
	assert gpu.events == LAUNCH * 4
	with refused("depends on the data"):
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


def test_each_thread_gets_its_own_result(version, load, gpu):
	engine, _ = load(version, max_graphs=2)

	def work(seed):
		rng = random.Random(seed)
		generator = torch.Generator().manual_seed(seed)
		with torch.cuda.stream(torch.cuda.Stream() if seed else torch.cuda.current_stream()):
			bound = engine.bind(fixed := rows())
			for _ in range(25):
				assert_matches(engine, MODEL, torch.randn(rng.choice([1, 4, 9]), 6, generator=generator))
				assert_matches(lambda x: bound(), MODEL, fixed.normal_(generator=generator))

	with ThreadPoolExecutor(4) as pool:
		list(pool.map(work, range(4)))
	assert gpu.runs >= 200 and not gpu.faults


def test_another_threads_synchronize_waits_for_a_capture(engine, call, gpu):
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


def test_a_call_inside_the_users_capture_is_refused(engine):
	x = rows()
	with torch.cuda.stream(stream := torch.cuda.Stream()):
		calls = [engine.bind(rows()), lambda: engine(rows()), lambda: engine(x)]
		for _ in range(20):
			engine(x)
		stream.captured = []
		for call in calls:
			with refused("while a CUDA graph is being captured"):
				call()


def test_a_dropped_engine_waits_for_its_last_run_and_frees_its_graphs(load, call, gpu):
	engine, _ = load()
	for _ in range(3):
		call(engine)
	assert gpu.finished < gpu.runs and len(gpu.graphs) == 1
	del engine
	gc.collect()
	assert gpu.finished == gpu.runs and not gpu.graphs


# `map`, on ONNX Runtime too


class Masked(Net):
	def forward(self, x, scale=1, mask=None):
		return x * scale if mask is None else x * mask


@pytest.fixture(params=["onnx", "from the host", "on the GPU"])
def module(request, path, load, monkeypatch):
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: request.param == "from the host")
	return load_onnx(path) if request.param == "onnx" else load()[0]


def test_results_come_in_order_from_a_source_that_reuses_its_buffer(module):
	batches = [rows(1 + step % 3) for step in range(60)]
	buffer = torch.empty(3, 6)
	results = list(module.map(buffer[: len(x)].copy_(x) for x in batches))
	assert_close(results, [module(x) for x in batches], rtol=0, atol=0)


def test_batches_are_read_as_samples_are(module):
	x = rows(7)
	y = torch.arange(7)
	assert_close(torch.cat(list(module.map(DataLoader(TensorDataset(x, y), batch_size=3)))), MODEL(x))
	forms = [x, (x,), [x], (x, y), {"x": x}, {"x": x, "labels": y}, {"image": x, "label": y}]
	assert_close(list(module.map(forms)), [MODEL(x)] * len(forms))
	assert_close(next(module.map([{"image": x.numpy(), "label": y.numpy()}])), MODEL(x).numpy())
	assert not list(module.map([]))


def test_constants_are_the_examples_and_no_argument_passes_for_a_label(exported):
	x = rows()
	module = exported(Masked(None), x, kwargs={"scale": 3})
	assert_close(list(module.map([x, {"x": x, "scale": 3}])), [x * 3] * 2)
	for name, value in (("mask", x), ("scale", 2)):
		with refused(f"{name} is .*fixes it"):
			next(module.map([{"x": x, name: value}]))


@pytest.mark.parametrize(
	("bad", "error", "message"),
	[
		(lambda: rows(13), ExportError, "(?s)axis 0 of x is 13.*in batch 3"),
		(lambda: "x", ExportError, "(?s)x is a str.*in batch 3"),
		(lambda: 1 / 0, ZeroDivisionError, "by zero"),
	],
)
def test_an_error_comes_after_the_results_before_it(module, bad, error, message):
	x = torch.randn(5, 2, 6)
	results = module.map(bad() if step == 3 else x[step] for step in range(5))
	assert_close(list(itertools.islice(results, 3)), list(MODEL(x[:3])))
	with pytest.raises(error, match=message):
		next(results)
	assert_close(module(x[4]), MODEL(x[4]))


def test_an_endless_source_is_read_only_a_little_ahead(module, gpu):
	steps = itertools.count()
	results = module.map(torch.full((2, 6), float(step)) for step in steps)
	assert_close(next(results), MODEL(torch.zeros(2, 6)))
	results.close()
	assert next(steps) == 1 + module.ahead <= 3 and gpu.current_stream() is gpu.streams[0]


def test_the_host_waits_for_its_own_batch_and_no_later_one(load, gpu, monkeypatch):
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: True)
	engine, _ = load()
	running = [gpu.runs - gpu.finished for _ in engine.map(torch.randn(8, 2, 6))]
	assert running[1:] == [2] * 5 + [1, 0] and gpu.streams[0].last_run == 0
