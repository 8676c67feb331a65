"""A failed verification says where the values first part."""

import re

import numpy as np
import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, Net, line_of, mismatched, refused, run, slow
from stand_in import StandIn
from torch import nn

from torch2trtkit import BuildOptions, ExportError, export_engine
from torch2trtkit.provenance import source


class Block(nn.Module):
	def __init__(self):
		super().__init__()
		self.conv = nn.Conv2d(4, 4, 3, padding=1)
		self.norm = nn.BatchNorm2d(4)
		self.act = nn.ReLU(inplace=True)
		nn.init.normal_(self.norm.running_mean, std=0.1)

	def forward(self, x):
		y = self.act(self.norm(self.conv(x)))
		return x + y.tanh() / 4


def deep(count):
	return Net(lambda m, x: m.blocks(x).mean((2, 3)), blocks=nn.Sequential(*(Block() for _ in range(count))))


def find(graph, module, op_type):
	return [node for node in graph if node.op_type == op_type and module in source.modules_of(node)]


def mirrored_kernel(graph, block):
	weight = find(graph, block, "Conv")[0].inputs[1]
	weight.const_value = ir.tensor(weight.const_value.numpy()[..., ::-1].copy(), name=weight.name)


def other_function(graph, block):
	find(graph, block, "Tanh")[0].op_type = "Sigmoid"


@pytest.mark.parametrize(
	("count", "fault", "block", "line"),
	[
		slow(50, mirrored_kernel, "blocks.25", "self.conv(x)"),
		(4, mirrored_kernel, "blocks.2", "self.conv(x)"),
		(4, other_function, "blocks.0", "tanh()"),
		(4, other_function, "blocks.3", "tanh()"),
	],
)
def test_a_fault_in_the_graph_is_traced_to_its_module(count, fault, block, line, plant, mismatch):
	plant(lambda graph: fault(graph, block))
	message = mismatch(deep(count), torch.randn(2, 4, 5, 5), dynamic_axes=BATCH)
	verdict = message.partition("the values first part in ")[2]
	assert re.match(rf"module {block}\b", verdict) and line_of(Block.forward, line) in verdict


class Faulty(StandIn):
	"""Gets one Tanh wrong. With `fused`, only while no output lies between it and the convolution before."""

	def __init__(self, monkeypatch, block, fused=False):
		super().__init__(monkeypatch)
		self._block = block
		self._fused = fused

	def build(self, builder, job, options):
		result = super().build(builder, job, options)
		model = ir.load(job["onnx"])
		inner = [node.outputs[0] for kind in ("Conv", "Relu") for node in find(model.graph, self._block, kind)]
		is_fused = len(inner) == 2 and all(len(value.uses()) == 1 for value in inner)
		if find(model.graph, self._block, "Tanh") and (is_fused or not self._fused):
			other_function(model.graph, self._block)
		ir.save(model, job["engine"], format="protobuf")
		return result


def failure(count, path, precision="fp32", **options):
	build = BuildOptions(**options)
	with mismatched("engine differs") as error:
		export_engine(deep(count), torch.randn(2, 4, 5, 5), path, dynamic_axes=BATCH, precision=precision, build=build)
	return str(error.value)


def test_a_fault_in_the_engine_is_traced_to_its_node(engine_path, monkeypatch):
	stand_in = Faulty(monkeypatch, "blocks.25", fused=True)
	verdict = failure(50, engine_path).partition("first parts from ONNX Runtime at")[2]
	assert "Tanh node" in verdict and line_of(Block.forward, "tanh()") in verdict and "(module blocks.25)" in verdict
	assert sum(options.log is not None for options in stand_in.builds) == 8


def test_the_search_works_in_half_precision(engine_path, monkeypatch):
	Faulty(monkeypatch, "blocks.1")
	assert re.search(r"Tanh node.*\(module blocks.1\)", failure(3, engine_path, "fp16"))


def test_with_few_builds_the_answer_is_a_stretch_of_nodes(engine_path, monkeypatch):
	stand_in = Faulty(monkeypatch, "blocks.4")
	assert "first parts" not in failure(8, engine_path, bisect=0)
	own = len(stand_in.builds)
	message = failure(8, engine_path, bisect=2)
	first, last = re.search(r"in 10 nodes\n.*blocks.(\d).*\n.*blocks.(\d)", message).groups()
	assert int(first) <= 4 <= int(last) and len(stand_in.builds) == 2 * own + 2


@pytest.mark.parametrize(("fused", "most"), [(False, 1), (True, 4)])
def test_the_smallest_piece_that_shows_the_fault_is_written(fused, most, engine_path, tmp_path, monkeypatch):
	Faulty(monkeypatch, "blocks.2", fused)
	folder = tmp_path / "report"
	assert f"{folder} has piece.onnx" in failure(5, engine_path, reproducer=folder)
	kinds = [node.op_type for node in ir.load(folder / "piece.onnx").graph if node.op_type != "Identity"]
	assert kinds[-1] == "Tanh" and len(kinds) <= most and ("Conv" in kinds) == fused
	result = run(ir.load(folder / "piece.onnx"), **np.load(folder / "inputs.npz"))
	np.testing.assert_allclose(result, *np.load(folder / "expected.npz").values(), atol=1e-6)
	assert b"test_first_fault.py" not in (folder / "piece.onnx").read_bytes()


@pytest.mark.parametrize("block", ["blocks.6", None])
def test_a_failed_build_that_names_no_node_is_traced_unless_nothing_builds(block, engine_path, monkeypatch, stand_in):

	def build(builder, job, options):
		if block is None or find(ir.load(job["onnx"]).graph, block, "Tanh"):
			raise ExportError("TensorRT could not build the engine.", "Internal Error")
		return stand_in.build(builder, job, options)

	monkeypatch.setattr("torch2trtkit.backend.client.build", build)
	with refused("Internal Error") as error:
		export_engine(deep(10), torch.randn(2, 4, 5, 5), engine_path)
	if block is None:
		assert "begins" not in str(error.value)
	else:
		assert re.search(rf"begins at\n +Tanh.*{line_of(Block.forward, 'tanh()')}.*{block}\)", str(error.value))
