"""The forms that some TensorRT gets wrong: each is avoided for just those targets, and the result stays the same."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from helpers import Net, Pair, nodes, operators, refused, run, slow, types
from onnx_files import parse, write
from stand_in import StandIn
from torch import nn

from torch2trtkit import export_onnx
from torch2trtkit.passes import lower
from torch2trtkit.passes.limits import beyond_limits
from torch2trtkit.passes.workarounds import avoid_flaws
from torch2trtkit.spec import targets
from torch2trtkit.spec.flaws import Flaw

RANDOM = np.random.default_rng(0)
TYPES = {"float32": "float", "int32": "int32", "int64": "int64"}
HALF_BATCHES = {"precision": "fp16", "dynamic_axes": {"x": {1: (1, 2, 4)}}}
RELEASES = ["8.5", "8.6", *(f"10.{minor}" for minor in range(17)), *(f"11.{minor}" for minor in range(6))]


def normal(*shape):
	return RANDOM.standard_normal(shape, np.float32)


def whole(low, high, *shape, dtype=np.int64):
	return RANDOM.integers(low, high, shape).astype(dtype)


class Form:
	"""A graph whose inputs are dynamic in the axes that hold 3 elements. `avoided` finds the nodes that must go."""

	def __init__(self, body, inputs, avoided, weights=None, result="float", since="8.5", until="11.5"):
		self.body = body
		self.inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
		self.weights = weights or {}
		self.result = result
		self.avoided = avoided if callable(avoided) else lambda node: node.op_type == avoided
		self.releases = RELEASES[RELEASES.index(since) : RELEASES.index(until) + 1]

	def model(self):
		def declared(name, array):
			sizes = ",".join("n" if size == 3 else str(size) for size in array.shape)
			return f"{TYPES[array.dtype.name]}{f'[{sizes}]' if sizes else ''} {name}"

		inputs = ", ".join(declared(*item) for item in self.inputs.items())
		model = parse(f"({inputs}) => ({self.result}[] y) {{ {self.body} }}", 18, **self.weights)
		return ir.from_proto(onnx.shape_inference.infer_shapes(model))

	def run(self, model):
		return run(model, **self.inputs)

	def lowered(self, target):
		model = self.model()
		target = targets.find(target)
		lower(model, target, target.opset)
		return model

	def is_in(self, model):
		return any(map(self.avoided, model.graph.all_nodes()))


def recurrent(op_type, gates, until, more=""):
	def lacks_a_state(node):
		return node.op_type == op_type and sum(value is not None for value in node.inputs[5:]) < 1 + (gates == 4)

	weights = {"w": normal(2, 4 * gates, 2), "r": normal(2, 4 * gates, 4)}
	inputs = {"x": normal(5, 3, 2)} | ({"h": normal(2, 3, 4)} if more else {})
	body = f'y = {op_type}<hidden_size = 4, direction = "bidirectional">(x, w, r{more})'
	return Form(body, inputs, lacks_a_state, weights, since="10.0", until=until)


def gemm(attributes, bias=", b"):
	def has_factors(node):
		return node.op_type == "Gemm" and {"alpha", "beta"} & node.attributes.keys()

	body = f"y = Gemm<{attributes}>(x, w{bias})"
	weights = {"w": normal(4, 4), "b": normal(4)}
	return Form(body, normal(3, 4), has_factors, weights, since="10.0", until="10.16")


def scatter(reduction, axis, data, indices):
	def is_unsafe(node):
		return node.op_type == "ScatterElements" and node.inputs[1].is_graph_input()

	inputs = {"x": data, "i": indices, "u": normal(*indices.shape)}
	return Form(
		f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, i, u)', inputs, is_unsafe, since="10.0"
	)


def einsum(equation, *operands, until="11.5"):
	def is_refused(node):
		if node.op_type != "Einsum":
			return False
		text = node.attributes["equation"].value
		terms = text.partition("->")[0].replace(".", "").split(",")
		if until == "8.6":
			return "." in text or len(terms) > 2 or node.inputs[0].is_graph_input()
		return result != "float" or text != text.lower() or any(len(set(term)) < len(term) for term in terms)

	inputs = dict(zip("abc", operands))
	result = TYPES[operands[0].dtype.name]
	body = f'y = Einsum<equation = "{equation}">({", ".join(inputs)})'
	return Form(body, inputs, is_refused, result=result, until=until)


def power(base, exponent, *, fixed):
	inputs = {"x": base} | ({} if fixed else {"e": exponent})
	return Form("y = Pow(x, e)", inputs, "Pow", {"e": exponent} if fixed else {}, TYPES[base.dtype.name], until="10.11")


def stft(body, inputs, until="11.5", **weights):
	return Form(body, inputs, "STFT", {"s": np.int64(4), **weights}, until=until)


EXTREME = np.array([[1e3, 999, -1e3, 0], [-200, -300, -201, -np.inf], [0, 1, 2, 3]], np.float32)
LOGITS = {"x": normal(3, 5), "t": np.array([4, 0, 1])}
FORMS = {
	"GRU": recurrent("GRU", 3, "11.5"),
	"RNN": recurrent("RNN", 1, "11.5"),
	"LSTM": recurrent("LSTM", 4, "10.15"),
	"LSTM with one state": recurrent("LSTM", 4, "10.15", ", , , h"),
	"alpha and beta": gemm("alpha = 0.5, beta = -2.0, transB = 1"),
	"beta": gemm("beta = 0.25"),
	"beta of 0": gemm("beta = 0.0"),
	"alpha with no bias": gemm("alpha = 3.0", ""),
	"log-sum-exp": Form("y = ReduceLogSumExp<keepdims = 0>(x, a)", EXTREME, "ReduceLogSumExp", {"a": [-1]}),
	"log-sum-exp of all": Form("y = ReduceLogSumExp(x)", normal(3, 4) * 100, "ReduceLogSumExp"),
	"log-softmax": Form("y = LogSoftmax(x)", EXTREME, "LogSoftmax", since="10.0"),
	"log-softmax of columns": Form("y = LogSoftmax<axis = 0>(x)", normal(3, 4), "LogSoftmax", since="10.0"),
	"negative indices": scatter("add", 0, normal(5), whole(-5, 5, 9)),
	"narrow indices": scatter("mul", 1, normal(3, 5, 4), whole(-5, 5, 2, 7, 2)),
	"int32 indices": scatter("max", -1, normal(3, 4), whole(-4, 4, 3, 6, dtype=np.int32)),
	"integer exponent": Form(
		"y = Pow(x, e)",
		{"x": normal(3, 4), "e": whole(-3, 4, 4)},
		lambda node: node.op_type == "Pow" and node.inputs[1].dtype != ir.DataType.FLOAT,
		until="10.7",
	),
	"integer cube": power(np.array([-1289, 0, 1001]), np.int64(3), fixed=True),
	"float exponent of integers": power(np.array([-7, 0, 9], np.int32), np.float32(6), fixed=True),
	"power of 0": power(np.array([-7, 0, 9]), np.int64(0), fixed=True),
	"any exponent": power(np.array([[-3], [2], [1], [-1]]), np.array([-3, -2, 0, 1, 5, 19]), fixed=False),
	"large exponent": power(np.array([[0], [1], [-1]], np.int32), np.array([0, 64, 129, 1000], np.int32), fixed=False),
	"integer Relu": Form("y = Relu(x)", whole(-9, 9, 3, 4, dtype=np.int32), "Relu", result="int32"),
	"int64 Neg": Form("y = Neg(x)", whole(-(2**40), 2**40, 3), "Neg", result="int64", since="10.0"),
	"diagonal": einsum("ii->i", normal(3, 3), until="10.11"),
	"trace": einsum("ii", normal(4, 4), until="10.11"),
	"diagonals of a batch": einsum("i...ji,jjj->...i", normal(3, 2, 5, 4, 3), normal(4, 4, 4), until="10.11"),
	"capitals": einsum("bIi,bJi->bJI", normal(3, 4, 5), normal(3, 2, 5)),
	"ellipses": einsum("...ij,...jk->...ki", normal(3, 1, 2, 4), normal(3, 5, 4, 2), until="8.6"),
	"three operands": einsum("bn,anm,bm->ba", normal(3, 1), normal(2, 5, 4), normal(3, 4), until="8.6"),
	"integer product": einsum("...ij,jk->...ki", whole(-9999, 9999, 3, 2, 4), whole(-9999, 9999, 4, 5)),
	"integer diagonal": einsum("iij,j->i", whole(-9, 9, 3, 3, 2, dtype=np.int32), whole(-9, 9, 2, dtype=np.int32)),
	"STFT": stft("y = STFT(x, s, w)", normal(3, 35, 1), "10.4", w=normal(8)),
	"STFT with no window": stft("y = STFT<onesided = 0>(x, s, , l)", normal(3, 35, 1), "10.4", l=np.int64(8)),
	"STFT with a window as input": stft("y = STFT(x, s, w)", {"x": normal(3, 35, 1), "w": normal(8)}),
	"complex STFT": stft("y = STFT<onesided = 0>(x, s, , l)", normal(1, 35, 2), l=np.int64(8)),
	**{
		f"{name} window": Form(
			f"s = Shape(x) l = Squeeze(s) w = {name}Window<periodic = {periodic}>(l) y = Mul(x, w)",
			normal(3),
			f"{name}Window",
			until="10.3",
		)
		for name, periodic in (("Hann", 1), ("Hamming", 0), ("Blackman", 1))
	},
	"Hardmax": Form("y = Hardmax<axis = 1>(x)", normal(2, 3, 4).round(), "Hardmax", until="8.6"),
	"CenterCropPad": Form("y = CenterCropPad(x, s)", normal(3, 7), "CenterCropPad", {"s": [6, 4]}),
	"likelihood": Form("y = NegativeLogLikelihoodLoss<ignore_index = 1>(x, t)", LOGITS, "NegativeLogLikelihoodLoss"),
	"cross entropy": Form("y = SoftmaxCrossEntropyLoss(x, t)", LOGITS, "SoftmaxCrossEntropyLoss"),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_avoided_with_the_same_result(name):
	form = FORMS[name]
	expected = form.run(form.model())
	for target in {form.releases[0], form.releases[-1], "10" if "10.0" in form.releases else "8.6"}:
		model = form.lowered(target)
		assert form.is_in(form.model()) and not form.is_in(model)
		assert not list(beyond_limits(model, targets.find(target), model.opset_imports[""]))
		assert not avoid_flaws(model, targets.find(target).flaws)
		actual = form.run(model)
		assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
		np.testing.assert_allclose(actual, expected, rtol=1e-5 * (form.result == "float"), atol=1e-5)


@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form.releases[-1] != RELEASES[-1]])
def test_the_release_that_mends_a_form_keeps_it(name):
	form = FORMS[name]
	assert form.is_in(form.lowered(RELEASES[RELEASES.index(form.releases[-1]) + 1]))


@pytest.mark.parametrize("major", ["7", "8", "10", "11"])
def test_a_major_version_suits_all_its_releases(major):
	bare = targets.find(major)
	for release in (targets.find(f"{major}.{minor}") for minor in range(20)):
		for field in ("missing", "decomposed", "outdated", "restricted", "flaws", "only_fp32"):
			assert getattr(release, field) <= getattr(bare, field)
		assert release.max_opset >= bare.max_opset and release.nms_plugin_confirmed >= bare.nms_plugin_confirmed


def test_only_the_installed_rtx_is_spared_what_it_has_mended():
	flaws = [targets.installed("rtx", version).flaws for version in ("1.4.0", "1.7.1")]
	assert flaws[0] == targets.find("rtx").flaws and Flaw.GRU_STATE in flaws[0] - flaws[1]


def test_log_sum_exp_keeps_infinities():
	x = np.array([[-np.inf, -np.inf], [np.inf, 1], [3e38, 3e38]], np.float32)
	form = Form("y = ReduceLogSumExp<keepdims = 0>(x, a)", x, "ReduceLogSumExp", {"a": [1]})
	np.testing.assert_array_equal(form.run(form.lowered("10")), torch.tensor(x).logsumexp(1))


def test_a_power_of_integers_is_exact_beyond_any_float():
	form = power(np.array([3, -7, 2]), np.array([39, 21, 62]), fixed=False)
	assert form.run(form.lowered("10")).tolist() == [3**39, -(7**21), 2**62]


def test_a_root_of_integers_is_refused():
	with refused("may be a fraction"):
		power(np.array([4, 9]), np.float32(0.5), fixed=True).lowered("10")


def test_the_plugin_gets_vectors_and_no_negative_index():
	form = FORMS["narrow indices"]
	model = form.lowered("jetpack-6.2")
	(node,) = (node for node in model.graph if node.op_type == "ScatterElements")
	model.graph.outputs[0] = node.inputs[1]
	indices = form.run(model)
	assert indices.dtype == np.int64 and indices.shape == (28,) and indices.min() >= 0


def test_a_form_inside_a_branch_is_avoided():
	branches = (
		"then_branch = t () => (float[] u) { u = LogSoftmax(x) }, else_branch = e () => (float[] v) { v = Abs(x) }"
	)
	body = f"m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m) y = If(c) <{branches}>"
	form = Form(body, normal(3, 4), "LogSoftmax")
	model = form.lowered("10")
	assert not form.is_in(model)
	np.testing.assert_allclose(form.run(model), form.run(form.model()), rtol=1e-5)


@pytest.mark.parametrize(("target", "dtype"), [("10", "FLOAT"), ("jetpack-6.1", "FLOAT"), ("10.4", "FLOAT16")])
def test_a_gru_is_half_only_where_that_is_right(target, dtype, onnx_path, assert_converts):
	model = Net(lambda m, x: m.gru(x)[0], gru=nn.GRU(4, 4))
	assert_converts(model, torch.randn(5, 2, 4), [(5, 3, 4)], within=1e-2, target=target, **HALF_BATCHES)
	(gru,) = nodes(onnx_path, "GRU")
	assert gru.inputs[0].dtype.name == gru.inputs[5].dtype.name == dtype
	assert bool(list(beyond_limits(ir.load(onnx_path), targets.find("10.3"), 18))) == (dtype == "FLOAT16")


def test_a_model_gets_the_workarounds(onnx_path, assert_converts):
	def forward(m, x, y):
		return (
			F.cross_entropy(x, y),
			x.logsumexp(1),
			torch.einsum("Ia,IJ", x, x[:, :2]),
			(-y).int().relu(),
			3**y,
			x ** y[0],
		)

	other = torch.randn(4, 5) * 100, torch.tensor([3, 3, 0, 2])
	assert_converts(Pair(forward), (torch.randn(4, 5), torch.tensor([2, 0, 1, 4])), [other], within=1e-3, target="10")
	gone = {"LogSoftmax", "NegativeLogLikelihoodLoss", "ReduceLogSumExp", "Relu", "SoftmaxCrossEntropyLoss"}
	assert not gone & operators(onnx_path)
	assert {*types(onnx_path, "Neg"), *types(onnx_path, "Pow")} <= {"FLOAT"}


@pytest.mark.parametrize(("target", "is_kept"), [("10.12", False), ("10.3", True)])
def test_an_export_for_a_later_release_is_rewritten(target, is_kept, onnx_path, monkeypatch, build_file):
	model = Pair(lambda m, x, y: (x**y).scatter_add(0, y, x.long()))
	export_onnx(model, (torch.arange(4), torch.tensor([2, 0, 1, 1])), onnx_path, target=target)
	StandIn(monkeypatch)
	export = build_file(onnx_path)
	assert not nodes(export.onnx_path, "Pow") and ("as exported" in export.report.opset_reason) == is_kept


@pytest.mark.parametrize("opset", [11, 13])
def test_a_file_with_a_plugin_gets_the_workarounds(opset, onnx_path, stand_in, build_file):
	graph = "(float[2, 3] x) => (float[2, 1] y) { s = ReduceLogSumExp<axes = [1]>(x) y = Scale_TRT(s) }"
	export = build_file(write(onnx_path, graph, opset))
	model = ir.load(export.onnx_path)
	assert not nodes(export.onnx_path, "ReduceLogSumExp")
	model.graph[-1].op_type = "Identity"
	x = normal(2, 3) * 100
	np.testing.assert_allclose(run(model, x=x), torch.tensor(x).logsumexp(1, True), rtol=1e-6)


@pytest.fixture
def with_every_flaw(monkeypatch):
	"""The installed TensorRT gets the forms of older releases, to show that all of it builds."""
	installed = targets.installed
	oldest = targets.find("10.0")

	def flawed(*names):
		target = installed(*names)
		return replace(target, flaws=frozenset(Flaw), missing=target.missing | oldest.missing | {"Hardmax"})

	monkeypatch.setattr(targets, "installed", flawed)


QUICK = ("GRU", "log-sum-exp", "any exponent", "diagonals of a batch", "integer product")


@pytest.mark.builds
@pytest.mark.usefixtures("with_every_flaw")
@pytest.mark.parametrize("name", [n if n in QUICK else slow(n) for n in FORMS])
def test_a_file_with_the_form_is_built(name, onnx_path, builder, best_status, build_file):
	form = FORMS[name]
	if "Scatter" in form.body and not targets.find(builder.target).scatter_reductions:
		pytest.skip("needs a scatter that reduces")
	ir.save(form.model(), onnx_path)
	precision = "fp16" if name.startswith(("GRU", "RNN", "LSTM", "alpha", "beta")) else "fp32"
	export = build_file(onnx_path, samples=[form.inputs], precision=precision)
	assert export.status == best_status and not form.is_in(ir.load(export.onnx_path))


@pytest.mark.usefixtures("with_every_flaw")
def test_zeros_for_a_dynamic_batch_are_built_in_half(built):
	model = Net(lambda m, x: m.lstm(m.gru(x)[0])[0], gru=nn.GRU(4, 4), lstm=nn.LSTM(4, 4))
	built(model, torch.randn(5, 2, 4), **HALF_BATCHES)
