"""The Faster R-CNN example. It starts from timm's ResNet-18, which comes from the Hugging Face Hub."""

import json
import re

import pytest
import torch
from example_data import bad_input, write
from helpers import script_output
from PIL import Image
from torchvision.models import detection

from examples.common.frames import Runner
from examples.fasterrcnn import model as models
from examples.fasterrcnn.annotations import read_annotations
from examples.fasterrcnn.evaluate import evaluate
from examples.fasterrcnn.folder import read_folder
from examples.fasterrcnn.generate import generate
from examples.fasterrcnn.train import FlippedDataset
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
	with bad_input("it has format 2"):
		models.load_weights(path)
	with bad_input("cannot start a resnet18 from"):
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


def coco(*names, **change):
	return {
		"categories": [{"id": 10, "name": "café"}, {"id": 9, "name": "traffic light"}],
		"images": [{"id": n, "file_name": name, "width": 40, "height": 30} for n, name in enumerate(names)],
		"annotations": [
			{"image_id": n, "category_id": 10, "bbox": [4, 6, 10, 20], "iscrowd": 0} | change for n in range(len(names))
		],
	}


@pytest.fixture
def read(tmp_path):
	return lambda files: read_folder(write(tmp_path, files))


@pytest.fixture
def path(tmp_path):
	return tmp_path / "a.json"


def paths(root, samples):
	return [sample.image.relative_to(root).as_posix() for sample in samples]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
	"change", [{}, {"image_id": "0", "category_id": 10.0}, {"bbox": ["4", "6", "10", "20"]}, {"iscrowd": "False"}]
)
def test_annotations_as_tools_write_them(change, encoding, path):
	text = json.dumps(coco("day 1\\a.jpg", **change), ensure_ascii=False, indent=1)
	path.write_text(text, encoding=encoding, newline="\r\n")
	expected = ["traffic light", "café"], [("day 1/a.jpg", (40, 30), [("café", [4, 6, 14, 26], False)])]
	assert read_annotations(path) == expected


def test_annotations_in_another_encoding_are_refused(path):
	path.write_text(json.dumps(coco("a.jpg"), ensure_ascii=False), encoding="cp1252")
	with bad_input(r"a\.json:1: the byte 0xe9 is not UTF-8"):
		read_annotations(path)


@pytest.mark.parametrize(
	("data", "message"),
	[
		(coco("a", bbox=[1, 2, 3]), r"annotations\[0\]: the bbox is \[1, 2, 3\], not \[x, y, width, height\]"),
		(coco("a", bbox=[1, 2, -3, 4]), r"annotations\[0\]: the bbox"),
		(coco("a", bbox=[1, 2, float("nan"), 4]), r"annotations\[0\]: the bbox"),
		(coco("a", bbox=[1, 2, None, 4]), r"annotations\[0\]: the bbox"),
		(coco("a") | {"categories": [{"id": 10, "name": None}]}, r"categories\[0\]: its name is empty"),
		(coco("a", category_id=3), r"annotations\[0\]: the category_id 3 is not listed"),
		(coco("a", image_id=3), r"annotations\[0\]: the image_id 3 is not listed"),
		(coco("a") | {"images": [{"id": 0}]}, r"images\[0\] has no 'file_name'"),
		(coco("a") | {"images": coco("a")["images"] * 2}, r"images\[1\]: the id 0 is used twice"),
		(coco("a") | {"categories": {}}, "categories: it is not a list"),
	],
)
def test_a_bad_item_is_named(data, message, path):
	path.write_text(json.dumps(data))
	with bad_input(f"^{re.escape(str(path))}: {message}"):
		read_annotations(path)


def test_broken_json_and_empty_boxes(path):
	path.write_text('{"images": [],\n"annotations": [,]}')
	with bad_input(r"a\.json:2: not valid JSON"):
		read_annotations(path)
	path.write_text(json.dumps(coco("a", bbox=[1, 2, 0, 4])))
	with pytest.warns(UserWarning, match="1 boxes have no width"):
		assert read_annotations(path).entries[0].boxes == []


@pytest.mark.parametrize(
	("listing", "image"),
	[("annotations/instances_{}2017.json", "{}2017/a.jpg"), ("{}/_annotations.coco.json", "{}/a.jpg")],
)
def test_layouts(listing, image, tmp_path, read):
	files = {"annotations/captions_val2017.json": {"images": [], "annotations": []}}
	for split in ("train", "valid", "test"):
		files |= {listing.format(split): coco("a.jpg"), image.format(split): ""}
	folder = read(files)
	assert paths(tmp_path, folder.train + folder.held_out) == [image.format("train"), image.format("valid")]
	assert folder.names[folder.train[0].objects[0].category] == "café"


@pytest.mark.parametrize(("listed", "image"), [("a.jpg", "valid/A.JPG"), ("val/a.jpg", "Valid/a.jpg")])
def test_an_image_spelled_otherwise_is_not_taken_from_another_split(listed, image, tmp_path, read):
	files = {"train.json": coco("a.jpg"), "train/a.jpg": "", "val.json": coco(listed), image: ""}
	folder = read(files)
	assert paths(tmp_path, folder.train + folder.held_out) == ["train/a.jpg", image]


def test_one_file_holds_out_a_tenth(tmp_path, read):
	names = [f"{number}.jpg" for number in range(20)]
	folder = read({"result.json": coco(*names)} | {f"images/{name}": "" for name in names})
	assert len(folder.held_out) == 2 and len(set(paths(tmp_path, folder.train + folder.held_out))) == 20


@pytest.mark.parametrize(
	("files", "message"),
	[
		({"a.jpg": ""}, "has no JSON file"),
		({"a.json": coco("a.jpg")}, "lists a.jpg, which is not in"),
		({"a.json": coco("a.jpg"), "x/a.jpg": "", "y/a.jpg": ""}, "which may be"),
		({"a.json": coco("a.jpg"), "b.json": coco("a.jpg"), "a.jpg": ""}, "again"),
	],
)
def test_folders_that_cannot_be_used(files, message, read):
	with bad_input(message):
		read(files)


def test_classes_follow_the_weights(tmp_path):
	write(tmp_path, {"val.json": coco("a.jpg"), "a.jpg": ""})
	assert read_folder(tmp_path, ["x", "y", "café", "traffic light"]).held_out[0].objects[0].category == 2
	with bad_input("those of the weights"):
		read_folder(tmp_path, ["café"])


def test_boxes_follow_their_pixels(tmp_path, read):
	image = Image.new("L", (40, 30))
	image.paste(255, (4, 6, 14, 26))
	image.save(tmp_path / "a.png")
	(sample,) = read({"val.json": coco("a.png")}).held_out
	seen = set()
	for pixels, target in map(FlippedDataset([sample], 8).__getitem__, range(8)):
		rows, columns = torch.where(pixels[0] > 127)
		assert target["boxes"].tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
		seen.add(int(columns.min()))
	assert seen == {4, 26}

	image.resize((80, 60)).save(tmp_path / "a.png")
	with bad_input(r"its boxes were drawn on \(40, 30\)"):
		sample.open()
