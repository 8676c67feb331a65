"""The loaded engine on a GPU."""

import mmap
import random
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import BATCH, QUIET, Net, Pair, assert_matches, convnet, edit_manifest

from torch2trtkit import ExportError, export_engine, load_engine
from torch2trtkit.backend import cuda

pytestmark = pytest.mark.gpu
PROFILES = [{"x": {0: (1, 2, 4), 2: (8, 16, 24)}}, {"x": {0: (5, 8, 12), 2: (8, 16, 24)}}]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
	model = convnet().cuda()
	path = tmp_path_factory.mktemp("engine") / "model.engine"
	export_engine(model, images(), path, dynamic_axes=PROFILES, precision="fp16", build=QUIET)
	return model, path


def images(batch=2, height=16):
	return torch.randn(batch, 3, height, 16, device="cuda")


def check(engine, model, x):
	assert_matches(engine, model, x, tolerance=1e-2)


def graphs(engine):
	return len(engine._launcher.cache.entries)


@pytest.mark.parametrize("max_graphs", [0, 2, 8])
def test_shapes_come_and_go_across_profiles(exported, max_graphs):
	model, path = exported
	engine = load_engine(path, max_graphs=max_graphs)
	for shapes in (
		[(1, 8), (12, 24), (3, 11)] * 3,
		[(7, 9)] * 30,
		[(2, 24)] * 30,
		[(1, 8), (7, 9), (2, 24), (12, 24)] * 2,
	):
		for shape in shapes:
			check(engine, model, images(*shape))
	assert graphs(engine) == min(max_graphs, 5)


@pytest.mark.parametrize("max_graphs", [0, 8])
def test_inputs_of_any_layout_device_and_mode(exported, max_graphs):
	model, path = exported
	engine = load_engine(path, max_graphs=max_graphs)
	with torch.inference_mode():
		for _ in range(2):
			check(engine, model, images())
	unaligned = torch.randn(images().numel() + 1, device="cuda")[1:].view_as(images())
	for x in (images().transpose(2, 3), images(1).expand(2, -1, -1, -1), unaligned, images().requires_grad_()):
		check(engine, model, x)
	x = images()
	torch.testing.assert_close(engine(x.cpu()), model(x).cpu(), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("max_graphs", [0, 8])
def test_a_call_waits_for_the_current_stream(exported, max_graphs):
	model, path = exported
	engine = load_engine(path, max_graphs=max_graphs)
	x = images()
	expected = model(x)
	torch.cuda.synchronize()
	for stream in [torch.cuda.Stream(), torch.cuda.default_stream()] * 3:
		with torch.cuda.stream(stream):
			late = torch.zeros_like(x)
			torch.cuda._sleep(20_000_000)
			torch.testing.assert_close(engine(late.add_(x)), expected, rtol=1e-2, atol=1e-2)


def test_a_graph_that_copies_reads_what_lies_there_now(exported):
	model, path = exported
	engine = load_engine(path)
	x = images()
	for view in (x, x.transpose(2, 3), x):
		for _ in range(20):
			check(engine, model, view.normal_())
	(replay,) = engine._launcher.cache.entries.values()
	assert len(replay.by_place.entries) == 2
	for _ in range(40):
		check(engine, model, images())
		torch.cuda.empty_cache()


def test_threads_on_shared_and_own_streams_wait_for_their_work(exported):
	model, path = exported
	engine = load_engine(path, max_graphs=4)

	def work(seed):
		rng = random.Random(seed)
		with torch.cuda.stream(torch.cuda.Stream() if seed > 1 else torch.cuda.default_stream()):
			for _ in range(100):
				late = images(rng.choice([1, 4, 9]), rng.choice([8, 15, 24]))
				torch.cuda._sleep(1_000_000)
				check(engine, model, late.neg_())

	with ThreadPoolExecutor(4) as pool:
		list(pool.map(work, range(4)))
	assert max(len(member.launcher.cache.entries) for member in engine._pool._members) == 4


def test_another_thread_may_synchronize_during_a_capture(exported, monkeypatch):
	model, path = exported
	real = cuda.Graph
	engine = load_engine(path)
	with ThreadPoolExecutor(2) as pool:
		futures = []

		def slow(enqueue):
			futures.extend(map(pool.submit, (torch.cuda.synchronize, torch.accelerator.synchronize)))
			wait(futures, timeout=0.5)
			enqueue()

		monkeypatch.setattr(cuda, "Graph", lambda stream, enqueue: real(stream, lambda: slow(enqueue)))
		for _ in range(3):
			check(engine, model, images())
	assert [future.result() for future in futures] == [None, None] and graphs(engine) == 1


def test_calls_work_after_a_capture_that_tensorrt_failed_in(exported, monkeypatch):
	model, path = exported
	real = cuda.Graph
	logged = []

	def spoiled(stream, enqueue):
		def record():
			with suppress(cuda.CudaError):
				stream.synchronize()
			try:
				enqueue()
			except ExportError as error:
				logged.extend(error.evidence)
				raise

		return real(stream, record)

	monkeypatch.setattr(cuda, "Graph", spoiled)
	engine = load_engine(path)
	for _ in range(8):
		check(engine, model, images())
	x = images()
	torch.testing.assert_close(engine.bind(x)(), model(x), rtol=1e-2, atol=1e-2)
	assert logged and graphs(engine) == 0


def resident_bytes():
	return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.parametrize("way", ["map", "threads"])
def test_10_000_calls_equal_single_ones_in_flat_memory(exported, way):
	engine = load_engine(exported[1])
	inputs = [images(batch, height) for batch in (1, 3, 7, 12) for height in (8, 15, 24)]
	cases = [(x, engine(x)) for x in inputs]
	cases += [(x.cpu(), y.cpu()) for x, y in cases] + [(x.cpu().pin_memory(), y.cpu()) for x, y in cases[:3]]
	streams = [torch.cuda.default_stream()] * 2 + [torch.cuda.Stream(), torch.cuda.Stream()]

	def reusing(chosen):
		for x, _ in chosen:
			yield (buffer := torch.empty_like(x, pin_memory=x.is_pinned()).copy_(x))
			buffer.zero_()

	def work(seed):
		chosen = random.Random(seed).choices(cases, k=500)
		with torch.cuda.stream(streams[seed]):
			results = list((engine.map if way == "map" else partial(map, engine))(reusing(chosen)))
			assert all(torch.equal(result, y) for result, (_, y) in zip(results, chosen, strict=True))

	used = []
	with ThreadPoolExecutor(1 if way == "map" else 4) as pool:
		for _ in range(5):
			list(pool.map(work, range(4)))
			used.append(torch.tensor([resident_bytes(), torch.cuda.memory_reserved()]))
	assert (used[-1] - used[2]).max() < 16 * 2**20, used
	assert (len(engine._pool._members) > 1) == (way == "threads")


def test_integer_boolean_and_unused_tensors(engine_path):
	def forward(m, x, y):
		return {"vectors": m.embed(x["ids"]) * y[..., None], "next": x["ids"] + 1, "not": ~y, "same": x["gain"]}

	def inputs(size):
		named = {"ids": torch.randint(20, (size, 5)), "gain": torch.rand(()), "unused": torch.rand(3)}
		return named, torch.rand(size, 5) > 0.5

	model = Pair(forward, embed=torch.nn.Embedding(20, 4))
	assert export_engine(model, inputs(1), engine_path, samples=[inputs(6)], build=QUIET).status == "verified"
	engine = load_engine(engine_path)
	for _ in range(3):
		assert_matches(engine, model, *inputs(3))
	assert graphs(engine) == 1
	named, mask = inputs(3)
	named = {name: tensor.cuda() for name, tensor in named.items()}
	mask = mask.cuda()
	for _ in range(20):
		named["ids"].random_(20)
		assert_matches(engine, model.cuda(), named, mask.logical_not_())
	assert [len(replay.by_place.entries) for replay in engine._launcher.cache.entries.values()] == [1]


def test_a_static_engine_replays_a_graph(engine_path):
	model = convnet().cuda()
	export_engine(model, images(), engine_path, build=QUIET)
	engine = load_engine(engine_path)
	for _ in range(4):
		check(engine, model, images())
	assert graphs(engine) == 1


def test_outputs_whose_size_depends_on_the_data(builder, engine_path):
	if builder.rtx:
		pytest.skip("TensorRT-RTX has no NonZero")
	model = Net(lambda m, x: (x[x[:, 0] > 0] * 2, (x[:, 0] > 0).nonzero()))
	assert export_engine(model, torch.randn(8, 3), engine_path, dynamic_axes=BATCH, build=QUIET).status == "verified"
	engine = load_engine(engine_path)
	inputs = [torch.randn(6, 3), -torch.rand(6, 3), torch.rand(6, 3), torch.randn(2, 3)]
	inputs = [x.cuda() for x in inputs]
	torch.testing.assert_close([engine(x) for x in inputs], [model(x) for x in inputs])
	assert graphs(engine) == 0


def test_outputs_are_the_callers_own(exported):
	model, path = exported
	engine = load_engine(path)
	inputs = [images() for _ in range(5)]
	outputs = [engine(x) for x in inputs]
	torch.testing.assert_close(torch.cat(outputs), model(torch.cat(inputs)), rtol=1e-2, atol=1e-2)


def test_a_failed_capture_falls_back_to_plain_launches(exported, monkeypatch):
	model, path = exported
	real = cuda.Graph

	def spoiled(stream, enqueue):
		return real(stream, lambda: (enqueue(), stream.synchronize()))

	monkeypatch.setattr(cuda, "Graph", spoiled)
	engine = load_engine(path)
	for _ in range(8):
		check(engine, model, images())
	assert graphs(engine) == 0


def test_an_error_in_the_log_does_not_outlast_its_call(exported):
	model, path = exported
	engine = load_engine(path, max_graphs=0)
	check(engine, model, images())
	engine._launcher._plan.library.log.errors.append("left by a failed capture, or by another engine")
	check(engine, model, images())


def test_wrong_inputs_name_what_the_engine_takes(exported):
	model, path = exported
	engine = load_engine(path)
	with pytest.raises(ExportError, match=r"(?s)axis 0 of x is 13.*x \[5..12, 3, 8..24, 16\].*export again"):
		engine(images(13))
	with pytest.raises(ExportError, match=r"x is torch\.float16, but the export takes torch\.float32"):
		engine(images().half())
	check(engine, model, images())


def test_an_engine_for_another_gpu(exported, builder, tmp_path):
	if builder.rtx:
		pytest.skip("TensorRT-RTX engines are portable")
	path = shutil.copytree(exported[1].parent, tmp_path / "copy") / "model.engine"
	edit_manifest(path, lambda data: data["built_with"].update(gpu="Xavier", compute_capability="7.2"))
	with pytest.raises(ExportError, match=f"(?s)another kind of GPU.*Xavier.*{builder.gpu}.*Export again"):
		load_engine(path)
