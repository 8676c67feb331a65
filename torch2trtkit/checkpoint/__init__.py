"""Rewrites a checkpoint for an old or a new torch."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch

from ..artifact.files import PathLike, user_path
from ..artifact.ownership import require_checkpoint
from ..artifact.staging import scratch_folder
from ..errors import ExportError, summarize
from .compare import first_difference
from .legacy import for_old_torch
from .prefixes import strip_wrappers
from .read import read_checkpoint
from .state_dicts import weights_at


def resave_checkpoint(
	source: PathLike,
	destination: PathLike,
	*,
	legacy: bool = True,
	strip_prefixes: bool = False,
	trusted: bool = False,
	key: str | None = None,
) -> list[str]:
	"""Writes the checkpoint at `source` to `destination`, with every tensor on the CPU.

	Args:
		source: A file from torch.save, in either format, or a safetensors file.
		destination: A new file, or a checkpoint, which may be `source`. It is replaced only after the result has been
			read back and compared.
		legacy: Whether to write the format that torch 1.4 reads, or else the zip format of 1.6 and later.
		strip_prefixes: Whether to take DataParallel's `module.` and torch.compile's `_orig_mod.` out of the keys.
		trusted: Whether the file may hold any Python object. Loading one can run any code.
		key: Writes only these weights, as a plain state dict: an entry and any prefix, such as "state_dict.model".

	Returns:
		A note for each thing that was changed, or that the loading machine must have.

	Raises:
		ExportError: If the file cannot be read, or holds what cannot be written without loss. No file is changed.
	"""
	source = user_path(source)
	destination = user_path(destination)
	if destination.is_dir():
		raise ExportError(f"{destination} is a folder.", remedy="Give the path of the file to write.")
	if destination.suffix == ".safetensors":
		raise ExportError(f"{destination} would not be a safetensors file.", remedy="Give it a name that ends in .pth.")
	in_place = destination.exists() and source.exists() and destination.samefile(source)
	if not in_place:
		require_checkpoint(destination)
	if in_place and key is not None:
		raise ExportError(f"all of {source} but {key!r} would be lost.", remedy="Write to another file.")
	checkpoint, metadata = read_checkpoint(source, trusted) if key is None else (weights_at(source, key, trusted), {})
	notes = [f"left out the safetensors metadata: {', '.join(metadata)}"] if metadata else []
	if metadata and in_place:
		raise ExportError(f"{source} has safetensors metadata, which would be lost.", remedy="Write to another file.")
	if strip_prefixes:
		notes += strip_wrappers(checkpoint)
	if legacy:
		checkpoint, changes = for_old_torch(checkpoint)
		notes += changes
	try:
		_replace(destination, checkpoint, legacy, trusted)
	except ExportError:
		raise
	except Exception as error:  # torch reports a full disk as a RuntimeError, and pickle has errors of every class
		raise ExportError(f"could not write {destination}. No file was changed.", summarize(error)) from error
	return notes


def _replace(destination: Path, checkpoint: Any, legacy: bool, trusted: bool) -> None:
	destination.parent.mkdir(parents=True, exist_ok=True)
	with scratch_folder(destination.parent) as folder:
		scratch = folder / "checkpoint"
		with scratch.open("wb") as file:
			torch.save(checkpoint, file, pickle_protocol=2, _use_new_zipfile_serialization=not legacy)
			file.flush()
			os.fsync(file.fileno())
		try:
			problem = first_difference(checkpoint, read_checkpoint(scratch, trusted)[0])
		except ExportError as error:
			problem = "\n".join([error.what, *error.evidence])
		if problem:
			raise ExportError(f"the result did not read back the same, so {destination} was not written.", problem)
		if destination.exists():
			shutil.copymode(destination, scratch)
		os.replace(scratch, destination)
