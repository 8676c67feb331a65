import json

import numpy as np
import onnx_ir as ir
import pytest
import small_models
import torch
from helpers import run, slow
from stand_in import StandIn, graph_of
from torch import nn
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

from torch2trtkit import BuildOptions, ExportError, export_engine
from torch2trtkit.backend import client
from torch2trtkit.forms import choose
from torch2trtkit.forms.table import FORMS, infer_shapes, write_form
from torch2trtkit.pipeline import attempts
from torch2trtkit.provenance import source

BATCH = {"x": {0: (1, 2, 4)}}


class Attention(nn.Module):
	"""Packs its heads as timm does, or with `by_head` in an order that no form may take for that."""

	def __init__(self, by_head=False):
		super().__init__()
		self.by_head = by_head
		self.qkv = nn.Linear(12, 36)

	def forward(self, x):
		order = (3, 0, 2, 1, 4) if self.by_head else (2, 0, 3, 1, 4)
		q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, 3, 4).permute(order).unbind(0)
		return x + nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
	monkeypatch.setattr(choose, "FEWEST_WEIGHTS", 0)
	monkeypatch.setattr(choose, "FEWEST_PRODUCTS", 0)


def seeded(model):
	torch.manual_seed(0)
	for parameter in model.parameters():
		nn.init.normal_(parameter, std=0.3)
	return model.eval()


def vit():
	model, (x,) = small_models.vit()
	return seeded(model), x


def convnext():
	return seeded(ConvNeXt([CNBlockConfig(32, None, 2)], num_classes=3)), torch.randn(2, 3, 8, 12)


def applicable(monkeypatch, checked, model, x, **options):
	"""Returns the forms that apply, each of which must keep the results and the source lines."""
	graphs = []
	monkeypatch.setattr(
		attempts, "choose_forms", lambda graph, *_: graphs.append(infer_shapes(graph.clone())) or (graph, [])
	)
	checked(model, x, **options)
	names = set()
	for name in FORMS:
		if write_form(graph := graphs[0].clone(), name):
			names.add(name)
			for sample in (x[:1], torch.cat([x, x + 1])):
				np.testing.assert_allclose(run(graph, x=sample.numpy()), model(sample).detach(), atol=2e-5)
			assert all(source.modules_of(node)[-1] for node in graph.graph if node.op_type == "Conv")
	return names


ATTENTION = {"three projections", "three projections with scaled scores", "one projection"}
CHANNELS = {"folded scale", "1x1 convolutions", "channels first"}


@pytest.mark.parametrize("target", ["10", slow("8.5")])
@pytest.mark.parametrize(("make", "own"), [(vit, ATTENTION), (convnext, CHANNELS)])
def test_forms_are_equal(monkeypatch, checked, make, own, target):
	names = applicable(monkeypatch, checked, *make(), target=target, dynamic_axes=BATCH)
	assert names == own | {"patches as a matrix product"} | ({"LayerNorm in parts"} if target == "10" else set())


@pytest.mark.parametrize("by_head", [False, True])
def test_heads_are_followed_through_their_views(monkeypatch, checked, by_head):
	axes = {"x": {0: (1, 2, 4), 1: (2, 3, 9)}}
	model = seeded(Attention(by_head))
	names = applicable(monkeypatch, checked, model, torch.randn(2, 3, 12), dynamic_axes=axes)
	assert names == (set() if by_head else ATTENTION)


@pytest.fixture
def export(tmp_path, engine_path):
	def build(**options):
		options = {"build": BuildOptions(**{"cache": tmp_path / "cache", **options}), "precision": "fp16"}
		made = export_engine(seeded(Attention()), torch.randn(2, 5, 12), engine_path, dynamic_axes=BATCH, **options)
		return made.report, products(graph_of(made.onnx_path))

	return build


def products(graph):
	"""It is 3 as written, and 5 with three projections."""
	return sum(node.op_type == "MatMul" for node in graph)


def test_the_fastest_form_is_kept_and_remembered(monkeypatch, tmp_path, export):
	gpu = StandIn(monkeypatch, ms=lambda graph: 1 / products(graph))
	report, count = export()
	assert count == 5
	assert "the form of the block with qkv: three projections (0.200 ms against 0.333 as written)" in report.notes
	builds = len(gpu.builds)
	assert export()[0].origin == "cache" and len(gpu.builds) == builds
	(entry,) = (tmp_path / "cache" / "forms").iterdir()
	entry.write_bytes(b'{"forms": [')
	assert export()[1] == 5 and json.loads(entry.read_bytes())["forms"] == ["three projections"]
	assert export(forms=False)[1] == 3


def test_a_small_gain_changes_nothing(monkeypatch, export):
	StandIn(monkeypatch, ms=lambda graph: 1 - products(graph) / 100)
	assert export(cache=False)[1] == 3


def test_a_form_that_misses_the_tolerance_is_given_up(monkeypatch, export):
	StandIn(monkeypatch, ms=lambda graph: 1 / products(graph), fault=lambda graph: products(graph) == 5)
	report, count = export()
	assert count == 3 and any("other forms failed" in note for note in report.notes)


def test_a_form_that_does_not_build_is_left_out(monkeypatch, tmp_path, export):
	gpu = StandIn(monkeypatch, ms=lambda graph: 1 / products(graph))

	def build(builder, job, options):
		if products(graph_of(job["onnx"])) == 5:
			raise ExportError("it crashed.")
		return gpu.build(builder, job, options)

	monkeypatch.setattr(client, "build", build)
	assert export()[1] == 3 and not (tmp_path / "cache" / "forms").exists()


@pytest.mark.parametrize(("target", "count"), [("10", 5), ("8.5", 3)])
def test_with_no_gpu_the_documented_form_is_used(checked, target, count):
	assert products(graph_of(checked(seeded(Attention()), torch.randn(2, 5, 12), target).onnx_path)) == count


@pytest.mark.parametrize("target", ["10", slow("8.5")])
def test_only_the_class_token_goes_through_the_last_layers(onnx_path, checked, target):
	checked(*vit(), target, dynamic_axes=BATCH)
	graph = infer_shapes(ir.load(onnx_path)).graph
	assert [node.outputs[0].shape[1:] for node in graph if node.op_type == "Erf"] == [(1, 16)]


@pytest.mark.gpu
def test_forms_are_timed_on_a_gpu(export):
	assert any(note.startswith("the form of") and " ms" in note for note in export()[0].notes)
