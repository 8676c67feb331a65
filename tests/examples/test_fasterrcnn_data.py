"""The example's reader of folders in COCO's format."""

import json
import re

import pytest
import torch
from PIL import Image

from examples.common.errors import InputError
from examples.fasterrcnn.annotations import read_annotations
from examples.fasterrcnn.folder import read_folder
from examples.fasterrcnn.train import FlippedDataset


def coco(*names, **change):
	return {
		"categories": [{"id": 10, "name": "café"}, {"id": 9, "name": "traffic light"}],
		"images": [{"id": n, "file_name": name, "width": 40, "height": 30} for n, name in enumerate(names)],
		"annotations": [
			{"image_id": n, "category_id": 10, "bbox": [4, 6, 10, 20], "iscrowd": 0} | change for n in range(len(names))
		],
	}


def write(root, files):
	for name, data in files.items():
		(root / name).parent.mkdir(parents=True, exist_ok=True)
		(root / name).write_text(json.dumps(data))
	return root


def paths(root, samples):
	return [sample.image.relative_to(root).as_posix() for sample in samples]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
	"change", [{}, {"image_id": "0", "category_id": 10.0}, {"bbox": ["4", "6", "10", "20"]}, {"iscrowd": "False"}]
)
def test_annotations_as_tools_write_them(change, encoding, tmp_path):
	text = json.dumps(coco("day 1\\a.jpg", **change), ensure_ascii=False, indent=1)
	(tmp_path / "a.json").write_text(text, encoding=encoding, newline="\r\n")
	expected = ["traffic light", "café"], [("day 1/a.jpg", (40, 30), [("café", [4, 6, 14, 26], False)])]
	assert read_annotations(tmp_path / "a.json") == expected


def test_annotations_in_another_encoding_are_refused(tmp_path):
	(tmp_path / "a.json").write_text(json.dumps(coco("a.jpg"), ensure_ascii=False), encoding="cp1252")
	with pytest.raises(InputError, match=r"a\.json:1: the byte 0xe9 is not UTF-8"):
		read_annotations(tmp_path / "a.json")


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
def test_a_bad_item_is_named(data, message, tmp_path):
	with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path / 'a.json'))}: {message}"):
		read_annotations(write(tmp_path, {"a.json": data}) / "a.json")


def test_broken_json_and_empty_boxes(tmp_path):
	(tmp_path / "a.json").write_text('{"images": [],\n"annotations": [,]}')
	with pytest.raises(InputError, match=r"a\.json:2: not valid JSON"):
		read_annotations(tmp_path / "a.json")
	with pytest.warns(UserWarning, match="1 boxes have no width"):
		found = read_annotations(write(tmp_path, {"a.json": coco("a", bbox=[1, 2, 0, 4])}) / "a.json")
	assert found.entries[0].boxes == []


@pytest.mark.parametrize(
	("listing", "image"),
	[("annotations/instances_{}2017.json", "{}2017/a.jpg"), ("{}/_annotations.coco.json", "{}/a.jpg")],
)
def test_layouts(listing, image, tmp_path):
	files = {"annotations/captions_val2017.json": {"images": [], "annotations": []}}
	for split in ("train", "valid", "test"):
		files |= {listing.format(split): coco("a.jpg"), image.format(split): ""}
	folder = read_folder(write(tmp_path, files))
	assert paths(tmp_path, folder.train + folder.held_out) == [image.format("train"), image.format("valid")]
	assert folder.names[folder.train[0].objects[0].category] == "café"


@pytest.mark.parametrize(("listed", "image"), [("a.jpg", "valid/A.JPG"), ("val/a.jpg", "Valid/a.jpg")])
def test_an_image_spelled_otherwise_is_not_taken_from_another_split(listed, image, tmp_path):
	files = {"train.json": coco("a.jpg"), "train/a.jpg": "", "val.json": coco(listed), image: ""}
	folder = read_folder(write(tmp_path, files))
	assert paths(tmp_path, folder.train + folder.held_out) == ["train/a.jpg", image]


def test_one_file_holds_out_a_tenth(tmp_path):
	names = [f"{number}.jpg" for number in range(20)]
	folder = read_folder(write(tmp_path, {"result.json": coco(*names)} | {f"images/{name}": "" for name in names}))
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
def test_folders_that_cannot_be_used(files, message, tmp_path):
	with pytest.raises(InputError, match=message):
		read_folder(write(tmp_path, files))


def test_classes_follow_the_weights(tmp_path):
	write(tmp_path, {"val.json": coco("a.jpg"), "a.jpg": ""})
	assert read_folder(tmp_path, ["x", "y", "café", "traffic light"]).held_out[0].objects[0].category == 2
	with pytest.raises(InputError, match="those of the weights"):
		read_folder(tmp_path, ["café"])


def test_boxes_follow_their_pixels(tmp_path):
	image = Image.new("L", (40, 30))
	image.paste(255, (4, 6, 14, 26))
	image.save(tmp_path / "a.png")
	(sample,) = read_folder(write(tmp_path, {"val.json": coco("a.png")})).held_out
	seen = set()
	for pixels, target in map(FlippedDataset([sample], 8).__getitem__, range(8)):
		rows, columns = torch.where(pixels[0] > 127)
		assert target["boxes"].tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
		seen.add(int(columns.min()))
	assert seen == {4, 26}

	image.resize((80, 60)).save(tmp_path / "a.png")
	with pytest.raises(InputError, match=r"its boxes were drawn on \(40, 30\)"):
		sample.open()
