"""The Faster R-CNN example. It starts from timm's ResNet-18, which comes from the Hugging Face Hub."""

import re

import pytest
import torch
from helpers import script_output
from torchvision.models import detection

from examples.common.errors import InputError
from examples.common.frames import Runner
from examples.fasterrcnn import model as models
from examples.fasterrcnn.evaluate import evaluate
from examples.fasterrcnn.folder import read_folder
from examples.fasterrcnn.generate import generate
from torch2trtkit.modules import Detections


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (100, 0)])
def test_the_annotations_themselves_score_one(shift, expected, tmp_path):
	generate(tmp_path / "data", 96, train=1, held_out=8)
	folder = read_folder(tmp_path / "data")
	samples = iter(folder.held_out)

	class Known(torch.nn.Module):
		def forward(self, frames):
			objects = next(samples).objects
			boxes = torch.tensor([[one.box for one in objects]])
			classes = torch.tensor([[one.category for one in objects]])
			return Detections(torch.tensor(len(objects)), boxes + shift, torch.ones(classes.shape), classes)

	assert evaluate(Runner(Known(), folder.names), folder) == pytest.approx((expected, expected))


def test_starting_from_coco_keeps_all_but_the_last_layer(monkeypatch):
	published = models.build(models.STOCK, 91)
	model = models.build(models.STOCK, 3)
	monkeypatch.setattr(detection, "fasterrcnn_resnet50_fpn", lambda weights: {"DEFAULT": published}[weights])
	models.load_start(model, models.STOCK, "coco")
	assert model.roi_heads.box_head.fc7.weight.equal(published.roi_heads.box_head.fc7.weight)
	assert model.roi_heads.box_predictor.cls_score.out_features == 3


def test_starting_from_detr_takes_its_backbone(monkeypatch):
	body = models.build(models.STOCK, 3).backbone.body
	model = models.build(models.STOCK, 3)
	state = {f"model.backbone.conv_encoder.model.{key}": value for key, value in body.state_dict().items()}
	state["bbox_predictor.layers.0.bias"] = torch.zeros(256)
	monkeypatch.setattr("timm.models.load_state_dict_from_hf", lambda name: state)
	models.load_start(model, models.STOCK, "detr")
	torch.testing.assert_close(model.backbone.body.state_dict(), body.state_dict(), rtol=0, atol=0)


def test_files_that_are_not_weights(tmp_path):
	torch.save({"format": 2}, path := tmp_path / "weights.pth")
	with pytest.raises(InputError, match="it has format 2"):
		models.load_weights(path)
	with pytest.raises(InputError, match="cannot start a resnet18 from"):
		models.load_start(models.build(models.SMALL, 3), models.SMALL, str(path))


@pytest.mark.builds
def test_quick_and_then_the_scripts(tmp_path, best_status):
	printed = script_output("examples.fasterrcnn", "--quick", "--out", tmp_path)
	pytorch, exported = map(float, re.findall(r"mAP@0\.5 (\S+)", printed))
	assert pytorch > 0.3 and abs(exported - pytorch) <= 0.01 and re.search(rf"status +{best_status}", printed)
	assert (tmp_path / "detections.png").exists() and re.search(r"layers +\d\d in fp16", printed)

	options = ["--weights", tmp_path / "weights.pth", "--onnx", tmp_path / "model.engine"]
	assert float(script_output("examples.fasterrcnn.evaluate", *options).split()[1]) == pytest.approx(pytorch, abs=0.01)
	image = max(read_folder(tmp_path / "shapes-128").held_out, key=lambda sample: len(sample.objects)).image
	printed = script_output("examples.fasterrcnn.detect", image, *options, "--output", tmp_path / "drawn.png")
	assert re.search(r"drew [1-9]", printed)
