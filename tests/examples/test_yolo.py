"""The YOLOv4-tiny example, and its reader of folders in YOLO's text format."""

import re

import pytest
import torch
from example_data import bad_input, write
from helpers import script, script_output
from PIL import Image
from torchvision.ops import box_convert

from examples.common.frames import DEVICE
from examples.common.pictures import open_image
from examples.yolov4tiny import __main__ as example
from examples.yolov4tiny.evaluate import evaluate
from examples.yolov4tiny.folder import Sample, read_folder
from examples.yolov4tiny.generate import generate
from examples.yolov4tiny.images import AugmentedDataset, letterbox
from examples.yolov4tiny.labels import read_labels
from examples.yolov4tiny.loss import assign
from examples.yolov4tiny.model import YoloV4Tiny
from examples.yolov4tiny.runner import choose_runner
from examples.yolov4tiny.train import train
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
	("installed", "message"), [("rtx", "has no such plugin. Leave `plugin` out"), ("8.5", "no-data"), ("10", "no-data")]
)
def test_the_plugin_is_tried_before_the_data_is_read(installed, message, tmp_path, monkeypatch):
	monkeypatch.setattr("torch2trtkit.pipeline.export.default_target", lambda: targets.find(installed))
	monkeypatch.setattr("sys.argv", ["yolo", "--nms", "plain", "plugin", "--data", str(tmp_path / "no-data")])
	with bad_input(message):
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


TEXT = "0 0.5 0.5 0.5 0.25\n1 0.25 0.75 0.5 0.5\n"
LABELS = [(0, 0.25, 0.375, 0.75, 0.625), (1, 0, 0.5, 0.5, 1)]


@pytest.fixture
def read(tmp_path):
	return lambda files: read_folder(write(tmp_path, files))


def counts(samples):
	return {sample.image.name: len(sample.labels) for sample in samples}


@pytest.mark.parametrize(
	"data",
	[
		TEXT.replace("\n", "\r\n").encode(),
		TEXT.replace("\n", "\r").encode(),
		TEXT.replace("\n", "\r\r\n").encode(),
		TEXT.encode("utf-8-sig"),
		TEXT.encode() * 2,
		"\n  0\t0.5  .5\xa05e-1 0.25 \n\n# café\n1.0 0.25 0.75 0.5 0.5  # the second".encode(),
	],
)
def test_labels_as_people_save_them(data, tmp_path):
	(tmp_path / "a.txt").write_bytes(data)
	assert read_labels(tmp_path / "a.txt") == LABELS


@pytest.mark.parametrize("name", ["a.txt", "b.jpg.txt", "classes.txt"])
@pytest.mark.parametrize(
	("encoding", "message"), [("utf-16", "1: the byte 0xf[ef]"), ("cp1252", "3: the byte 0xe9")], ids=str
)
def test_a_file_that_is_not_utf_8_is_named_and_never_passed_over(name, encoding, message, tmp_path):
	write(tmp_path, {"a.jpg": "", "a.txt": TEXT, "b.jpg": ""})
	(tmp_path / name).write_text(f"{TEXT}# café", encoding=encoding)
	with bad_input(f"{name}:{message} is not UTF-8. Save the file as UTF-8"):
		read_folder(tmp_path)


@pytest.mark.parametrize(
	("line", "message"),
	[
		("0 0.5 0.5 0.5", "not 4 fields"),
		("0 0.1 0.1 0.2 0.1 0.2 0.2", "polygons"),
		("0 0,5 0,5 0,5 0,5", "decimals with a point"),
		("cat 0.5 0.5 0.5 0.5", "'cat' is not a number"),
		("0 nan 0.5 0.5 0.5", "'nan' is not a number"),
		("-1 0.5 0.5 0.5 0.5", "whole number from 0"),
		("2 0.5 0.5 0.5 0.5", "the classes are 0 to 1"),
		("0 120 80 30 40", "not in pixels"),
		("0 0.5 0.5 0 0.5", "more than 0"),
	],
)
def test_a_bad_line_is_named_by_file_and_number(line, message, tmp_path):
	(tmp_path / "a.txt").write_bytes(f"{TEXT}\n{line}\n".replace("\n", "\r\n").encode())
	with bad_input(f"^{re.escape(str(tmp_path / 'a.txt'))}:4: .*{message}"):
		read_labels(tmp_path / "a.txt", classes=2)


@pytest.mark.parametrize(
	("image", "label", "names"),
	[
		("images/{}/", "labels/{}/", {"data.yaml": "names:\n  1: no\n  0: café\n"}),
		("{}/Images/", "{}/labels/", {"data.yaml": "nc: 2\nnames: [café, 'no']\n"}),
		("{}/", "{}/", {"obj.names": "café\r\nno\r\n\r\n"}),
		("{}/", "{}/", {"train/classes.txt": "café\nno"}),
	],
)
def test_layouts(image, label, names, read):
	images = [("train", "a.v1.JPG"), ("train", "bare.png"), ("train", "._a.jpg"), ("valid", "b.jpg"), ("test", "c.jpg")]
	files = {image.format(split) + name: "" for split, name in images}
	files |= {label.format("train") + "a.v1.txt": TEXT, label.format("valid") + "b.txt": TEXT[:19]}
	folder = read(files | names)
	assert folder.names == ["café", "no"]
	assert (counts(folder.train), counts(folder.held_out)) == ({"a.v1.JPG": 2, "bare.png": 0}, {"b.jpg": 1})


@pytest.mark.parametrize(
	("image", "label"),
	[
		("images/val/b.jpg", "labels/valid/b.txt"),
		("Images/Validation/b.jpg", "LABELS/val/b.txt"),
		("valid/images/b.jpg", "val/labels/b.txt"),
		("images/val/IMG_b.JPG", "labels/val/img_B.TXT"),
		("images/val/cafe\u0301.jpg", "labels/val/caf\xe9.txt"),
	],
)
def test_labels_whose_path_is_spelled_otherwise(image, label, read):
	folder = read({"images/train/a.jpg": "", "labels/train/a.txt": TEXT, image: "", label: TEXT})
	assert [sample.labels for sample in (*folder.train, *folder.held_out)] == [LABELS, LABELS]


def test_a_label_file_goes_to_the_image_of_its_very_name(tmp_path):
	files = {"a.jpg": "", "A.jpg": "", "A.txt": TEXT, "notes.txt": "by Ann", "val/c.jpg": "", "val/c.txt": TEXT}
	if len(list(write(tmp_path, files).glob("*.jpg"))) < 2:
		pytest.skip("needs a file system that tells letter case apart")
	assert counts(read_folder(tmp_path).train) == {"a.jpg": 0, "A.jpg": 2}


@pytest.mark.parametrize(
	("image", "labels", "message"),
	[
		("images/day/b.jpg", ["labels/night/b.txt"], r"b\.jpg has no label file, and .*night.b\.txt has no image"),
		("images/train/b.jpg", ["labels/train/b.jpg.txt"], r"b\.jpg has no label file, and .*b\.jpg\.txt"),
		("images/day/b.jpg", ["labels/day/b_1.txt"], "no image in .*day has a label file, and none in .*day an image"),
		("images/val/b.jpg", ["labels/valid/b.txt", "labels/validation/b.txt"], "may be .* or "),
		("images/val/b.jpg", [], "none of the held-out images in .*val has labels"),
	],
)
def test_labels_that_cannot_be_matched_are_not_taken_for_empty_pictures(image, labels, message, read):
	files = {"images/train/a.jpg": "", "labels/train/a.txt": TEXT, image: "", **dict.fromkeys(labels, TEXT)}
	with bad_input(message):
		read(files)


def test_training_replaces_only_its_own_weights(tmp_path, read):
	torch.save({"model": torch.ones(1)}, best := tmp_path / "best.pt")
	with bad_input(r"would replace .*best\.pt"):
		train(read({"a.jpg": "", "a.txt": TEXT}), best)


def test_a_flat_folder_holds_out_a_tenth(read):
	folder = read({f"{n}.{end}": TEXT for n in range(20) for end in ("jpg", "txt")})
	assert folder.names == ["0", "1"] and (len(folder.train), len(folder.held_out)) == (18, 2)
	assert not set(counts(folder.train)) & set(counts(folder.held_out))


def test_folders_that_cannot_be_used(tmp_path, read):
	with bad_input("no images"):
		read_folder(tmp_path / "missing")
	with bad_input(r"no image in .* has labels"):
		read({"images/a.jpg": "", "labels/A_1.txt": TEXT, "classes.txt": "a\nb"})
	with pytest.warns(UserWarning, match=r"1 label files have no image, such as .*A_1\.txt"):
		read({"labels/a.txt": TEXT})
	with bad_input("those of the weights"):
		read_folder(tmp_path, ["b", "a"])
	with bad_input(r"cannot read the image .*a\.jpg"):
		open_image(tmp_path / "images/a.jpg")


def test_boxes_follow_their_pixels(tmp_path):
	upright = Image.new("L", (200, 120))
	upright.paste(255, (50, 45, 150, 75))
	exif = Image.Exif()
	exif[0x0112] = 6  # as a phone stores a photograph: turned, with a note to turn it back
	upright.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
	(tmp_path / "a.txt").write_text(TEXT[:19])
	draws = AugmentedDataset([Sample(tmp_path / "a.png", read_labels(tmp_path / "a.txt"))], 64, 20)
	for index in range(len(draws)):
		pixels, targets = draws[index]
		rows, columns = torch.where(pixels[0] > 127)
		found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
		assert (targets[0, 1:] - found).abs().max() <= 1
	placed = letterbox(upright, 100)
	assert (torch.tensor(LABELS[0][1:]) * placed.scale + placed.offset).tolist() == [25, 42.5, 75, 57.5]
