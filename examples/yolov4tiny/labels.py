"""Reads YOLO's text files: one object a line, as class, centre x, centre y, width and height from 0 to 1."""

import re
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.files import read_text

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_SLACK = 0.01
"""Annotation tools round, and let a box run a little over the edge."""


class Label(NamedTuple):
	"""One labelled object. Its corners are fractions of the image's width and height."""

	category: int
	x1: float
	y1: float
	x2: float
	y2: float


def read_labels(path: Path, classes: int | None = None) -> list[Label]:
	"""Reads the labels in a file. `classes` is the number of classes, if it is known."""
	return parse_labels(read_text(path), path, classes)


def parse_labels(text: str, path: Path, classes: int | None = None) -> list[Label]:
	"""Returns the labels in the text of `path`. Blank lines, comments and repeated lines are skipped."""
	labels = []
	for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
		if fields := line.partition("#")[0].split():
			try:
				labels.append(_label(fields, classes))
			except ValueError as error:
				raise InputError(f"{path}:{number}: {error}: {line.strip()[:80]!r}") from None
	return list(dict.fromkeys(labels))


def _label(fields: list[str], classes: int | None) -> Label:
	if len(fields) != 5:
		hint = " (polygons, key points and scores are not read)" if len(fields) > 5 else ""
		raise ValueError(f"expected class, x, y, width and height with spaces between, not {len(fields)} fields{hint}")
	for field in fields:
		if not _NUMBER.fullmatch(field):
			raise ValueError(f"{field!r} is not a number{'; write decimals with a point' if ',' in field else ''}")
	category, x, y, width, height = map(float, fields)
	if category < 0 or not category.is_integer():
		raise ValueError(f"the class is {fields[0]}, but must be a whole number from 0")
	if classes is not None and category >= classes:
		raise ValueError(f"the class is {fields[0]}, but the classes are 0 to {classes - 1}")
	if width <= 0 or height <= 0:
		raise ValueError("the width and the height must be more than 0")
	if min(x, y) < -_SLACK or max(x, y, width, height) > 1 + _SLACK:
		raise ValueError("the box must be in fractions of the image from 0 to 1, not in pixels")
	corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
	label = Label(int(category), *(min(max(value, 0.0), 1.0) for value in corners))
	if label.x1 == label.x2 or label.y1 == label.y2:
		raise ValueError("the box lies outside the image")
	return label
