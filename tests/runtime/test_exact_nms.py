"""NMS on scenes past its limits: the exact finish, and what a bare plan gives."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import QUIET, Pair, refused
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nms_cases import apart, assert_is_torchvisions, chain, scene
from stand_in import StandIn, graph_of, input_types
from torch import nn
from torch.testing import assert_close

from torch2trtkit import (
	Axis,
	ExportError,
	VerificationError,
	export_engine,
	export_onnx,
	load_engine,
	load_onnx,
	verify_engine,
)
from torch2trtkit.modules import NMS, Preprocess
from torch2trtkit.runtime import transfers
from torch2trtkit.simulate.session import Session
from torch2trtkit.tools.triton import write_repository


def crowd(kind, seed):
	"""A scene of two classes."""
	boxes, scores = scene(seed, 1, 10_000 if kind == "crowd" else 300, 2, extent=8 + seed % 40)
	if kind == "queue":
		return chain(300)[0], chain(300)[1] * torch.tensor([1, 0.97])
	return boxes, {"crowd": scores * 0.7 + 0.3, "ties": (scores * 4).ceil() / 4, "empty": scores * 0}[kind]


@pytest.mark.parametrize("target", ["rtx", "8.5"], ids=["plain", "plugin"])
def test_nms_is_torchvisions_on_every_scene(target, onnx_path):
	nms = NMS(max_detections=200, max_candidates=256)
	sizes = {1: Axis(1, 40, 10_000, name="boxes")}
	export_onnx(nms, scene(0, 1, classes=2), onnx_path, dynamic_axes={"boxes": sizes, "scores": sizes}, target=target)
	loaded = load_onnx(onnx_path)

	@settings(max_examples=6)
	@given(st.sampled_from(["queue", "crowd", "ties", "empty"]), st.integers(0, 10**6))
	@example("queue", 0)
	@example("crowd", 0)
	@example("ties", 0)
	@example("empty", 0)
	def holds(kind, seed):
		inputs = crowd(kind, seed)
		assert_close(result := loaded(*inputs), nms(*inputs), rtol=0, atol=0)
		if kind != "ties":  # among which batched_nms has no one order
			assert_is_torchvisions(result, nms, *inputs)

	holds()


class Counter(nn.Module):
	"""Computes further from two calls of NMS, and may add up what they find."""

	def __init__(self, keeps=False):
		super().__init__()
		self.first = NMS(0.5, max_detections=8, form="plain", max_candidates=8, max_rounds=2)
		self.second = NMS(0.1, max_detections=8, form="plain", max_rounds=2)
		self.register_buffer("total", torch.zeros(1))
		self.keeps = keeps
		self.eval()

	def forward(self, boxes, scores):
		first = self.first(boxes, scores)
		second = self.second(first.boxes, first.scores[..., None])
		if self.keeps:
			self.total += second.scores.sum()
		return second.count, second.boxes * 2, self.total + scores.sum()


def calls():
	"""Within the limits, past the candidates, and past the rounds."""
	boxes, scores = chain(12)
	return [(boxes, scores * (scores > 0.89)), apart(12), (boxes, scores)]


@pytest.fixture(scope="module")
def path(export_on_stand_in):
	return export_on_stand_in(Counter(), calls()[0])


@pytest.mark.parametrize("on_host", [False, True])
def test_every_way_of_calling_is_exact(on_host, path, load, monkeypatch):
	model = Counter()
	engine, trt = load(max_concurrency=1)
	monkeypatch.setattr(transfers.SideStreams, "on_host", lambda self, tensor: on_host)
	monkeypatch.setattr(transfers.SideStreams, "upload", lambda self, tensor: tensor.clone())
	engine(*calls()[0])
	assert trt.engines == 1
	buffers = [tensor.clone() for tensor in calls()[0]]

	def refilled(times=1):
		return ([buffer.copy_(new) for buffer, new in zip(buffers, call)] for call in calls() * times)

	expected = [model(*call) for call in calls()]
	assert_close([engine(*call) for call in refilled(8)], expected * 8)
	assert_close(list(engine.map(refilled())), expected)
	assert trt.engines == 2
	for bound in (engine.bind(*buffers), load_onnx(path).bind(*buffers)):
		first = bound()
		for _, wanted in zip(refilled(), expected):
			assert bound()[1] is first[1]
			assert_close(first, wanted)
	with ThreadPoolExecutor(3) as threads:
		assert_close(list(threads.map(lambda call: engine(*call), calls() * 3)), expected * 3)


def test_arrays_are_exact_too(any_layer, load):
	engine, _ = load("8")
	arrays = [[tensor.numpy() for tensor in call] for call in calls()] * 3
	expected = [[tensor.numpy() for tensor in Counter()(*call)] for call in calls()] * 3
	assert_close([engine(*call) for call in arrays], expected)
	assert_close(list(engine.map(arrays)), expected)


def test_a_call_that_is_done_again_changes_the_state_once(export_on_stand_in, request):
	path = export_on_stand_in(Counter(True), calls()[0], samples=calls()[1:])
	for loaded in (request.getfixturevalue("load_on_stand_in")(path)[0], load_onnx(path)):
		model = Counter(True)
		for call in calls():
			assert_close(loaded(*call), model(*call))
			assert_close(loaded.bind(*call)(), model(*call))


def bare(path, boxes, scores):
	return list(Session(path, (), ()).run({"boxes": boxes.numpy(), "scores": scores.numpy()}).values())


def test_a_bare_result_past_a_limit_looks_invalid(path, load):
	assert_close(bare(path, *calls()[0])[:3], [part.numpy() for part in Counter()(*calls()[0])])
	count, boxes, unrelated, *_ = bare(path, *apart(12))
	assert count == -1 and np.isnan(boxes).all() and np.isfinite(unrelated)
	count, boxes, _ = load(on_limit="ignore")[0](*apart(12))
	assert count == 1 and boxes[0, 0].tolist() == [0, 0, 20, 20]


def test_only_the_image_past_a_limit_looks_invalid(onnx_path):
	batch = [torch.cat(parts) for parts in zip(*calls()[:2])]
	export_onnx(Counter().first, tuple(batch), onnx_path, output_names=["n", "b", "s", "c", "limit"])
	count, boxes, *_ = bare(onnx_path, *batch)
	assert count.tolist() == [[1], [-1]] and np.isnan(boxes).any((1, 2)).tolist() == [False, True]


def test_triton_serves_the_exact_form(path, tmp_path, onnx_path):
	export_onnx(Counter(), calls()[0], onnx_path, target="7.0")
	for source, file in ((path, "a/1/model.plan"), (onnx_path, "b/1/model.onnx")):
		write_repository(source, tmp_path, file[0], 1, 0)
		for call in calls():
			assert_close(bare(tmp_path / file, *call)[:3], [part.numpy() for part in Counter()(*call)])


def test_triton_refuses_an_engine_whose_integers_may_wrap(engine_path, tmp_path, monkeypatch):
	StandIn(monkeypatch, version="8.5.3")
	export_engine(Pair(lambda m, x, y: x * y), (torch.arange(3), torch.arange(3)), engine_path, build=QUIET)
	with refused(r"int32\.overflow"):
		write_repository(engine_path, tmp_path, None, 1, 0)


def test_an_engine_that_is_built_again_or_moved(path, request, tmp_path, stand_in, build_file):
	again = build_file(f"{path}.onnx", precision="fp16").engine_path
	assert verify_engine(again).status == "verified" and bare(again, *apart(12))[0] == -1
	assert bare(again.with_suffix(".engine.exact"), *apart(12))[0] == 2
	shutil.copytree(path.parent, tmp_path / "moved", ignore=shutil.ignore_patterns("*.exact"))
	with pytest.warns(UserWarning, match=r"\.exact is missing"):
		engine, _ = request.getfixturevalue("load_on_stand_in")(tmp_path / "moved" / path.name)
	with refused("no exact form"):
		engine(*apart(12))


def test_a_wrong_exact_engine_fails_though_no_input_needs_it(engine_path, monkeypatch):
	StandIn(monkeypatch, fault=lambda graph: 0.1 * any(node.op_type == "Loop" for node in graph))
	with pytest.raises(VerificationError, match="on the exact path"):
		export_engine(Pair(lambda m, x, y: m.nms(x, y), nms=NMS(form="plain")), chain(4), engine_path, build=QUIET)


def test_a_main_engine_that_no_input_could_prove_is_not_used(export_on_stand_in, request):
	model = Pair(lambda m, x, y: m.nms(x * 0 + apart(40)[0], y * 0 + apart(40)[1]), nms=Counter().first)
	path = export_on_stand_in(model, chain(40))
	engine, trt = request.getfixturevalue("load_on_stand_in")(path)
	assert trt.engines == 2
	assert_close(engine(*chain(40)), model(*chain(40)))


class FrameToBoxes(nn.Module):
	"""Finds a box around each bright cell of 8 by 8 pixels. The boxes of neighbours overlap."""

	def __init__(self, form):
		super().__init__()
		self.preprocess = Preprocess(96)
		self.head = nn.Conv2d(3, 1, 8, 8, bias=False)
		nn.init.constant_(self.head.weight, 1 / 192)
		cells = torch.cartesian_prod(*[torch.arange(12.0) * 8] * 2).flip(1)
		self.register_buffer("boxes", torch.cat([cells - 12, cells + 20], 1)[None])
		self.register_buffer("prior", torch.linspace(1, 0.7, 144)[:, None])
		self.nms = NMS(0.5, 0.6, 60, form=form, max_candidates=64)

	def forward(self, frames):
		scores = self.head(self.preprocess(frames)).flatten(1)[..., None] * self.prior
		found = self.nms(self.boxes.expand(scores.shape[0], -1, -1), scores)
		return found._replace(boxes=self.preprocess.to_frame(found.boxes, frames))


@pytest.mark.parametrize("core", [None, 0])
def test_the_exact_engine_of_tensorrt_8_has_no_half(core, engine_path, monkeypatch):
	builds = StandIn(monkeypatch, version="8.5.3").builds
	build = replace(QUIET, dla_core=core)
	export_engine(FrameToBoxes("plain").eval(), frame(96, 96, 0.25), engine_path, precision="fp16", build=build)
	types = [input_types(graph_of(f"{engine_path}{end}"), "Conv")[0].name for end in ("", ".exact")]
	assert types == ["FLOAT16", "FLOAT"] and [options.dla_core for options in builds] == [core, None]


@pytest.mark.parametrize(("release", "held"), [("8.5.3", "FP32"), ("10.3.0", "FP16")])
def test_half_inputs_and_outputs(release, held, engine_path, tmp_path, monkeypatch, request):
	StandIn(monkeypatch, version=release)
	model = Pair(lambda m, x, y: m.nms(x, y.float()).scores.half(), nms=NMS(form="plain", max_candidates=8))
	boxes, scores = apart(12)
	export_engine(model, (boxes, (scores * (scores > 0.8)).half()), engine_path, build=QUIET)
	write_repository(engine_path, tmp_path, "a", 1, 0)
	plan = graph_of(tmp_path / "a/1/model.plan")
	assert {f"FP{value.dtype.bitwidth}" for value in (plan.inputs[1], plan.outputs[0])} == {held}
	assert (tmp_path / "a/config.pbtxt").read_text().count("FP16") == 2 * (held == "FP16")
	engine, _ = request.getfixturevalue("load_on_stand_in")(engine_path, release.split(".")[0])
	assert_close(engine(boxes, scores.half()), model(boxes, scores.half()))


def frame(height, width, share):
	frames = torch.zeros(1, height, width, 3, dtype=torch.uint8)
	frames[:, :, : int(width * share)] = 255
	return frames


@pytest.mark.parametrize(
	"device", [pytest.param("cpu", marks=pytest.mark.builds), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_from_frames_of_two_sizes_to_the_boxes_of_a_crowd(device, engine_path, best_status):
	model = FrameToBoxes("plain").eval()
	sizes = [(192, 288), (384, 288)]
	quiet = [frame(*size, 0.25) for size in sizes]
	export = export_engine(model, quiet[0], engine_path, samples=quiet[1:], build=QUIET)
	assert export.status == best_status
	load = load_engine if device == "cuda" else load_onnx
	loaded = load(engine_path)
	strict = load(engine_path, on_limit="raise")
	for size, few in zip(sizes, quiet):
		many = frame(*size, 1)
		with pytest.raises(ExportError, match="hit a limit"):
			strict(many)
		expected = [model(few), model(many)]
		assert_close(strict(few), expected[0], rtol=1e-3, atol=1e-3)
		assert_close(list(loaded.map([few, many] * 3)), expected * 3, rtol=1e-3, atol=1e-3)
		assert_close(loaded.bind(many.to(device))(), expected[1], rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["plain", "auto"])
def test_an_engine_is_exact_on_a_crowd(form, engine_path):
	nms = NMS(max_detections=200, form=form)
	boxes, scores = crowd("crowd", 0)
	export_engine(nms, (boxes, scores * (scores > 0.999)), engine_path, precision="fp16", build=QUIET)
	with pytest.raises(ExportError, match="hit a limit"):
		load_engine(engine_path, on_limit="raise")(boxes, scores)
	assert_is_torchvisions(load_engine(engine_path)(boxes, scores), nms, boxes, scores)
