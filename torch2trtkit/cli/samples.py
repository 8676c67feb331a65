"""Reads --samples."""

import itertools
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..artifact.file_kinds import head_of
from ..backend.shell import command_line
from ..errors import ExportError, summarize
from ..inputs import pictures
from ..inputs.stream import Counted
from . import flags, picture_flags
from .shapes import Profile

_ARRAYS = (".npy", ".npz")
_TYPES_OF_PIXELS = ("bfloat16", "float16", "float32", "float64", "int32", "int64", "uint8")


class Input(NamedTuple):
	"""What is known of an input before any sample is read. A size that is not known is None."""

	shape: tuple[int | None, ...]
	dtype: str


@dataclass(frozen=True)
class Samples(Counted[Any]):
	"""Samples, with the files that each is read from."""

	files: Sequence[Sequence[Path]] = ()


def known_inputs(declared: Mapping[str, tuple[Any, str]], ranges: Sequence[Profile]) -> dict[str, Input]:
	"""Returns the inputs with the opt sizes of the first profile, or else with their `declared` (shape, dtype)."""
	usual = {name: [sizes[1] for sizes in axes.values()] for name, axes in (ranges[0] if ranges else {}).items()}
	return {
		name: Input(tuple(size if isinstance(size, int) else None for size in usual.get(name, shape or ())), dtype)
		for name, (shape, dtype) in declared.items()
	}


def model_inputs(example: Any, dtypes: Mapping[str, str], ranges: Sequence[Profile]) -> dict[str, Input]:
	"""Returns what is known of a model's inputs, from the factory's example, if any, from --dtypes and from shapes."""
	declared: dict[str, tuple[Any, str]] = {name: (None, dtype) for name, dtype in dtypes.items()}
	positional = dict(zip(dtypes, example if isinstance(example, tuple) else (example,)))
	for name, value in (example if isinstance(example, Mapping) else positional).items():
		first = value[0] if isinstance(value, list) and value else value  # a detector takes a list of pictures
		if name in declared and isinstance(first, Tensor):
			declared[name] = first.shape, str(first.dtype).removeprefix("torch.")
	return known_inputs(declared, ranges)


def read_samples(arguments: Namespace, inputs: Mapping[str, Input]) -> Samples:
	"""Returns the samples, each as arrays by input name. The files are read one by one, as they are asked for.

	An array file is one input to the model, batch axis included: an .npz by input name, or an .npy for the first.
	Pictures are put into batches, for the first input that has the shape of such.
	"""
	given = picture_flags.given(arguments)
	files = [file for path in arguments.samples for file in _files(path, prefer_pictures=bool(given))]
	images = [file for file in files if _is_picture(file)]
	arrays = [file for file in files if not _is_picture(file)]
	if given and not images:
		raise ExportError(f"{given[0]} is for pictures, and --samples names none.")
	batches = _batches(images, arguments, inputs) if images else Samples((), 0)
	groups = [*([file] for file in arrays), *batches.files]
	from_arrays = map(_read, arrays, itertools.repeat(list(inputs)))  # unlike a generator, it goes on after an error
	return Samples(itertools.chain(from_arrays, batches), len(groups), groups)


def _is_picture(path: Path) -> bool:
	return path.suffix.lower() in pictures.SUFFIXES


def _files(path: Path, *, prefer_pictures: bool) -> list[Path]:
	"""A folder stands for the array files in it, or else for the pictures in it and below it."""
	if not path.is_dir():
		return [path]
	arrays = [file for file in sorted(path.iterdir()) if file.suffix.lower() in _ARRAYS and not _is_hidden(file.name)]
	if arrays and not prefer_pictures:
		return arrays
	visible = []
	for folder, folders, names in os.walk(path, followlinks=True):
		folders[:] = sorted(name for name in folders if not _is_hidden(name))
		visible += [Path(folder, name) for name in sorted(names) if not _is_hidden(name)]
	if not (found := [file for file in visible if _is_picture(file)] or arrays):
		raise ExportError(f"{path} holds no .npy or .npz file, and no JPEG or PNG picture.")
	if others := sorted({file.suffix.lower() or file.name for file in set(visible) - set(found)}):
		flags.note(f"passed over {len(visible) - len(found)} other files in {path}: {', '.join(others[:6])}")
	return found


def _is_hidden(name: str) -> bool:
	return name.startswith(".") or name == "__MACOSX"


def _batches(files: Sequence[Path], arguments: Namespace, inputs: Mapping[str, Input]) -> Samples:
	"""The last batch is filled from the first pictures, so that it does not change the shapes that are built for."""
	name = _input_for_pictures(inputs, arguments.layout)
	shape, dtype = inputs[name]
	steps = picture_flags.preprocessing(arguments, name, shape, dtype.replace("bfloat16", "float32"))
	flags.note(f"{len(files)} picture{'s' * (len(files) > 1)} for {name}: {steps}")
	batch = (shape[0] or 1) if len(shape) == 4 else 1

	def read(group: list[Path]) -> dict[str, np.ndarray]:
		rows = [steps.apply(pictures.open_picture(file)) for file in group]
		return {name: np.stack(rows) if len(shape) == 4 else rows[0]}

	groups = [[files[(start + n) % len(files)] for n in range(batch)] for start in range(0, len(files), batch)]
	return Samples(map(read, groups), len(groups), groups)


def _input_for_pictures(inputs: Mapping[str, Input], layout: str | None) -> str:
	for name, (shape, dtype) in inputs.items():
		if picture_flags.channel_axes(shape, layout) and dtype in _TYPES_OF_PIXELS:
			return name
	known = [f"{name} is {dtype} {list(shape)}" for name, (shape, dtype) in inputs.items() if shape]
	flag = command_line([f"--shapes={next(iter(inputs), 'x')}:1x3x224x224"])
	raise ExportError(
		f"pictures need an input of a known shape, with 1 or 3 channels{f' in {layout.upper()}' if layout else ''}.",
		*known,
		remedy=f"Add {flag} with your own sizes, or pass .npz files.",
	)


def _read(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
	if not head_of(path, "a sample").startswith((b"\x93NUMPY", b"PK")):
		raise ExportError(
			f"{path} is not a .npy or .npz file, nor named as a picture.",
			remedy="Save the model's inputs with numpy.savez.",
		)
	try:
		loaded = np.load(path, allow_pickle=False)
		if isinstance(loaded, np.ndarray):
			return {names[0]: loaded}
		with loaded:
			arrays = {key: np.asarray(loaded[key]) for key in loaded.files}
	except Exception as error:
		raise ExportError(f"{path} cannot be read: {summarize(error)}") from None
	unnamed = list(arrays) == [f"arr_{number}" for number in range(len(arrays))] and len(arrays) <= len(names)
	if not unnamed and (unknown := [key for key in arrays if key not in names]):
		raise ExportError(f"{path} holds {unknown[0]!r}.", remedy=f"The inputs are: {', '.join(map(repr, names))}.")
	return dict(zip(names, arrays.values())) if unnamed else arrays
