"""An fp16 export that misses its tolerance finds the nodes at fault, and "best" finds the fastest precision."""

import math
import re
from contextlib import nullcontext

import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, QUIET, Net, convnet, line_of, mlp, nodes, refused, run_rounded
from hypothesis import given
from hypothesis import strategies as st
from stand_in import StandIn, graph_of, input_types
from torch import nn

from torch2trtkit import BuildOptions, Precision, VerificationError, export_engine, export_onnx, verify_engine
from torch2trtkit.precision.search import TRIES, fewest, rank

X = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))
FLOAT = ir.DataType.FLOAT
HALF = ir.DataType.FLOAT16


def cancelling(m, x):
	shifted = m.a(x) + 900
	centred = shifted - shifted.mean(-1, keepdim=True)
	return m.b(centred).tanh()


def cancelling_model():
	return Net(cancelling, a=nn.Linear(6, 16), b=nn.Linear(16, 16))


def test_only_the_nodes_that_cancel_go_back_to_fp32(onnx_path, fp16):
	report = fp16(cancelling_model(), torch.randn(4, 6)).report
	graph = graph_of(onnx_path)
	assert input_types(graph, "Gemm") == [HALF, HALF] and input_types(graph, "Tanh") == [HALF]
	assert input_types(graph, "Add") == input_types(graph, "Sub") == [FLOAT]
	lines = [line_of(cancelling, text) for text in ("+ 900", "shifted.mean")]
	assert [place.partition(" in ")[0] + " in" for place in sorted(report.kept_fp32)] == lines
	assert report.layers == {"fp16": 2}


@pytest.mark.gpu
def test_the_engine_confirms_the_repair(engine_path):
	export = export_engine(cancelling_model(), torch.randn(4, 6), engine_path, precision="fp16", build=QUIET)
	assert (export.status, export.report.layers) == ("verified", {"fp16": 2})


def test_the_cpu_rounds_and_overflows_between_half_nodes(onnx_path, fp16):
	fp16(Net(lambda m, x: (x * x).sqrt()), torch.rand(3) + 1)
	x = torch.tensor([0.1, 3.3, 300])
	result = run_rounded(onnx_path, x=x)
	assert result.tolist() == (x.half() * x.half()).sqrt().tolist() and result[2] == math.inf


@given(
	st.integers(1, 400).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=3)))
)
def test_the_search_finds_exactly_the_faulty_parts(case):
	parts = [str(n) for n in range(case[0])]
	faulty = set(map(str, case[1]))
	tries = []

	def error(reduced):
		tries.append(reduced)
		return math.hypot(*(1 if part in faulty else 1e-4 for part in reduced))

	ranked = list(rank(parts, error, 0, 0.01))
	assert len(tries) <= TRIES
	assert set(fewest(ranked, lambda kept: error(set(parts) - set(kept)) <= 0.01)) == faulty


@pytest.mark.parametrize("entry", [lambda m: "body.1", lambda m: "*.1", lambda m: m.body[1], lambda m: Net])
def test_a_pinned_module_is_fp32_with_all_inside_it(entry, onnx_path):
	model = nn.Sequential()
	model.body = nn.Sequential(nn.Linear(6, 6), mlp(), nn.Linear(3, 3))
	precision = Precision("fp16", keep_fp32=[entry(model)])
	report = export_onnx(model, X, onnx_path, precision=precision, target="10").report
	assert input_types(graph_of(onnx_path), "Gemm") == [HALF, FLOAT, FLOAT, HALF]
	assert all("body.1" in place and "keep_fp32" in place for place in report.kept_fp32)


def test_a_convolution_can_be_pinned_after_it_takes_in_its_batch_norm(onnx_path):
	precision = Precision("fp16", ["body.0", "body.1"])
	report = export_onnx(convnet(), torch.randn(2, 3, 9, 9), onnx_path, precision=precision, target="10").report
	assert input_types(graph_of(onnx_path), "Conv") == [FLOAT, HALF]
	assert any("no effect on 'body.1'" in note for note in report.notes)


@pytest.mark.parametrize(("entry", "message"), [("c", "not in the model"), (nn.Conv2d, "Conv2d"), (3, "no module")])
def test_a_pin_that_names_nothing_is_refused(entry, message, refusal):
	refusal(mlp(), X, message, precision=Precision("fp16", [entry]))


def test_a_pinned_layer_is_built_without_tf32(stand_in, export_mlp):
	for precision in ("fp16", Precision("fp16", ["a"]), Precision("fp32", ["a"])):
		export = export_mlp(precision=precision)
		assert ("must not use TF32" in str(export)) != stand_in.builds[-1].tf32
	assert [options.tf32 for options in stand_in.builds] == [True, False, False]


@pytest.mark.parametrize(
	("fault", "cause", "evidence"),
	[(0.5, "with an error of", "tolerance 0.01"), (math.nan, "nan instead of", "nan instead of")],
)
def test_an_engine_that_misses_is_built_again(fault, cause, evidence, engine_path, monkeypatch, capsys):
	gpu = StandIn(monkeypatch, fault=lambda graph: fault if input_types(graph, "Softmax") == [HALF] else 0)
	model = Net(lambda m, x: m.a(x).softmax(-1), a=nn.Linear(6, 16))
	export = export_engine(model, X, engine_path, precision="fp16")
	assert (export.status, len(gpu.builds), export.report.layers) == ("verified", 2, {"fp16": 1})
	assert [node.inputs[0].dtype for node in nodes(export.onnx_path, "Softmax")] == [FLOAT]
	assert "the engine missed" in export.report.kept_fp32[0] and not export.report.failures
	assert any("an earlier engine failed" in note and cause in note for note in export.report.notes)
	assert re.search(rf"Build 1 of at most 3 failed its check: .*\n  output on .*{evidence}", capsys.readouterr().err)


def test_an_engine_that_stays_wrong_is_refused_after_three_builds(engine_path, monkeypatch):
	gpu = StandIn(monkeypatch, fault=lambda graph: 0.5)
	model = Net(lambda m, x: m.a(x).softmax(-1).exp(), a=nn.Linear(6, 16))
	with pytest.raises(VerificationError):
		export_engine(model, X, engine_path, precision="fp16", build=BuildOptions(bisect=0))
	assert len(gpu.builds) == 3 and not engine_path.exists()


@pytest.mark.parametrize("tf32", [True, False])
def test_a_float32_engine_that_misses_is_built_once_more_without_tf32(tf32, engine_path, monkeypatch):
	gpu = StandIn(monkeypatch, fault=lambda graph: 0.1 if len(gpu.builds) == 1 else 0)
	model = nn.Linear(6, 16)
	build = BuildOptions(tf32=tf32, bisect=0)
	with nullcontext() if tf32 else pytest.raises(VerificationError):
		assert export_engine(model, X, engine_path, build=build).status == "verified"
	assert [options.tf32 for options in gpu.builds] == ([True, False] if tf32 else [False])


TIMES = {FLOAT: 4, ir.DataType.BFLOAT16: 3, HALF: 2}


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
	refusal(mlp(), X, "Use export_engine", precision="best")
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
