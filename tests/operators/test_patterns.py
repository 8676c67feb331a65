"""The reported patterns and their relatives convert, or are refused by their line."""

import patterns
import pytest
import torch
from families import FAMILIES
from helpers import QUIET, line_of, nodes, operators, refused, slow

from torch2trtkit import export_engine, export_onnx, load_engine, load_onnx
from torch2trtkit.spec import targets
from torch2trtkit.torch_compat.eager import ordered_ties

REFUSED = "case_data_dependent_if"
CASES = {name: case for name, case in vars(patterns).items() if name.startswith("case_") and name != REFUSED}
BEYOND_8_5 = ("case_item_as_size", "case_packed_lstm", "case_repeat_interleave_durations")
"""They compare a tensor whose size comes from the data."""
OTHERWISE_ON_8_5 = """
	attention_masks nms packed_lstm pixel_shuffle_norms repeat_interleave_durations roi_align
	topk_large_k uint8_image unique_voxels
"""
"""These take the rules that only old targets have."""
QUICK_FAMILIES = "sizes integers frames doubles masks orders statistics scans scatters patches suppression"
pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta|prototype stage)")


def subject(name, size=10, **settings):
	if name in CASES:
		return CASES[name]()
	return (family := FAMILIES[name](**settings)), family.inputs(size), family.inputs(size * 13 // 10)


def slow_unless(names, quick):
	return [name if name.removeprefix("case_") in quick.split() else slow(name) for name in names]


def is_refused(name, builder):
	return name in BEYOND_8_5 and builder.version.startswith("8.5.")


def assert_agrees(loaded, model, calls, rtol=1e-3, atol=1e-4):
	for args in calls:
		with torch.no_grad(), ordered_ties():
			actual = loaded(*args)
			expected = model(*args)
		if type(expected).__name__ == "Result":
			assert type(actual).__name__ == "Result"
			actual = vars(actual)
			expected = vars(expected)
		if isinstance(model, torch.nn.DataParallel):  # which moves its result to a GPU, if there is one
			expected = expected.cpu()
		torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", [*CASES, *slow_unless(FAMILIES, QUICK_FAMILIES)])
def test_built(name, engine_path, builder, best_status, built):
	model, args, other = subject(name)
	if is_refused(name, builder):
		with refused(r"(?s)patterns.py:\d+ in forward.*size comes from the data"):
			export_engine(model, args, engine_path, samples=[other], build=QUIET)
		return
	built(model, args, samples=[other])
	assert_agrees(load_onnx(engine_path), model, (args, other))
	if best_status == "verified":
		assert_agrees(load_engine(engine_path), model, (args, other), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("name", ["case_packed_lstm", "case_fft_filter", "case_nms", "case_index_add_messages"])
def test_built_in_fp16(name, builder, built):
	if is_refused(name, builder):
		pytest.skip("TensorRT 8.5 cannot build it")
	model, args, other = subject(name)
	built(model, args, samples=[other], precision="fp16")


def lowered(name, target, path, opset=None, **settings):
	model, args, other = subject(name, **settings)
	export_onnx(model, args, path, samples=[other], target=target, opset=opset)
	assert_agrees(load_onnx(path), model, (args, other))
	kinds = operators(path)
	assert not kinds & targets.find(target).missing
	return kinds


@pytest.mark.parametrize("name", slow_unless([*CASES, *FAMILIES], OTHERWISE_ON_8_5))
def test_lowered_for_8_5(name, onnx_path):
	lowered(name, "8.5", onnx_path)


@pytest.mark.parametrize(
	("name", "target", "operator"),
	[
		("scatter_reductions", "10", "ScatterElements"),
		("scatters", "10", "ScatterElements"),
		("suppression", "10", "NonMaxSuppression"),
		("case_roi_align", "10", "RoiAlign"),
		("case_boolean_mask_select", "10", "NonZero"),
		("case_fft_filter", "11.2", "MatMul"),
	],
)
def test_a_target_keeps_the_operators_that_serve(name, target, operator, onnx_path):
	kinds = lowered(name, target, onnx_path)
	assert operator in kinds and "Loop" not in kinds


@pytest.mark.parametrize(("target", "opset", "modes"), [("8.4", None, 1), slow("8.4", None, 4), slow("10", 20, 4)])
def test_grid_sample_is_spelled_out_where_it_is_missing_or_misread(target, opset, modes, onnx_path):
	lowered("grid_samples", target, onnx_path, opset, modes=modes)
	assert all(node.attributes["mode"].value == "nearest" for node in nodes(onnx_path, "GridSample"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_at_ten_times_the_size(name, built):
	model, args, other = subject(name, 100)
	built(model, args, samples=[other])


def test_a_branch_on_a_value_is_refused(refusal):
	case = getattr(patterns, REFUSED)
	model, args, other = case()
	assert line_of(case, "if x.max()") in refusal(model, args, r"torch.where", samples=[other])
