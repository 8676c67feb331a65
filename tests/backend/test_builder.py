"""The DLA, and what keeps boxes exact in TensorRT 8's fused regions, on stand-ins."""

from dataclasses import replace
from types import SimpleNamespace as Stub

import pytest
import torch
from helpers import BATCH, QUIET, mlp, refused

from torch2trtkit import export_engine
from torch2trtkit.backend import dla
from torch2trtkit.backend.builder import _configure
from torch2trtkit.backend.weak_typing import ROUNDED, fp32_regions


def test_an_export(stand_in, engine_path):
	def export(core, precision="fp16", axes=None):
		build = replace(QUIET, dla_core=core)
		return export_engine(model, torch.ones(2, 6), engine_path, precision=precision, dynamic_axes=axes, build=build)

	model = mlp()
	assert [export(core).report.origin for core in (None, 0, 0)] == ["build", "build", "cache"]
	for text, *given in [("no DLA core 2", 2), ("is fp16", 0, "fp32"), ("no dynamic", 0, "fp16", BATCH)]:
		with refused(text):
			export(*given)


def test_the_core_is_set_to_build_and_to_load(monkeypatch):
	flags = []
	config = Stub(set_flag=flags.append, can_run_on_DLA=bool)
	trt = Stub(DeviceType=Stub(DLA="dla"), BuilderFlag=Stub(GPU_FALLBACK="gpu"))
	assert "2 of 3 layers" in dla.place_layers(trt, Stub(num_layers=3, get_layer=int), config, 1, True)
	assert [config.default_device_type, config.DLA_core, *flags] == ["dla", 1, "gpu"]
	monkeypatch.setenv("TORCH2TRTKIT_DLA_CORE", "1")
	dla.choose_core(runtime := Stub(num_DLA_cores=2))
	assert runtime.DLA_core == 1


TRT = Stub(float32="float", float16="half", IAlgorithmSelector=object)
SHAPES = {"boxes": (-1, 30, 4), "features": (-1, 256), "deltas": (-1, 4), "anchors": (-1, 4)}


def selected(ends, offered, name="{ForeignNode[a...b]}"):
	tensors = [Stub(name=key, shape=shape, dtype="float") for key, shape in SHAPES.items()]
	layer = Stub(num_outputs=len(tensors), get_output=tensors.__getitem__)
	notes = []
	selector = fp32_regions(TRT, Stub(num_layers=1, get_layer=lambda index: layer), {"boxes", "anchors"}, notes)
	ranges = [[[batch if size < 0 else size for size in SHAPES[end]] for batch in (1, 4, 8)] for end in ends]
	context = Stub(name=name, num_inputs=len(ends) - 1, num_outputs=1, get_shape=ranges.__getitem__)
	choices = [Stub(get_algorithm_io_info=lambda end, dtype=dtype: Stub(dtype=dtype)) for dtype in offered]
	return selector.select_algorithms(context, choices), notes


@pytest.mark.parametrize(
	("ends", "expected"),
	[(["features", "features"], [0, 1]), (["features", "boxes"], [1]), (["deltas", "features"], [1])],
)
def test_a_region_is_half_only_if_nothing_of_its_shapes_is_pinned(ends, expected):
	assert selected(ends, ["half", "float"]) == (expected, [])


def test_a_region_that_must_round_is_reported():
	assert selected(["boxes", "boxes"], ["half"]) == ([], [ROUNDED])
	assert selected(["boxes", "boxes"], ["half"], "a convolution") == ([], [])


@pytest.mark.parametrize(
	("most", "has_boxes", "expected"), [([8, 3, 4], False, []), ([8, 3, 9], False, ["on"]), ([8, 3, 9], True, [])]
)
def test_regions_take_dynamic_shapes_where_two_axes_could_merge(most, has_boxes, expected):
	features = []
	job = dict.fromkeys(("workspace", "optimization_level", "refittable", "int8_flag", "strongly_typed"))
	config = Stub(set_preview_feature=lambda feature, enabled: enabled and features.append(feature))
	job |= {"tf32": True, "has_boxes": has_boxes, "profiles": [{"x": [[1, 3, 4], [1, 3, 4], most]}]}
	trt = Stub(PreviewFeature=Stub(FASTER_DYNAMIC_SHAPES_0805="on"))
	_configure(trt, Stub(create_builder_config=lambda: config), job, [])
	assert features == expected
