"""The DLA, on stand-ins."""

from dataclasses import replace
from types import SimpleNamespace as Stub

import pytest
import torch
from helpers import BATCH, QUIET, mlp
from stand_in import StandIn

from torch2trtkit import ExportError, export_engine
from torch2trtkit.backend import client, dla


def test_an_export(monkeypatch, engine_path):
	def export(core, precision="fp16", axes=None):
		build = replace(QUIET, dla_core=core)
		return export_engine(model, torch.ones(2, 6), engine_path, precision=precision, dynamic_axes=axes, build=build)

	model = mlp()
	StandIn(monkeypatch)
	monkeypatch.setattr(client, "dla_cores", lambda *_: 2)
	assert [export(core).report.origin for core in (None, 0, 0)] == ["build", "build", "cache"]
	for text, *given in [("no DLA core 2", 2), ("is fp16", 0, "fp32"), ("no dynamic", 0, "fp16", BATCH)]:
		with pytest.raises(ExportError, match=text):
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
