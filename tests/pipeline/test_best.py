import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, QUIET, mlp, refused
from stand_in import StandIn, graph_of, input_types

from torch2trtkit import export_engine, verify_engine

TIMES = {ir.DataType.FLOAT: 4, ir.DataType.BFLOAT16: 3, ir.DataType.FLOAT16: 2}


def by_type(graph):
	return TIMES[input_types(graph, "Gemm")[0]]


def test_the_fastest_is_kept(engine_path, monkeypatch, export_mlp):
	gpu = StandIn(monkeypatch, ms=by_type)
	export = export_mlp(dynamic_axes=BATCH, precision="best")
	assert (export.status, export.report.precision, by_type(graph_of(engine_path))) == ("verified", "fp16", 2)
	assert export.report.candidates[:2] == ["fp32: 4.000 ms", "fp16: 2.000 ms"]
	assert export.report.candidates[-1] == "int8: left out, as it needs real `samples`"
	assert {inputs["x"].shape for _, inputs in gpu.timed} == {(4, 6)}
	assert verify_engine(engine_path).status == "verified"
	assert all(path.name.startswith(engine_path.name) for path in engine_path.parent.iterdir())


def test_a_faster_engine_that_is_wrong_loses(engine_path, monkeypatch, export_mlp):
	StandIn(monkeypatch, capability="7.5", ms=by_type, fault=lambda graph: by_type(graph) < 4)
	export = export_mlp(precision="best")
	assert (export.report.precision, by_type(graph_of(engine_path))) == ("fp32", 4)


def test_int8_competes_where_there_are_samples(engine_path, monkeypatch):
	StandIn(monkeypatch, capability="7.5", ms=lambda graph: 1 if input_types(graph, "QuantizeLinear") else 2)
	samples = list(torch.randn(4, 8, 6))
	export = export_engine(mlp(), samples[0], engine_path, samples=samples, precision="best", tolerance=0.05)
	assert (export.report.precision, export.report.layers) == ("int8", {"int8": 2})


def test_best_needs_a_gpu(engine_path, monkeypatch, refusal, export_mlp):
	refusal(mlp(), torch.randn(2, 6), "Use export_engine", precision="best")
	gpu = StandIn(monkeypatch)
	monkeypatch.setattr("torch2trtkit.backend.client.build", lambda *a: gpu.build(*a) | {"cannot_run": "no driver"})
	with refused("no engine can run here: no driver"):
		export_mlp(precision="best")
	assert not any(engine_path.parent.iterdir())


def test_a_precision_that_the_gpu_lacks(monkeypatch, export_mlp):
	StandIn(monkeypatch, capability="7.5")
	with refused(r"on the Stand-in offers fp32, fp16, int8"):
		export_mlp(precision="bf16")


@pytest.mark.gpu
def test_on_the_gpu(engine_path):
	export = export_engine(mlp(), torch.randn(2, 6), engine_path, precision="best", build=QUIET)
	times = {line.split(":")[0]: float(line.split()[1]) for line in export.report.candidates if line.endswith(" ms")}
	assert export.status == "verified" and times[export.report.precision] == min(times.values())
