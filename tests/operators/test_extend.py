"""A user's own operator, as a translation and as a plugin; and whose fault a crash is."""

import json
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import onnx_ir as ir
import pytest
import torch
from helpers import BATCH, QUIET, ROOT, Net, assert_matches, line_of, nodes, refused
from stand_in import graph_of
from torch import nn

from torch2trtkit import export_engine, load_engine, register_translation
from torch2trtkit.backend import plan
from torch2trtkit.operators import extend
from torch2trtkit.operators.rewrites.rules import RULES
from torch2trtkit.passes import order

PLUGIN = ROOT / "tests" / "scale_plugin.py"


@torch.library.custom_op("tests::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
	return torch.from_numpy(x.numpy(force=True) * factor)


scale.register_fake(lambda x, factor: torch.empty_like(x))


def forward(m, x):
	return m.last(scale(m.first(x), 2.5))


def case():
	return Net(forward, first=nn.Linear(6, 8), last=nn.Linear(8, 2)), torch.randn(2, 6)


@pytest.fixture(autouse=True)
def no_translations(monkeypatch):
	monkeypatch.setattr(extend, "_rules", {})


def test_without_a_translation_the_error_offers_one(refusal):
	message = refusal(*case(), r"(?s)tests.scale has no ONNX form.*register_translation")
	assert line_of(forward, "scale(") in message


@pytest.mark.parametrize("operator", [scale, torch.ops.tests.scale])
def test_a_translation_may_use_what_is_rewritten(operator, assert_converts):
	register_translation(operator, lambda x, factor: x[..., None].cumprod(-1)[..., 0] * factor)
	assert_converts(*case(), [(7, 6)], dynamic_axes=BATCH)


def test_a_wrong_translation_is_caught_at_its_line(mismatch):
	register_translation(scale, lambda x, factor: x + factor)
	assert line_of(forward, "scale(") in mismatch(*case(), "first part")


@pytest.mark.parametrize(("function", "message"), [(lambda x, factor: None, "returns nothing"), (abs, "TypeError")])
def test_a_translation_that_fails_names_the_line(function, message, refusal):
	register_translation(scale, function)
	assert line_of(forward, "scale(") in refusal(*case(), message)


@pytest.mark.parametrize("arguments", [("tests::scale", torch.mul), (torch.ops.aten.add, torch.mul), (scale, nn.ReLU)])
def test_what_cannot_be_registered(arguments):
	with refused(r"not one operator|not a function"):
		register_translation(*arguments)


def test_a_plugin_with_the_name_of_an_onnx_operator_gets_a_warning(recwarn):
	register_translation(scale, torch.mul, plugin="MyShrink")
	assert not recwarn
	register_translation(scale, torch.mul, plugin="Shrink")
	(warning,) = recwarn
	assert "Shrink is also an ONNX operator" in str(warning.message) and warning.filename == __file__


@pytest.mark.parametrize(
	("logged", "remedy"),
	[("IPluginCreator not found in Plugin Registry", "--plugin"), ("Cuda Runtime (out of memory)", "free memory")],
)
def test_an_engine_that_lacks_its_plugin_says_how_to_name_it(logged, remedy, monkeypatch):
	library = MagicMock()
	library.log.errors = [logged]
	library.trt.Runtime().deserialize_cuda_engine.return_value = None
	monkeypatch.setattr(plan, "load", lambda package: library)
	with refused(r"cannot load model\.engine") as error:
		plan.Plan(b"", MagicMock(), "model.engine")
	assert remedy in error.value.remedy


@pytest.mark.parametrize("target", ["8.5", "10"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_onnx_file_of_a_plugin_holds_the_translation(target, precision, onnx_path, checked):
	register_translation(scale, torch.mul, plugin="Scale")
	net, x = case()
	checked(net, x, target, dynamic_axes=BATCH, precision=precision)
	assert len(nodes(onnx_path, "Mul")) == 1
	assert_matches(onnx_path, net, torch.randn(7, 6), tolerance=1e-2)


def test_tensorrt_gets_the_plugin_in_place_of_the_translation(engine_path, monkeypatch, stand_in):
	monkeypatch.setattr("torch2trtkit.backend.client.build", lambda *a: stand_in.build(*a) | {"cannot_run": "no GPU"})
	register_translation(scale, torch.mul, plugin="Scale", version="2", namespace="mine")
	export_engine(*case(), engine_path)
	first, plugin, last = graph_of(engine_path)
	assert (first.op_type, plugin.op_type, last.op_type) == ("Gemm", "Scale", "Gemm") and len(plugin.inputs) == 1
	fields = {name: attribute.value for name, attribute in plugin.attributes.items()}
	assert fields == {"factor": 2.5, "plugin_version": "2", "plugin_namespace": "mine"}
	assert plugin.outputs[0].dtype == ir.DataType.FLOAT


@pytest.mark.builds
def test_the_parser_finds_the_plugin_and_gives_it_its_fields(builder, engine_path, tmp_path, monkeypatch):
	if not builder.rtx:
		pytest.skip("the creator in these tests is for TensorRT-RTX")
	monkeypatch.setenv("PLUGIN_FIELDS", str(fields := tmp_path / "fields.json"))
	register_translation(scale, torch.mul, plugin="Scale")
	options = replace(QUIET, plugins=[PLUGIN], log=tmp_path / "build.log")
	with refused():
		export_engine(*case(), engine_path, build=options)
	assert json.loads(fields.read_text()) == {"factor": [2.5]}


@torch.library.custom_op("tests::gelu", mutates_args=())
def gelu(x: torch.Tensor, type_id: int) -> torch.Tensor:
	return nn.functional.gelu(x, approximate="tanh")


gelu.register_fake(lambda x, type_id: torch.empty_like(x))


@pytest.mark.gpu
def test_an_engine_runs_one_of_nvidias_plugins(builder, engine_path):
	if builder.rtx:
		pytest.skip("TensorRT-RTX has no plugin library")
	plugin = "CustomGeluPluginDynamic"
	register_translation(gelu, lambda x, type_id: nn.functional.gelu(x, approximate="tanh"), plugin=plugin)
	net = Net(lambda m, x: gelu(m.first(x), 0), first=nn.Linear(6, 8))
	assert export_engine(net, torch.randn(2, 6), engine_path, dynamic_axes=BATCH, build=QUIET).status == "verified"
	assert plugin.encode() in engine_path.read_bytes()
	assert_matches(load_engine(engine_path), net, torch.randn(7, 6), tolerance=1e-2)


@pytest.mark.builds
def test_the_log_of_a_sound_build_is_kept_only_on_request(export_mlp, tmp_path, monkeypatch):
	monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
	for log in (None, tmp_path / "logs" / "build.log"):
		export_mlp(build=replace(QUIET, log=log))
	assert list(tmp_path.rglob("*.log")) == [log] and "[VERBOSE]" in log.read_text()


@pytest.mark.builds
def test_a_missing_plugin_names_the_line_and_keeps_the_log(engine_path, tmp_path, monkeypatch):
	monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
	register_translation(scale, torch.mul, plugin="Scale")
	with refused(r"(?s)cannot parse.*BuildOptions\(plugins") as error:
		export_engine(*case(), engine_path, build=QUIET)
	assert line_of(forward, "scale(") in str(error.value)
	log = Path(re.search(r"log is in (.+)", str(error.value))[1])
	assert "[ERROR]" in log.read_text() and "Scale" in log.read_text()


@pytest.mark.builds
def test_a_library_that_cannot_be_loaded(export_mlp, tmp_path):
	(library := tmp_path / "libscale.so").write_text("no library")
	with refused(r"plugin library .*libscale.so cannot be loaded"):
		export_mlp(build=replace(QUIET, plugins=[library]))


OURS = "The fault is in torch2trtkit"
LINE = r"test_extend\.py:\d+.*x\.cos\(\)"


def cosine():
	return Net(lambda m, x: x.cos())


def test_a_rule_that_crashes_owns_up(monkeypatch, refusal):
	monkeypatch.setitem(RULES, torch.ops.aten.cos.default, lambda context, x: {}["slip"])
	monkeypatch.setattr("torch2trtkit.provenance.source.of_exception", lambda *_: None)  # as if the rule were in ours
	refusal(cosine(), torch.rand(3), rf"(?s){LINE}.*{OURS}.*KeyError: 'slip'")


def test_a_pass_that_crashes_owns_up(monkeypatch, exported):
	def crash(model):
		for node in model.graph:
			node.attributes["slip"]

	monkeypatch.setattr(order, "write_out_defaults", crash)
	with refused(rf"(?s){OURS}.*{LINE}.*KeyError: 'slip'") as error:
		exported(cosine(), torch.rand(3))
	assert isinstance(error.value.__cause__, KeyError)
