"""Reads one annotation file in COCO's format."""

import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.files import read_text


class Box(NamedTuple):
	"""One annotated object: its class's name, and its corners in pixels."""

	name: str
	corners: list[float]
	is_crowd: bool


class Entry(NamedTuple):
	"""One image that an annotation file lists, with its boxes."""

	file_name: str
	size: tuple[int, int] | None
	"""The width and height that the boxes were drawn on, if the file says."""
	boxes: list[Box]


class Annotations(NamedTuple):
	"""The class names and the images of one annotation file."""

	names: list[str]
	entries: list[Entry]


def read_annotations(path: Path) -> Annotations | None:
	"""Reads an annotation file, or returns None for another JSON file, such as COCO's captions.

	Categories are known by name, in the order of their ids.
	"""
	try:
		data = json.loads(read_text(path))
	except json.JSONDecodeError as error:
		raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
	if not (isinstance(data, dict) and {"images", "annotations", "categories"} <= data.keys()):
		return None
	names: dict[str, str] = {}
	entries: dict[str, Entry] = {}
	empty = 0
	place = ""
	try:
		for section in ("categories", "images", "annotations"):
			place = section
			if not isinstance(data[section], list):
				raise ValueError("it is not a list")
			for number, item in enumerate(data[section]):
				place = f"{section}[{number}]"
				if not isinstance(item, dict):
					raise ValueError("it is not an object")
				if section == "categories":
					names[_new_id(item, names)] = _name(item["name"])
				elif section == "images":
					entries[_new_id(item, entries)] = _entry(item)
				elif box := _box(item, _known(item, "category_id", names)):
					_known(item, "image_id", entries).boxes.append(box)
				else:
					empty += 1
	except KeyError as error:
		raise InputError(f"{path}: {place} has no {error}.") from None
	except (TypeError, ValueError) as error:
		raise InputError(f"{path}: {place}: {error}.") from None
	if empty:
		warnings.warn(f"{path}: {empty} boxes have no width or no height, and are left out", stacklevel=2)
	ordered = sorted(names, key=lambda key: (len(key), key))
	return Annotations(list(dict.fromkeys(names[key] for key in ordered)), list(entries.values()))


def _id(value: Any) -> str:
	"""Returns an id as a string, since tools write 7, 7.0 and "7" alike."""
	return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _new_id(item: dict[str, Any], seen: dict[str, Any]) -> str:
	if _id(item["id"]) in seen:
		raise ValueError(f"the id {item['id']!r} is used twice")
	return _id(item["id"])


def _known(item: dict[str, Any], key: str, table: dict[str, Any]) -> Any:
	if _id(item[key]) not in table:
		raise ValueError(f"the {key} {item[key]!r} is not listed")
	return table[_id(item[key])]


def _name(value: Any) -> str:
	if value is None or not str(value).strip():
		raise ValueError("its name is empty")
	return " ".join(str(value).split())


def _entry(item: dict[str, Any]) -> Entry:
	width, height = (round(float(item.get(side) or 0)) for side in ("width", "height"))
	return Entry(str(item["file_name"]).replace("\\", "/"), (width, height) if width and height else None, [])


def _box(item: dict[str, Any], name: str) -> Box | None:
	try:
		numbers = list(map(float, item["bbox"])) if isinstance(item["bbox"], list) else []
	except (TypeError, ValueError):
		numbers = []
	if len(numbers) != 4 or not all(map(math.isfinite, numbers)) or min(numbers[2:]) < 0:
		raise ValueError(f"the bbox is {item['bbox']!r}, not [x, y, width, height] in pixels")
	x, y, width, height = numbers
	is_crowd = _id(item.get("iscrowd") or 0).lower() not in ("0", "false")
	return Box(name, [x, y, x + width, y + height], is_crowd) if width and height else None
