"""The flags that several commands share, and what they mean."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ExportError, printable
from ..spec.precisions import BEST, BF16, CHOICES, FP8, FP16, INT8
from . import picture_flags
from .shapes import CORNERS, AddShapes
from .shapes import shapes as read_shapes

if TYPE_CHECKING:
	from ..backend.options import BuildOptions

REDUCED = tuple(row.name for row in (BEST, FP8, INT8, FP16, BF16))
"""trtexec's flags only permit a precision, and are given together. The first of these is the one that is meant."""


def path(text: str) -> Path:
	"""Parses a path argument. Expands `~`, which a shell leaves alone in `--onnx=~/model.onnx`."""
	if not text:
		raise argparse.ArgumentTypeError("the path is empty")
	return Path(os.path.expanduser(text) if Path(text).name else os.path.abspath(text))


def size(text: str) -> int:
	"""Parses a size into bytes. A bare number is MiB, as for trtexec, and 4G, 4GB and 4GiB are all 4 GiB."""
	if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d*)?) ?(?:(b)|([kmgt])(?:i?b)?)?", text.strip().lower(), re.ASCII)):
		raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 512M or 4GiB")
	return int(float(match[1]) * 1024 ** "bkmgt".index(match[2] or match[3] or "m"))


def names(text: str) -> list[str]:
	"""Parses names that are separated by commas."""
	return [name.strip() for name in text.split(",")]


def python(parser: argparse.ArgumentParser) -> None:
	"""Adds --python to a command."""
	parser.add_argument(
		"--python", metavar="COMMAND", help='the Python that has TensorRT, such as "ssh jetson python3"'
	)


def running(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags of a command that loads an engine: --python and --plugin."""
	python(parser)
	parser.add_argument("--plugin", action="append", default=[], help="a plugin library to load; may be repeated")


def shapes(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags that give the inputs' shapes, the profiles and the samples."""
	group = parser.add_argument_group("inputs", "Shapes are written like x:1x3x224x224,mask:1x10.")
	add = group.add_argument
	add("--shapes", type=read_shapes, action=AddShapes, help="fixed shapes")
	for corner in CORNERS:
		names = f"--{corner}Shapes", f"--{corner}-shapes"
		add(*names, dest=corner, type=read_shapes, action=AddShapes, metavar="SHAPES")
	add("--profile", type=int, default=0, metavar="N", help="the shapes that follow belong to profile N")
	about = "real inputs: .npz or .npy files, JPEG or PNG pictures, or folders"
	add("--samples", type=path, nargs="+", action="extend", default=[], help=about)
	parser.set_defaults(given_shapes=None)
	picture_flags.add(parser)


def building(parser: argparse.ArgumentParser) -> None:
	"""Adds the flags for the precision and the builder, and those of `running`."""
	add = parser.add_argument_group("precision").add_argument
	add("--precision", choices=tuple(CHOICES), help="or trtexec's --fp16, --bf16, --int8, --fp8, --best")
	for name in REDUCED:
		add(f"--{name}", action="store_true", help=argparse.SUPPRESS)
	add("--noTF32", "--no-tf32", dest="tf32", action="store_false", help="keep float32 layers exact")
	add("--tolerance", type=float, help="the largest error allowed; default: by precision")
	add = parser.add_argument_group("builder").add_argument
	add("--target", help="such as 8.5, 10.3, rtx or jetpack-5.1; default: the TensorRT that builds")
	add("--workspace", type=size, metavar="SIZE", help="in MiB, or such as 4GiB")
	add("--builderOptimizationLevel", "--optimization-level", dest="level", type=int, metavar="0-5")
	add("--timingCacheFile", "--timing-cache", dest="timing_cache", type=path, default=True, metavar="FILE")
	add("--refit", "--refittable", action="store_true", help="build so that new weights need only a refit")
	add("--latency-profile", action=argparse.BooleanOptionalAction, help="a profile for the smallest size alone")
	add("--useDLACore", "--dla-core", dest="dla_core", type=int, default=-1, metavar="N", help="never run on a DLA")
	add("--allowGPUFallback", "--gpu-fallback", dest="gpu_fallback", action="store_true", help="for the DLA")
	add("--no-cache", dest="cache", action="store_false", help="build even if the engine cache has this engine")
	add("--time-limit", type=float, default=3600, metavar="SECONDS", help="default: %(default)s")
	add("--log", type=path, metavar="FILE", help="keep TensorRT's whole log")
	add("--quiet", action="store_true", help="show no progress")
	running(parser)


def precision(arguments: argparse.Namespace) -> str | None:
	"""Returns the precision that --precision or trtexec's flags ask for, or None. Raises if they contradict."""
	given = [name for name in REDUCED if getattr(arguments, name)]
	if arguments.precision and given and arguments.precision != given[0]:
		raise ExportError(f"--precision {arguments.precision} contradicts --{given[0]}.")
	if given[1:]:
		note(
			f"of {', '.join(f'--{name}' for name in given)}, {given[0]} is used; layers that need more precision get it"
		)
	return arguments.precision or next(iter(given), None)


def note(text: str) -> None:
	"""Prints a line that starts with "note:"."""
	print(f"note: {printable(text)}")


def build_options(arguments: argparse.Namespace) -> BuildOptions:
	"""Returns the `BuildOptions` that the flags of `building` ask for."""
	from ..backend.options import BuildOptions

	if arguments.gpu_fallback and arguments.dla_core == -1:
		note("--allowGPUFallback has no effect without --useDLACore")
	return BuildOptions(
		workspace=arguments.workspace,
		optimization_level=arguments.level,
		tf32=arguments.tf32,
		timing_cache=arguments.timing_cache,
		time_limit=arguments.time_limit,
		python=arguments.python,
		progress=not arguments.quiet,
		plugins=arguments.plugin,
		log=arguments.log,
		cache=arguments.cache,
		refittable=arguments.refit,
		latency_profile=arguments.latency_profile,
		dla_core=None if arguments.dla_core == -1 else arguments.dla_core,
		gpu_fallback=arguments.gpu_fallback,
	)


def run_options(arguments: argparse.Namespace) -> BuildOptions:
	"""Returns the `BuildOptions` of a command that builds nothing, from --python and --plugin."""
	from ..backend.options import BuildOptions

	return BuildOptions(python=arguments.python, plugins=getattr(arguments, "plugin", ()))
