"""The YOLOv4-tiny example."""

import re

import pytest
import torch
from helpers import script, script_output
from PIL import Image
from torchvision.ops import box_convert

from examples.common.errors import InputError
from examples.common.frames import DEVICE
from examples.common.pictures import open_image
from examples.yolov4tiny import __main__ as example
from examples.yolov4tiny.evaluate import evaluate
from examples.yolov4tiny.folder import read_folder
from examples.yolov4tiny.generate import generate
from examples.yolov4tiny.images import letterbox
from examples.yolov4tiny.loss import assign
from examples.yolov4tiny.model import YoloV4Tiny
from examples.yolov4tiny.runner import choose_runner
from torch2trtkit.spec import targets


def output(name, *arguments):
	return script_output(f"examples.yolov4tiny{name}", *arguments)


def test_it_is_darknets_network():
	network = YoloV4Tiny([str(number) for number in range(80)]).eval()
	assert sum(parameter.numel() for parameter in network.parameters()) == 6_056_606
	boxes, scores = network.decode(network(torch.rand(1, 3, 416, 416)))
	assert (boxes.shape, scores.shape) == ((1, 2535, 4), (1, 2535, 80))


def test_an_object_is_taught_to_the_predictions_of_its_cell():
	network = YoloV4Tiny(["a"])
	box = torch.tensor([100.0, 300, 50, 66])
	image, target, prediction = assign(network, box_convert(torch.stack([box * 0, box])[None], "cxcywh", "xyxy"))
	assert image.tolist() == [0, 0] and target.tolist() == [1, 1]
	at_rest = network.decode(torch.zeros(1, 2535, 6))[0]
	assert at_rest[0, prediction].round().tolist() == [[112, 304, 81, 82], [104, 296, 37, 58]]


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (40, 0)])
def test_the_labels_themselves_score_one(shift, expected, tmp_path):
	generate(tmp_path / "data", 96, train=1, held_out=8)
	folder = read_folder(tmp_path / "data")
	samples = iter(folder.held_out)

	def decode(_):
		sample = next(samples)
		placed = letterbox(open_image(sample.image), 64)
		labels = torch.tensor(sample.labels).view(1, -1, 5)
		boxes = box_convert(labels[..., 1:] * placed.scale + placed.offset + shift, "xyxy", "cxcywh")
		return boxes.to(DEVICE), (labels[..., :1] == torch.arange(4)).float().to(DEVICE)

	network = YoloV4Tiny(folder.names, 64)
	network.decode = decode
	assert evaluate(choose_runner(network), folder) == pytest.approx((expected, expected), abs=0.02)


def test_a_bad_label_ends_a_script_with_one_line(tmp_path):
	Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
	(tmp_path / "a.txt").write_text("\n0 0.5 0.5\n")
	run = script("examples.yolov4tiny.train", "--data", tmp_path, "--weights", tmp_path / "weights.pth")
	assert run.returncode == 1 and run.stderr.startswith(f"error: {tmp_path / 'a.txt'}:2: ")


@pytest.mark.parametrize(
	("installed", "message"),
	[("rtx", "has no such plugin. Leave `plugin` out"), ("8.5", "no-data"), ("10", "no-data")],
)
def test_the_plugin_is_tried_before_the_data_is_read(installed, message, tmp_path, monkeypatch):
	monkeypatch.setattr("torch2trtkit.pipeline.export.default_target", lambda: targets.find(installed))
	monkeypatch.setattr("sys.argv", ["yolo", "--nms", "plain", "plugin", "--data", str(tmp_path / "no-data")])
	with pytest.raises(InputError, match=message):
		example.main()


@pytest.mark.builds
def test_quick_and_then_each_script(tmp_path, best_status):
	printed = output("", "--quick", "--out", tmp_path)
	pytorch, exported = map(float, re.findall(r"mAP@0\.5 (\S+)", printed))
	assert pytorch > 0.3 and abs(exported - pytorch) <= 0.01 and re.search(rf"status +{best_status}", printed)
	assert (tmp_path / "auto.engine").exists() and (tmp_path / "detections.png").exists()

	weights = ["--weights", tmp_path / "weights.pth"]
	onnx = tmp_path / "jetson.onnx"
	options = "--target", "jetpack-4.6", "--precision", "fp32", "--batch", 2
	printed = output(".export", *weights, "--engine", onnx, *options)
	assert "EfficientNMS_TRT" in printed and "--maxShapes=frames:2x4096x4096x3" in printed
	assert float(output(".evaluate", *weights, "--onnx", onnx).split()[1]) == pytest.approx(pytorch, abs=0.01)

	image = max(read_folder(tmp_path / "shapes-128").held_out, key=lambda sample: len(sample.labels)).image
	assert re.search(r"drew [1-9]", output(".detect", image, *weights, "--output", tmp_path / "drawn.png"))
	drawn = open_image(tmp_path / "drawn.png")
	original = open_image(image)
	assert drawn.size == original.size and drawn.tobytes() != original.tobytes()
