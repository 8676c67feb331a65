"""Shipped files hold no line of the user's code and no absolute path."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import QUIET, Net, line_of, nodes
from torch import nn

import torch2trtkit
from torch2trtkit import build_engine, export_onnx
from torch2trtkit.artifact.files import Files
from torch2trtkit.artifact.manifest import Manifest
from torch2trtkit.artifact.vectors import Case, load_cases, save_cases
from torch2trtkit.modules import NMS
from torch2trtkit.provenance import source
from torch2trtkit.provenance.redact import redacted


def detect(m, x):
	assert x.min() > -99, "CONFIDENTIAL"
	y = m.head(x * 2)  # CONFIDENTIAL
	return m.nms(y[..., :4].cumsum(-1) * 100, y[..., 4:].sigmoid())  # CONFIDENTIAL: (module head)


def assert_clean(folder):
	shipped = {path.name: path.read_bytes() for path in folder.iterdir()}
	secrets = ["CONFIDENTIAL", "sigmoid()", str(Path(__file__).parent), str(folder), torch.__path__[0]]
	secrets += torch2trtkit.__path__
	assert not [(name, secret) for name, data in shipped.items() for secret in secrets if secret.encode() in data]


@pytest.mark.filterwarnings("ignore")
def test_an_export_ships_only_a_files_name_and_a_line_number(engine_path, built):
	head = nn.Linear(6, 6)
	nn.init.uniform_(head.weight, 0, 0.2)
	model = Net(detect, head=head, nms=NMS(max_detections=4, max_candidates=16, max_rounds=8))
	axes = {"x": {0: (1, 2, 4)}}
	export = built(model, torch.rand(2, 8, 6), dynamic_axes=axes, precision="fp16")
	assert_clean(engine_path.parent)
	place = line_of(detect, "m.nms").removesuffix(" in")
	assert "CONFIDENTIAL" in export.report.nms[0].line
	assert Manifest.read(Files(engine_path, has_engine=True)).report.nms[0].line == f"{place}  (module nms)"
	assert source.of_node(nodes(export.onnx_path, "Sigmoid")[0]) == place


@pytest.mark.builds
def test_the_traces_in_another_exporters_file_are_not_shipped(tmp_path):
	export_onnx(nn.Linear(2, 2), torch.rand(1, 2), tmp_path / "first.onnx", target="rtx")
	model = onnx.load(tmp_path / "first.onnx")
	for part in (model.graph, model.graph.node[0], model.graph.input[0]):
		part.doc_string = f"{__file__}(3): CONFIDENTIAL"
		part.metadata_props.add(key="trace", value="CONFIDENTIAL")
	onnx.helper.set_model_props(model, {"names": "cat, dog", "data": f"trained on {__file__}"})
	onnx.save(model, tmp_path / "found.onnx")
	export = build_engine(tmp_path / "found.onnx", tmp_path / "out" / "model.engine", build=QUIET)
	assert_clean(tmp_path / "out")
	kept = {entry.key: entry.value for entry in onnx.load(export.onnx_path).metadata_props}
	assert kept == {"names": "cat, dog", "data": "trained on test_shipped_files.py"}


def test_what_is_kept_of_a_text(tmp_path):
	place = line_of(detect, "m.head").removesuffix(" in")
	line = str(source.Frame(__file__, int(place.partition(":")[2]), "Net.forward"))
	assert redacted([f"{line}: it overflows"]) == [f"{place}: it overflows"]
	assert redacted("old.py:62 in f:  y = a[1:]  (module b): why\nnext") == "old.py:62  (module b): why\nnext"
	assert redacted(f"no cache {tmp_path / 'a.cache'}: full") == "no cache a.cache: full"
	assert redacted("node '/layer1/conv/Conv', 1/2 and/or a/b/c") == "node '/layer1/conv/Conv', 1/2 and/or a/b/c"

	outputs = {"PyTorch": {}, "ONNX Runtime": {}}
	save_cases(tmp_path / "a.npz", [Case("min", 0, {"x": np.ones(1)}, outputs, clue=line)])
	assert load_cases(tmp_path / "a.npz")[0].clue == place
