"""The exported forms of `NMS`."""

import pytest
import torch
from helpers import QUIET, Pair, line_of, load_best, nodes, operators, refused
from hypothesis import given
from hypothesis import strategies as st
from nms_cases import apart, assert_is_torchvisions, chain, scene, turned

from torch2trtkit import Axis, ExportError, export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.modules import NMS

PLUGIN = "EfficientNMS_TRT"


def axes(boxes=80):
	sizes = {0: Axis(1, 2, 3, name="batch"), 1: Axis(1, 40, boxes, name="boxes")}
	return {"boxes": sizes, "scores": sizes}


VARIANTS = {
	"plain": ("rtx", False, {"return_indices": True, "max_candidates": 256}),
	"plain, agnostic, few rows": ("rtx", False, {"class_agnostic": True, "max_detections": 5, "iou_threshold": 0.2}),
	"plain, per class, opset 11": ("7.0", True, {"score_threshold": -1, "max_candidates": 256}),
	"plugin": ("8.5", False, {"iou_threshold": 0.25}),
	"plugin, agnostic, few rows": ("10.3", False, {"class_agnostic": True, "max_detections": 5, "iou_threshold": 0.2}),
	"plugin, per class, opset 13": ("8.0", True, {"iou_threshold": 1 / 3}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_form_equals_batched_nms(variant, onnx_path):
	target, per_class, options = VARIANTS[variant]
	nms = NMS(**options)
	export = export_onnx(nms, scene(0, per_class=per_class), onnx_path, dynamic_axes=axes(), target=target)
	form = variant.partition(",")[0]
	assert export.report.nms[0].form == form and len(nodes(onnx_path, PLUGIN)) == (form == "plugin")
	assert not operators(onnx_path) & {"Loop", "NonMaxSuppression", "NonZero"}
	loaded = load_onnx(onnx_path)

	@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 80), st.sampled_from([8, 30, 200]))
	def holds(seed, batch, boxes, extent):
		inputs = scene(seed, batch, boxes, 3, per_class, extent)
		result = loaded(*inputs)
		assert type(result) is type(nms(*inputs))
		assert_is_torchvisions(result, nms, *inputs)
		inputs = turned(inputs[0]), inputs[1]
		torch.testing.assert_close(loaded(*inputs), nms(*inputs), rtol=0, atol=0)

	holds()


def test_the_plugins_attributes(onnx_path):
	export_onnx(NMS(0.5, 0.25, 20), scene(0), onnx_path, target="10.3", precision="fp16")
	(node,) = nodes(onnx_path, PLUGIN)
	written = {name: attribute.value for name, attribute in node.attributes.items()}
	assert 0.5 < written.pop("iou_threshold") < 0.5001 and 0.25 < written.pop("score_threshold") < 0.2501
	flags = {"background_class": -1, "score_activation": 0, "box_coding": 0, "class_agnostic": 0}
	assert written == {"plugin_version": "1", "plugin_namespace": "", "max_output_boxes": 20, **flags}
	assert [value.dtype.name for value in node.outputs] == ["INT32", "FLOAT", "FLOAT", "INT32"]


@pytest.mark.parametrize(
	("target", "options", "reason"),
	[
		("rtx", {}, "no such plugin"),
		("10.3", {"return_indices": True}, "no indices"),
		("8.5", {"class_agnostic": True}, "never class-agnostic"),
		("10.3", {"score_threshold": 0.001}, "from 0.007"),
	],
)
def test_where_the_plugin_does_not_fit(target, options, reason, onnx_path, refusal):
	(spec,) = export_onnx(NMS(**options), scene(0), onnx_path, target=target).report.nms
	assert spec.form == "plain" and reason in spec.reason

	def forward(m, x, y):
		return m.nms(x, y)

	message = refusal(Pair(forward, nms=NMS(form="plugin", **options)), scene(0), reason, target=target)
	assert line_of(forward, "m.nms") in message


@pytest.mark.parametrize(
	("target", "form", "written"), [("10.3", "plain", 0), ("11.4", "auto", 0), ("11.4", "plugin", 1)]
)
def test_either_form_can_be_forced(target, form, written, onnx_path):
	export_onnx(NMS(form=form), scene(0), onnx_path, target=target)
	assert len(nodes(onnx_path, PLUGIN)) == written


def assert_exact_or_told(load, nms, device="cpu"):
	"""For a module with 16 rounds and 100 candidates."""
	strict = load(on_limit="raise")
	lenient = load(on_limit="ignore")
	told = []
	for length in range(1, 61):
		try:
			assert_is_torchvisions(strict(*chain(length)), nms, *chain(length))
		except ExportError as error:
			assert "max_rounds" in str(error)
			told.append(length)
	assert told == list(range(17, 61))
	assert not torch.equal(lenient(*chain(60)).boxes, nms(*chain(60)).boxes)

	assert strict(*apart(100)).count.item() == 2
	with refused("image 0 has over 100 candidates"):
		strict(*apart(101))
	with pytest.warns(RuntimeWarning, match="max_candidates") as caught:
		assert load(on_limit="warn")(*apart(101)).count.item() == 1
		assert load(on_limit="warn").bind(*(part.to(device) for part in apart(101)))().count.item() == 1
	assert [warning.filename for warning in caught] == [__file__] * 2


def limited():
	"""With an example that stays within the limits at every size."""
	boxes, scores = scene(0, classes=1, extent=500)
	return NMS(form="plain", max_candidates=100), (boxes, scores * 0.5)


def test_the_plain_form_is_exact_or_says_so(onnx_path):
	nms, example = limited()
	export_onnx(nms, example, onnx_path, dynamic_axes=axes(110))
	assert_exact_or_told(lambda **options: load_onnx(onnx_path, **options), nms)


def test_enough_rounds_resolve_a_long_chain(onnx_path):
	export_onnx(NMS(), chain(60), onnx_path, target="rtx")
	with refused("chain of over 16 overlapping boxes; raise NMS's max_rounds"):
		load_onnx(onnx_path, on_limit="raise")(*chain(60))
	export_onnx(NMS(max_rounds=60), chain(60), onnx_path, target="rtx")
	assert load_onnx(onnx_path, on_limit="raise")(*chain(60)).count.item() == 30


def test_a_limit_beyond_a_full_result_is_none(onnx_path):
	nms = NMS(max_detections=5, max_candidates=40)
	export_onnx(nms, chain(60), onnx_path, target="rtx")
	assert_is_torchvisions(load_onnx(onnx_path, on_limit="raise")(*chain(60)), nms, *chain(60))


def test_the_plugins_own_limit_is_told_too(onnx_path):
	export_onnx(NMS(), apart(5001), onnx_path, target="10.3")
	with refused("over 5000 candidates; raise NMS's score_threshold"):
		load_onnx(onnx_path, on_limit="raise")(*apart(5001))


def test_more_candidates_than_the_target_sorts(refusal):
	refusal(NMS(max_candidates=4000), apart(5000), "would sort 4000 candidates", target="rtx")


def test_two_calls_and_results_that_the_model_changes(onnx_path):
	def forward(m, x, y):
		first = m.first(x, y)
		second = m.second(first.boxes, first.scores[..., None])
		return {"boxes": second.boxes / 60, "best": second.scores.amax(1)}

	model = Pair(forward, first=NMS(0.7, max_detections=30), second=NMS(0.3, max_detections=30))
	export = export_onnx(model, scene(0), onnx_path, target="10.3")
	assert [spec.name for spec in export.report.nms] == ["nms", "nms1"]
	torch.testing.assert_close(load_onnx(onnx_path)(*scene(1)), model(*scene(1)))


def test_a_model_that_is_captured_with_dynamo(exported):
	model = Pair(lambda m, x, y: m.nms(x.view(int(x.shape[0]), -1, 4), y), nms=NMS())
	batch = {0: Axis(1, 2, 4, name="batch")}
	loaded = exported(model, scene(0), dynamic_axes={"x": batch, "y": batch}, target="rtx")
	assert_is_torchvisions(loaded(*scene(1, 3)), model.nms, *scene(1, 3))


@pytest.mark.filterwarnings("error:no layer is in")
@pytest.mark.parametrize(("form", "precision"), [("plain", "fp32"), ("plain", "fp16"), ("auto", "fp16")])
def test_it_builds(form, precision, builder, built):
	nms = NMS(form=form, max_candidates=256, return_indices=form == "plain")
	export = built(nms, scene(0), dynamic_axes=axes(), precision=precision)
	known = ("has no int64", "timings were not kept", f"No supported formats for node_{PLUGIN}")
	expected = known if builder.version.startswith("8.") else ()
	assert [note for note in export.report.notes if not any(text in note for text in expected)] == []
	loaded = load_best(export)
	for seed in range(12):
		inputs = scene(seed, 1 + seed % 3, 80, extent=20)
		assert_is_torchvisions(loaded(*inputs), nms, *inputs)


@pytest.mark.gpu
def test_an_engine_is_exact_or_says_so(engine_path):
	nms, example = limited()
	export_engine(nms, example, engine_path, dynamic_axes=axes(110), build=QUIET)
	assert_exact_or_told(lambda **options: load_engine(engine_path, **options), nms, "cuda")
