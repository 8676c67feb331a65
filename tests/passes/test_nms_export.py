"""`NMS`, in its exported forms and in PyTorch."""

import pytest
import torch
from helpers import QUIET, Pair, line_of, load_best, nodes, operators, refused
from hypothesis import given
from hypothesis import strategies as st
from nms_cases import apart, assert_is_torchvisions, chain, reference, scene, turned
from torchvision.ops import box_convert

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


def queues(*lengths):
	"""For each of 600 boxes, 7 if it follows another in a queue of one of these lengths."""
	return torch.tensor([[7.0 * (n > 0) for length in lengths for n in range(length)] + [0] * (600 - sum(lengths))])


def suppress(model, follows, labels):
	"""A detector's many rounds, most of which run on the few candidates that are still open."""
	left = torch.where(follows == 7, 2.0, 12.0).cumsum(1)
	boxes = torch.stack([left, left * 0, left + 10, left * 0 + 10], 2)
	return torch.ops.torch2trtkit.suppress.default(boxes, labels * 0, labels < 9, 0.5, 0, 34)


@pytest.mark.builds
@pytest.mark.parametrize("load", [load_onnx, pytest.param(load_engine, marks=pytest.mark.gpu)])
def test_each_candidate_is_right_or_open(load, engine_path):
	model = Pair(suppress)
	labels = torch.zeros(1, 600)
	export_engine(model, (queues(30, 3, 21), labels), engine_path, precision="fp16", build=QUIET)
	assert len(nodes(f"{engine_path}.onnx", "MatMul")) == 4
	loaded = load(engine_path)
	for lengths, still_open in [((34, 9, 20), 0), ((40,), 6), ((24,) * 16, 0), ((24,) * 17, 16)]:
		kept, is_open = loaded(queues(*lengths), labels)
		assert is_open.sum() == still_open
		assert torch.equal(kept[~is_open], model(queues(*lengths), labels)[0][~is_open])


scenes = st.builds(
	scene, st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 60), st.integers(1, 4), st.booleans()
)
modules = st.builds(
	NMS,
	st.sampled_from([0, 0.2, 0.25, 1 / 3, 0.5, 0.7, 1]),
	st.sampled_from([-1, 0, 0.25, 0.5, 2]),
	st.sampled_from([1, 7, 300]),
	class_agnostic=st.booleans(),
	return_indices=st.booleans(),
)


@given(modules, scenes)
def test_it_equals_batched_nms(nms, inputs):
	result = nms(*inputs)
	assert len(result) == 4 + nms.return_indices
	assert_is_torchvisions(result, nms, *inputs)


@given(scenes)
def test_centre_boxes_come_out_as_corners(inputs):
	boxes, scores = inputs
	nms = NMS(box_format="cxcywh")
	assert_is_torchvisions(nms(box_convert(boxes, "xyxy", "cxcywh"), scores), nms, boxes, scores)


def test_any_two_opposite_corners_are_a_box():
	boxes, scores = scene(0)
	nms = NMS(return_indices=True)
	result = nms(turned(boxes), scores)
	assert torch.equal(result.indices, nms(boxes, scores).indices)
	assert torch.equal(result.boxes[0, :9], turned(boxes)[0, result.indices[0, :9]])


@pytest.mark.parametrize("per_class", [False, True])
def test_gradients_are_those_of_indexing(per_class):
	nms = NMS(max_detections=60)
	inputs = [tensor.requires_grad_() for tensor in scene(0, per_class=per_class)]
	result = nms(*inputs)
	ours = result.boxes.square().sum() + (result.scores + 1).square().sum()
	theirs = sum(boxes.square().sum() + (scores + 1).square().sum() for boxes, scores, *_ in reference(nms, *inputs))
	torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))
	assert not nms.state_dict()


def test_pytorch_has_no_limits():
	result = NMS(max_detections=200, return_indices=True, max_candidates=4, max_rounds=1)(*chain(300))
	assert result.indices[0, : int(result.count)].tolist() == list(range(0, 300, 2))


def test_classes_stay_apart_at_negative_coordinates():
	boxes = torch.tensor([[[-30.0, -30, -1, -1]]])
	scores = torch.tensor([[[0.9, 0.8]]])
	assert NMS()(boxes, scores).count.item() == 2


def test_half_boxes_do_not_overflow():
	boxes, scores = scene(1)
	result = NMS()((boxes * 16).half(), scores.half())
	assert result.boxes.dtype == result.scores.dtype == torch.float16
	assert torch.equal(result.boxes.float(), NMS()(boxes * 16, scores).boxes)


@pytest.mark.parametrize(
	"setting", [{"iou_threshold": 45}, {"score_threshold": float("nan")}, {"max_detections": 0}, {"form": "native"}]
)
def test_bad_settings_are_named(setting):
	with pytest.raises(ValueError, match=f"`{next(iter(setting))}` is"):
		NMS(**setting)


def test_scores_in_onnxs_order_are_refused():
	boxes, scores = scene(0)
	with pytest.raises(ValueError, match=r"scores \[B, N, C\], not \[2, 40, 4\] and \[2, 3, 40\]"):
		NMS()(boxes, scores.transpose(1, 2))
