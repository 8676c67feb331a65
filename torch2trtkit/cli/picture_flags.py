"""The flags that say how the pictures among --samples become an input."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..backend.shell import command_line
from ..errors import ExportError

if TYPE_CHECKING:
	from ..inputs.pictures import Preprocessing

_FLAGS = ("resize", "scale", "mean", "std", "bgr", "layout")


def add(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags to a command that takes --samples."""
	about = "A picture among --samples is resized to the input's shape, and becomes (pixel * scale - mean) / std."
	add = parser.add_argument_group("pictures", about).add_argument
	add("--resize", choices=("stretch", "letterbox", "crop"), help="default: stretch")
	add("--scale", type=_number, help="such as 1 or 1/127.5; default: 1/255, or 1 for an input of integers")
	add("--mean", type=_numbers, nargs="+", help="one number, or one for each channel, such as 0.485,0.456,0.406")
	add("--std", type=_numbers, nargs="+", help="like --mean")
	add("--bgr", action="store_true", default=None, help="the channels, --mean and --std are in OpenCV's order")
	add("--layout", type=str.lower, choices=("nchw", "nhwc"), help="default: as the input's shape shows")


def _number(text: str) -> float:
	top, slash, bottom = text.partition("/")
	try:
		number = float(top) / (float(bottom) if slash else 1)
	except (ValueError, ZeroDivisionError):
		number = math.nan
	if not math.isfinite(number):
		raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.5 or 1/255")
	return number


def _numbers(text: str) -> list[float]:
	return [_number(item) for item in text.strip("[](), ").split(",")]


def given(arguments: argparse.Namespace) -> list[str]:
	"""Returns those of the flags that are on the command line."""
	return [f"--{name}" for name in _FLAGS if getattr(arguments, name) is not None]


def channel_axes(shape: Sequence[int | None], layout: str | None) -> list[int]:
	"""Returns the axes, counted from the end, that may hold the channels of a picture of this shape."""
	axes = {"nchw": [-3], "nhwc": [-1], None: [-3, -1]}[layout]
	return [axis for axis in axes if len(shape) in (3, 4) and shape[axis] in (1, 3)]


def preprocessing(arguments: argparse.Namespace, name: str, shape: Sequence[int | None], dtype: str) -> Preprocessing:
	"""Returns what the flags ask for, for an input that has `channel_axes`. Raises if they do not suit it."""
	from ..inputs.pictures import Preprocessing

	axis, *others = channel_axes(shape, arguments.layout)
	if others:
		raise ExportError(f"{name} may have its channels first or last.", remedy="Add --layout=nchw or --layout=nhwc.")
	channels = shape[axis]
	height, width = shape[-2:] if axis == -3 else shape[-3:-1]
	if not (channels and height and width):
		sizes = "x".join(str(size or (224 if index else 1)) for index, size in enumerate(shape))
		flag = command_line([f"--shapes={name}:{sizes}"])
		raise ExportError(
			f"{name} has no fixed size that the pictures could be resized to.",
			remedy=f"Add {flag} with your own sizes, or --minShapes, --optShapes and --maxShapes.",
		)
	is_float = "float" in dtype
	mean = tuple(number for word in arguments.mean or [[0]] for number in word)
	std = tuple(number for word in arguments.std or [[1]] for number in word)
	scale = (1 / 255 if is_float else 1) if arguments.scale is None else arguments.scale
	for flag, numbers in (("--mean", mean), ("--std", std)):
		if len(numbers) not in (1, channels):
			raise ExportError(f"{flag} has {len(numbers)} numbers, but {name} has {channels} channels.")
	if min(scale, *std) <= 0:
		raise ExportError("--scale and --std must be over 0.")
	if not is_float and (scale != 1 or any(mean) or set(std) != {1}):
		raise ExportError(
			f"{name} is {dtype}, so it takes pixels as they are.", remedy="Leave out --scale, --mean and --std."
		)
	if arguments.scale is None and max(*mean, *std) > 2:
		raise ExportError(
			"--mean and --std seem meant for pixels from 0 to 255, but by default these are scaled to 1 first.",
			remedy="Add --scale=1.",
		)
	resize = arguments.resize or "stretch"
	return Preprocessing(width, height, channels, resize, scale, mean, std, bool(arguments.bgr), axis == -1, dtype)
