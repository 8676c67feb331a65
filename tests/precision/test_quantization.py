import re
import weakref

import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, Net, assert_matches, line_of, mlp, nodes, skip_without
from stand_in import StandIn, input_types
from torch import nn
from torch.ao import quantization
from torch.utils.data import DataLoader, TensorDataset

from torch2trtkit import ExportError, Metric, Precision, VerificationError, export_engine, load_onnx
from torch2trtkit.precision.borders import slower_than_fp16
from torch2trtkit.spec import targets


def residual():
	def forward(m, x):
		x = m.stem(x).relu()
		return m.head((x + m.b(m.a(x).relu())).relu())

	layers = {name: nn.Conv2d(16, 16, 3, padding=1) for name in ("a", "b", "head")}
	return Net(forward, stem=nn.Conv2d(3, 16, 3), **layers)


def batches(*shape, count=8):
	return [torch.randn(4, *shape) for _ in range(count)]


@pytest.fixture
def int8(checked):
	def export(model, samples, precision="int8", **options):
		return checked(model, samples[0], samples=samples, precision=precision, **options)

	return export


def sources(node):
	return [value.producer() and value.producer().op_type for value in node.inputs]


@pytest.mark.parametrize("target", ["8.5", "10"])
def test_pairs_stand_where_tensorrt_fuses_them(target, onnx_path, int8):
	model = residual()
	assert int8(model, batches(3, 8, 8), target=target).report.layers == {"int8": 4}
	for convolution in nodes(onnx_path, "Conv"):
		assert sources(convolution) == ["DequantizeLinear", "DequantizeLinear", None]
		assert convolution.inputs[1].producer().inputs[1].const_value.shape == (16,)
	(addition,) = nodes(onnx_path, "Add")
	assert sources(addition) == ["DequantizeLinear", "Conv"]
	assert [user.op_type for user in addition.successors()] == ["Relu"]
	assert not any(node.inputs[2].const_value.numpy().any() for node in nodes(onnx_path, "QuantizeLinear"))
	assert_matches(onnx_path, model, torch.randn(4, 3, 8, 8), tolerance=5e-2)


def sensitive(m, x):
	uneven = m.a(x) * m.gain
	return m.c(m.b(uneven))


def sensitive_model():
	"""One input of `b` is a thousand times the others, which one scale cannot serve."""
	gain = torch.tensor([1000.0] + [1] * 15)
	model = Net(sensitive, gain=nn.Parameter(gain), **{name: nn.Linear(16, 16) for name in "abc"})
	model.b.weight.data /= gain
	return model


def test_the_sensitive_layer_falls_back(int8):
	report = int8(sensitive_model(), batches(16)).report
	assert report.layers == {"int8": 2, "fp16": 1}
	(place,) = report.not_quantized
	assert line_of(sensitive, "m.b(") in place and "(module b)" in place


def test_of_two_sensitive_layers_the_one_with_less_work_falls_back(int8):
	model = Net(
		lambda m, x: m.large(x).mean(1) * 8 + m.small(x[:, 0]), large=nn.Linear(64, 64), small=nn.Linear(64, 64)
	)
	model.large.weight.data = 1.2 * model.small.weight.data.flip(0)
	model.large.bias.data = model.small.bias.data * 0
	samples = batches(64, 64)
	error = error_of(int8(model, samples, tolerance=1))
	(fell_back,) = int8(model, samples, tolerance=error * 0.98).report.not_quantized
	assert "module small" in fell_back


@pytest.mark.parametrize(("width", "expected"), [(16, ["4", "2"]), (4, ["4"])])
def test_a_convolution_follows_its_reader_into_fp16_if_it_writes_more_than_it_reads(width, expected, int8):
	clip = nn.Hardtanh(-1e4, 1e4)  # which equalizing cannot pass
	model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, width, 1), clip, nn.Conv2d(width, 4, 1))
	model[2].weight.data[0] *= 1000
	model[4].weight.data[:, 0] /= 1000
	places = int8(model, batches(4, 16, 16)).report.not_quantized
	assert [re.search(r"module (\d)", place)[1] for place in places] == expected
	assert all("would write floats" in place for place in places[1:])


@pytest.mark.parametrize(
	("fell_back", "expected"), [([], []), (["stem"], []), (["a"], ["stem"]), (["b"], ["stem"]), (["head"], ["stem"])]
)
def test_a_fallback_does_not_spread_through_a_residual_addition(fell_back, expected, checked):
	model = residual()
	model.a = nn.Conv2d(16, 4, 1)
	model.b = nn.Conv2d(4, 16, 1)
	model.head = nn.Conv2d(16, 32, 1)
	graph = ir.load(checked(model, torch.randn(1, 3, 8, 8)).onnx_path).graph
	names = dict(zip(("stem", "a", "b", "head"), (node.name for node in graph if node.op_type == "Conv")))
	layers = frozenset(names.values())
	left = layers - {names[one] for one in fell_back}
	assert slower_than_fp16(graph, layers, left) == {names[one] for one in expected}


def classifier():
	def forward(m, x):
		x = m.stem(x).relu()
		x = (x + m.b(m.a(x).relu())).relu()
		return m.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))

	layers = {name: nn.Conv2d(32, 32, 1) for name in ("a", "b")}
	return Net(forward, stem=nn.Conv2d(3, 32, 3), fc=nn.Linear(32, 10), **layers)


LAST_LAYERS = ["int8", Precision("int8", keep_fp32=["fc"])]


@pytest.mark.parametrize("precision", LAST_LAYERS)
def test_the_last_block_writes_int8_whatever_the_classifier_is(precision, onnx_path, int8):
	assert int8(classifier(), batches(3, 8, 8), precision).report.layers["int8"] == (4 if precision == "int8" else 3)
	(pool,) = nodes(onnx_path, "ReduceMean")
	(addition,) = nodes(onnx_path, "Add")
	assert sources(pool)[0] == "DequantizeLinear" and sorted(sources(addition)) == ["Conv", "DequantizeLinear"]


@pytest.mark.parametrize("precision", LAST_LAYERS)
def test_the_pair_before_the_pooling_builds(precision, builder, built):
	if not targets.installed(builder.target, builder.version).int8_convolutions:
		pytest.skip("needs int8 convolutions")
	samples = batches(3, 8, 8)
	export = built(classifier(), samples[0], samples=samples, precision=precision)
	assert export.report.layers["int8"] >= 3


def uneven_model(groups):
	"""The same between convolutions, whose weights can take the gain in."""
	model = nn.Sequential(
		nn.Conv2d(3, 8, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1, groups=groups), nn.Conv2d(8, 8, 1)
	)
	with torch.no_grad():
		for parameter in model[0].parameters():
			parameter[0] *= 50
		model[3].weight[: 8 // groups, 0] /= 50
	return model


@pytest.mark.parametrize("groups", [1, 4])
def test_uneven_channels_are_equalized_before_a_layer_falls_back(groups, onnx_path, int8):
	model = uneven_model(groups)
	report = int8(model, batches(3, 16, 16)).report
	assert report.layers == {"int8": 3} and "closer in range" in report.notes[0]
	assert_matches(onnx_path, model, torch.randn(4, 3, 16, 16).clamp(-2, 2), tolerance=2e-2)


def test_an_equalized_channel_has_room_for_more_than_the_samples_showed(onnx_path, int8):
	model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.ReLU(), nn.Conv2d(2, 2, 1))
	gains = torch.tensor([30.0, 1.0])
	for layer, diagonal in ((model[0], gains), (model[2], 1 / gains)):
		layer.weight.data = diagonal.diag()[..., None, None]
		layer.bias.data = torch.zeros(2)
	ranges = torch.tensor([1, 0.5])[:, None, None]
	report = int8(model, [torch.rand(4, 2, 16, 16) * ranges for _ in range(4)]).report
	assert report.layers == {"int8": 2} and "closer in range" in report.notes[0]
	assert_matches(onnx_path, model, torch.rand(4, 2, 16, 16), tolerance=2e-2)


def test_a_layer_that_matters_little_is_not_equalized(int8):
	"""Its input would lose the headroom that data unlike the samples needs."""
	model = nn.Sequential(uneven_model(1), *(nn.Conv2d(8, 8, 1) for _ in range(5)))
	with torch.no_grad():
		for layer in model[1:]:
			nn.init.dirac_(layer.weight), layer.bias.zero_()
		for layer, index, gain in ((model[0][0], 0, 20), (model[2], 1, 12)):
			layer.weight[index] *= gain
			layer.bias[index] *= gain
		model[0][3].weight[:, 0] /= 20
		model[3].weight[:, 1] /= 12
	notes = int8(model, batches(3, 16, 16), tolerance=0.1).report.notes
	assert "the channels of 1 activations" in notes[0]


@pytest.mark.parametrize("layer", [lambda: nn.Conv2d(64, 8, 1, groups=2, bias=False), lambda: nn.Linear(64, 8)])
def test_the_bias_makes_up_for_the_weights_rounding(layer, onnx_path, int8):
	model = layer()
	samples = [torch.rand(256, 64, *[1] * (model.weight.ndim - 2)) + 1 for _ in range(4)]
	model.weight.data.fill_(0.4)[:, 0] = 127  # all but one round to 0
	int8(model, samples, tolerance=1)
	shift = (load_onnx(onnx_path)(samples[0]) - model(samples[0])).mean()
	assert abs(shift) < 0.5  # of 19 or 38


def smooth_batches(*shape):
	"""Neighbours are nearly equal, as in a photograph."""
	return [torch.randn(64, *[1] * len(shape)) + 0.03 * torch.randn(64, *shape) for _ in range(4)]


@pytest.mark.parametrize(
	("layer", "shape"),
	[
		(lambda: nn.Conv2d(3, 8, 5, 2, 2), (3, 20, 9)),
		(lambda: nn.Conv2d(6, 8, 3, dilation=(2, 1), groups=2), (6, 8, 8)),
		(lambda: nn.Conv1d(8, 8, 3), (8, 40)),
	],
)
@pytest.mark.parametrize("target", ["8.2", "10"])
def test_the_errors_of_a_convolutions_weights_cancel(layer, shape, target, onnx_path, int8):
	model = layer()
	model.weight.data.fill_(0.4).flatten(1)[:, 0] = 127  # the nearest code of all the others is 0
	int8(model, smooth_batches(*shape), tolerance=1, target=target)
	x = smooth_batches(*shape)[0].clamp(-2, 2)
	error = load_onnx(onnx_path)(x) - model(x)
	assert error.norm() < 0.02 * model(x).norm()


def bottleneck():
	def forward(m, x):
		x = torch.max_pool2d(m.stem(x).relu(), 3, 1, 1)
		y = m.c(m.padded(m.a(x).relu()).relu())
		return m.head((x + y).relu())

	layers = {name: nn.Conv2d(32, 32, 1, bias=name != "c") for name in ("a", "c", "head")}
	return Net(forward, stem=nn.Conv2d(3, 32, 3), padded=nn.Conv2d(32, 32, 3, padding=1), **layers)


def error_of(export):
	return max(check.error for check in export.report.checks if check.pair == ("PyTorch", "ONNX Runtime"))


@pytest.mark.parametrize("target", ["8.5", "10"])
def test_a_relu_gets_the_negative_codes_too_before_a_layer_falls_back(target, onnx_path, int8):
	model = bottleneck()
	samples = batches(3, 8, 8)
	error = error_of(int8(model, samples, target=target, tolerance=1))
	assert len(nodes(onnx_path, "Relu")) == 4
	export = int8(model, samples, target=target, tolerance=0.99 * error)
	assert export.report.layers == {"int8": 5} and error_of(export) < 0.8 * error
	assert len(nodes(onnx_path, "Relu")) == 1  # before the padded convolution


@pytest.fixture
def shifting(int8):
	"""The arguments of an export that must shift its ReLUs."""
	model = bottleneck()
	samples = batches(3, 8, 8)
	tolerance = 0.99 * error_of(int8(model, samples, tolerance=1))
	return {"model": model, "args": samples[0], "samples": samples, "precision": "int8", "tolerance": tolerance}


def test_an_engine_that_saturates_otherwise_gets_its_relus_back(shifting, engine_path, monkeypatch):
	gpu = StandIn(monkeypatch, fault=lambda graph: len(input_types(graph, "Relu")) < 4)
	export = export_engine(path=engine_path, **shifting)
	assert (export.status, len(gpu.builds)) == ("verified", 2) and export.report.not_quantized


def test_shifted_relus_are_built(shifting, built):
	assert len(nodes(built(**shifting).onnx_path, "Relu")) == 1


def cosine(expected, actual):
	return torch.cosine_similarity(expected, actual).mean()


@pytest.mark.parametrize(("bound", "layers"), [(0.999, {"int8": 2, "fp16": 1}), (0.1, {"int8": 3})])
def test_a_metric_decides_in_place_of_the_tolerance(bound, layers, onnx_path, int8):
	model = sensitive_model()
	samples = batches(16)
	report = int8(model, samples, tolerance=Metric(cosine, at_least=bound)).report
	assert report.layers == layers
	loaded = load_onnx(onnx_path)
	measured = torch.stack([cosine(model(x), loaded(x)) for x in samples]).mean().item()
	assert bound <= measured == pytest.approx(report.scores["ONNX Runtime"], abs=1e-5)


@pytest.mark.parametrize(
	("metric", "error", "message"),
	[
		(Metric(cosine, at_least=2), VerificationError, "misses the metric"),
		(Metric(lambda expected, actual: float("nan"), at_most=1), VerificationError, "misses the metric"),
		(Metric(lambda expected, actual: expected.missing, at_most=1), ExportError, r"test_quantization.py:\d+"),
		(cosine, ExportError, "Pass Metric"),
	],
)
def test_a_metric_that_cannot_hold_is_refused(metric, error, message, onnx_path, int8):
	with pytest.raises(error, match=message):
		int8(mlp(), batches(6), tolerance=metric)
	assert not onnx_path.exists()


@pytest.mark.parametrize(("samples", "message"), [([], "no `samples`"), ([torch.zeros(4, 6)], "constant")])
def test_int8_needs_real_samples(samples, message, refusal):
	refusal(mlp(), torch.randn(4, 6), message, samples=samples, precision="int8")


def test_a_loader_with_labels_and_a_short_last_batch(onnx_path, checked):
	loader = DataLoader(TensorDataset(torch.randn(30, 6), torch.arange(30)), 4)
	report = checked(mlp(), torch.randn(4, 6), samples=loader, precision="int8", tolerance=0.05).report
	assert report.layers == {"int8": 2}
	assert sum(check.case.startswith("sample 7") for check in report.checks) == 2
	assert load_onnx(onnx_path)(torch.randn(2, 6)).shape == (2, 3)


def test_samples_are_streamed_and_all_are_calibrated_on(onnx_path, checked):
	made = []
	alive = []

	def stream():
		for number in range(100):
			sample = torch.rand(4, 6) * (3 if number == 50 else 1)
			made.append(weakref.ref(sample))
			alive.append(sum(reference() is not None for reference in made))
			yield sample

	report = checked(mlp(), torch.rand(4, 6), samples=stream(), precision="int8").report
	verified = {check.case.split(" (")[0] for check in report.checks if check.case.startswith("sample")}
	assert max(alive) <= 2 and len(verified) == 16 and "sample 50" not in verified
	assert nodes(onnx_path, "QuantizeLinear")[0].inputs[1].const_value.numpy() * 127 > 2


@pytest.mark.parametrize(("pins", "flags"), [([], "engine --fp16 --int8"), (["a"], "engine --int8 --noTF32")])
def test_the_command_for_an_old_target_keeps_pins(pins, flags, int8):
	report = int8(mlp(), batches(6), Precision("int8", pins), target="8.2").report
	assert report.notes[-1].endswith(flags)


def fake_quantized(signed=True):
	codes = {"dtype": torch.qint8, "quant_min": -128, "quant_max": 127, "qscheme": torch.per_tensor_symmetric}
	quantizer = quantization.FakeQuantize.with_args(**codes if signed else {})
	config = quantization.QConfig(quantizer, quantization.default_per_channel_weight_fake_quant)
	model = nn.Sequential(quantizer(), torch.ao.nn.qat.Linear(6, 16, qconfig=config))
	model(torch.randn(64, 6))
	return model.eval().apply(quantization.disable_observer)


@pytest.mark.parametrize(("precision", "target"), [("fp32", "10"), ("int8", "10"), ("int8", "8.5")])
def test_the_models_own_scales_are_kept(precision, target, onnx_path, checked):
	model = fake_quantized()
	checked(model, torch.randn(4, 6), target, precision=precision)
	scales = [node.inputs[1].const_value.numpy().ravel().tolist() for node in nodes(onnx_path, "QuantizeLinear")]
	own = [model[0].scale, model[1].weight_fake_quant.scale]
	assert scales == [pytest.approx(scale.tolist(), rel=1e-3) for scale in own]


def test_asymmetric_quantization_is_spelled_out(onnx_path, checked):
	model = fake_quantized(signed=False)
	assert "computed in float32" in str(checked(model, torch.randn(4, 6)))
	assert_matches(onnx_path, model, torch.randn(4, 6))


def test_a_model_that_still_observes_is_refused(refusal):
	refusal(fake_quantized().apply(quantization.enable_observer), torch.randn(4, 6), "disable_observer")


@pytest.mark.parametrize("precision", ["bf16", "int8", "fp8"])
def test_built(precision, builder, built):
	skip_without(precision, builder)
	model = nn.Sequential(residual(), nn.Flatten(), nn.Linear(576, 16))
	samples = batches(3, 8, 8)
	axes = {"input": BATCH["x"]}
	export = built(model, samples[0], samples=samples, dynamic_axes=axes, precision=precision)
	assert export.report.layers[precision] >= 1
	assert_matches(export.onnx_path, model, torch.randn(3, 3, 8, 8), tolerance=export.report.tolerance)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_carried_quantization_is_built(precision, built):
	built(fake_quantized(), torch.randn(4, 6), precision=precision)


@pytest.mark.parametrize(
	("precision", "target", "offered"), [("bf16", "8.5", "fp32, fp16, int8"), ("fp8", "8.2", "fp32, int8")]
)
def test_a_precision_that_the_target_lacks(precision, target, offered, refusal):
	refusal(mlp(), torch.randn(4, 6), f"TensorRT {target} offers {offered}", precision=precision, target=target)
