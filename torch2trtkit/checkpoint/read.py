"""Loads a checkpoint of any format, or says what the file is instead."""

import pickle
import pickletools
import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors
import torch

from ..artifact.file_kinds import AGAIN, TORCH_LEGACY, head_of
from ..errors import ExportError, summarize

_LEGACY_PICKLES = 5
"""The magic number, the format's version, the system, the object and the keys of its storages."""


class Untrusted(ExportError):
	"""Raised for a file that cannot be loaded without the risk of running code."""

	def __init__(self, path: Path, evidence: str) -> None:
		super().__init__(
			f"{path} needs more than weights_only=True allows, and loading it could run any code.",
			evidence,
			remedy="If you trust its source, pass trusted=True, or --trusted on the command line.",
		)


def read_checkpoint(path: Path, trusted: bool) -> tuple[Any, dict[str, str]]:
	"""Returns the checkpoint, on the CPU, and the metadata that a safetensors file has beside it."""
	head = head_of(path, "a checkpoint")
	if head.startswith(b"PK\x03\x04"):
		_check_archive(path)
	elif TORCH_LEGACY in head:
		_check_pickles(path)
	elif head[8:9] == b"{":
		return _read_safetensors(path)
	elif len(head) < 16 and head[:1] in b"P\x80":
		raise _cut_short(path)
	elif not trusted:  # the oldest formats have no mark, and load only as trusted files
		raise ExportError(f"{path} is not a file from torch.save, nor a safetensors file.")
	return _load(path, trusted), {}


def _cut_short(path: Path) -> ExportError:
	return ExportError(f"{path} is cut short: it ends after {path.stat().st_size} bytes.", remedy=AGAIN)


def _check_archive(path: Path) -> None:
	try:
		archive = zipfile.ZipFile(path)
	except zipfile.BadZipFile:  # the index is at the end
		raise _cut_short(path) from None
	with archive:
		names = {name.partition("/")[2] for name in archive.namelist()}
		if "constants.pkl" in names:
			raise ExportError(
				f"{path} is a TorchScript archive, not a checkpoint.",
				remedy="Save its weights with torch.save(torch.jit.load(path).state_dict(), ...), and resave those.",
			)
		if "data.pkl" not in names:
			raise ExportError(f"{path} is a zip archive, but not one from torch.save.")
		# torch.load does not look at checksums, and torch.save can be told to leave them at 0.
		if any(member.CRC for member in archive.infolist()):
			try:
				damaged = archive.testzip()
			except Exception as error:
				damaged = summarize(error)
			if damaged:
				raise ExportError(f"{path} is damaged: its checksums do not match.", damaged, remedy=AGAIN)


def _check_pickles(path: Path) -> None:
	"""Reads the instructions without running them."""
	with path.open("rb") as file:
		try:
			for _ in range(_LEGACY_PICKLES):
				all(pickletools.genops(file))
		except ValueError:
			if not file.read(1):
				raise _cut_short(path) from None


def _read_safetensors(path: Path) -> tuple[Any, dict[str, str]]:
	try:
		with safetensors.safe_open(path, "pt") as file:
			# Copies, as the tensors may be a map of the file, which may be replaced.
			tensors = OrderedDict((key, file.get_tensor(key).clone()) for key in file.keys())  # noqa: SIM118
			return tensors, {key: value for key, value in (file.metadata() or {}).items() if key != "format"}
	except safetensors.SafetensorError as error:
		raise ExportError(
			f"{path} is a safetensors file that is cut short or damaged.", summarize(error), remedy=AGAIN
		) from error


def _load(path: Path, trusted: bool) -> Any:
	try:
		with path.open("rb") as file, warnings.catch_warnings():  # given a path, torch would go by its suffix
			warnings.filterwarnings("ignore", "Detected pickle protocol")
			return torch.load(file, map_location="cpu", weights_only=not trusted, mmap=False)
	except Exception as error:
		text = str(error)
		if isinstance(error, EOFError) or re.search("unexpected EOF|storage has wrong (byte )?size", text):
			raise _cut_short(path) from error
		if isinstance(error, pickle.UnpicklingError) and not trusted:
			found = re.search(r"GLOBAL (\S+)", text)
			evidence = f"It holds {found[1]}." if found else "It may be written in pickle protocol 4 or 5."
			raise Untrusted(path, evidence) from error
		missing = isinstance(error, (ImportError, AttributeError))
		remedy = "Run this where the classes in the checkpoint can be imported." if missing else None
		raise ExportError(f"torch cannot load {path}.", summarize(error), remedy=remedy) from error
