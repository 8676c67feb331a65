"""Reads Darknet's .cfg file, which has what a .weights file lacks: the anchors, their masks and the input's size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.files import read_text
from .model import Head

_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
_KINDS = {"conv": "convolutional", "max": "maxpool", "network": "net"}
_DEFAULTS = {"batch_normalize": "0", "dilation": "1", "group_id": "0", "groups": "1", "new_coords": "0", "stride": "1"}


class Config(NamedTuple):
	"""What differs between one YOLOv4-tiny and another. The defaults are those of yolov4-tiny.cfg."""

	classes: int = 80
	size: int = 416
	heads: tuple[Head, ...] = (Head(_ANCHORS[3:6]), Head(_ANCHORS[1:4]))
	"""The masks are 3,4,5 and 1,2,3. yolov4-tiny-custom.cfg has 0,1,2 for the second."""
	stretches: bool = True


class _Section(NamedTuple):
	kind: str
	place: str
	options: dict[str, str]

	def numbers(self, key: str, count: int | None = None, default: str = "") -> list[float]:
		text = self.options.get(key, default)
		try:
			numbers = [float(item) for item in text.rstrip(",").split(",")]
		except ValueError:
			numbers = []
		if not numbers or len(numbers) != (count or len(numbers)) or not all(0 <= n < 1e6 for n in numbers):
			wanted = "a number" if count == 1 else f"{count or 'a list of'} numbers"
			raise InputError(f"{self.place}: [{self.kind}] needs {wanted} for `{key}`, but has {text!r:.60}.")
		return numbers


def read_config(path: Path) -> Config:
	"""Reads a .cfg file. Raises unless its layers are those of YOLOv4-tiny."""
	sections = _sections(path)
	yolos = [section for section in sections if section.kind == "yolo"]
	if len(yolos) != 2:
		raise InputError(f"{path} has {len(yolos)} [yolo] layers, and YOLOv4-tiny has 2. Is it the whole file?")
	classes = int(yolos[0].numbers("classes", 1)[0])
	expected = list(_layers(classes))
	for section, (kind, options) in zip(sections, expected):
		if section.kind != kind:
			raise InputError(f"{section.place}: there is [{section.kind}] where YOLOv4-tiny has [{kind}].")
		for key, value in options.items():
			if (found := section.options.get(key, _DEFAULTS.get(key, "nothing"))) != str(value):
				raise InputError(f"{section.place}: [{kind}] has {key}={found}, but YOLOv4-tiny needs {key}={value}.")
	if len(sections) > len(expected):
		raise InputError(f"{sections[len(expected)].place}: YOLOv4-tiny has no layer after its second [yolo].")
	net = sections[0]
	(width,), (height,) = net.numbers("width", 1), net.numbers("height", 1)
	if width != height or width % 32 or not width:
		raise InputError(f"{net.place}: this example needs `width` and `height` to be one multiple of 32.")
	return Config(classes, int(width), tuple(map(_head, yolos)), not net.numbers("letter_box", 1, "0")[0])


def _sections(path: Path) -> list[_Section]:
	sections: list[_Section] = []
	for number, line in enumerate(read_text(path).splitlines(), 1):
		text = "".join(line.partition("#")[0].partition(";")[0].split())
		key, equals, value = text.partition("=")
		if text.startswith("[") and text.endswith("]"):
			sections.append(_Section(_KINDS.get(text[1:-1], text[1:-1]), f"{path}:{number}", {}))
		elif equals and sections:
			sections[-1].options.setdefault(key, value)  # Darknet takes the first
		elif text:
			raise InputError(f"{path}:{number}: expected [section] or key=value: {line.strip()[:80]!r}")
	return sections


def _head(yolo: _Section) -> Head:
	sides = yolo.numbers("anchors")
	anchors = list(zip(sides[::2], sides[1::2]))
	mask = yolo.numbers("mask", 3)
	if len(sides) % 2 or not all(index in range(len(anchors)) for index in mask):
		raise InputError(f"{yolo.place}: `anchors` must be pairs of numbers, and `mask` must count those from 0.")
	return Head(tuple(anchors[int(index)] for index in mask), yolo.numbers("scale_x_y", 1, "1")[0])


_Layer = tuple[str, dict[str, Any]]


def _layers(classes: int) -> Iterator[_Layer]:
	"""Yields each section of the network, with the options that decide what it computes."""

	def convolution(filters: int, size: int = 3, stride: int = 1, activation: str = "leaky") -> _Layer:
		shape = {"filters": filters, "size": size, "stride": stride, "groups": 1, "dilation": 1}
		rest = {"batch_normalize": int(activation == "leaky"), "activation": activation}
		return "convolutional", {**shape, **rest, **({"pad": 1} if size > 1 else {})}

	def route(layers: str, groups: int = 1) -> _Layer:
		return "route", {"layers": layers, "groups": groups, "group_id": groups - 1}

	head = [convolution(3 * (5 + classes), 1, activation="linear"), ("yolo", {"classes": classes, "new_coords": 0})]
	yield from [("net", {"channels": 3}), convolution(32, stride=2), convolution(64, stride=2)]
	for filters in (64, 128, 256):
		yield from [convolution(filters), route("-1", 2), convolution(filters // 2), convolution(filters // 2)]
		yield from [route("-1,-2"), convolution(filters, 1), route("-6,-1"), ("maxpool", {"size": 2, "stride": 2})]
	yield from [convolution(512), convolution(256, 1), convolution(512), *head]
	yield from [route("-4"), convolution(128, 1), ("upsample", {"stride": 2}), route("-1,23"), convolution(256), *head]
