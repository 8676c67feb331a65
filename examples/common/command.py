"""The arguments and the error handling of the scripts."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path

from torch2trtkit import ExportError

from .errors import InputError


def script_parser(description: str | None) -> argparse.ArgumentParser:
	"""Returns a parser whose help keeps the lines of `description`."""
	return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def make_parser(out: Path, data: str, description: str | None, *options: str) -> argparse.ArgumentParser:
	"""Returns a parser with the shared `options`, which are among "weights", "data", "runner" and "export".

	`data` names the format of the data sets, for the help.
	"""
	parser = script_parser(description)
	if "weights" in options:
		parser.add_argument("--weights", type=user_path, default=out / "weights.pth", help="default: %(default)s")
	if "data" in options:
		parser.add_argument("--data", type=user_path, help=f"a folder in {data}; default: generated shapes")
	if "runner" in options:
		runner = parser.add_mutually_exclusive_group()
		runner.add_argument("--engine", type=user_path, help="run this engine instead of PyTorch")
		runner.add_argument("--onnx", type=user_path, help="run the ONNX file of this export instead of PyTorch")
	if "export" in options:
		parser.add_argument("--precision", choices=("fp16", "fp32"), default="fp16", help="default: %(default)s")
		parser.add_argument("--target", help="such as 10.3 or jetpack-5.1; default: the installed TensorRT")
		parser.add_argument("--batch", type=positive, default=1, help="the most frames in a call; default: %(default)s")
	return parser


def user_path(text: str) -> Path:
	"""Reads a path argument. A shell leaves the ~ in `--data=~/set` alone."""
	return Path(os.path.expanduser(text))


def positive(text: str) -> int:
	"""Reads an argument that must be a whole number above 0."""
	if int(text) <= 0:
		raise argparse.ArgumentTypeError(f"{text} is not positive")
	return int(text)


def run(main: Callable[[], None]) -> None:
	"""Calls `main`, and exits with a message in place of a traceback if the input is at fault or an export fails."""
	if isinstance(sys.stdout, io.TextIOWrapper):
		sys.stdout.reconfigure(errors="replace")  # a class name may have letters that the console lacks
	try:
		main()
	except (InputError, ExportError, OSError) as error:
		sys.exit(f"error: {error}")
