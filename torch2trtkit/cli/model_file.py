"""Loads the model that `export` is given as a file: an exported program, or TorchScript."""

import inspect
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..artifact.file_kinds import AGAIN, ONNX, checkpoint_kind, head_of, kind_by_content
from ..capture.model import unwrap
from ..errors import ExportError, summarize

SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript")
_PROGRAM = {"models/model.json", "serialized_exported_program.json"}
_SCRIPT = "constants.pkl"


def load_model(path: Path, trusted: bool) -> tuple[nn.Module, dict[str, Any] | None]:
	"""Returns the model in a file, and by name the example inputs that were saved with it, if any.

	Both kinds of file hold code that loading runs, so nothing is loaded unless it is `trusted`.
	"""
	members = _members(path)
	if not (_PROGRAM & members or _SCRIPT in members):
		raise _no_model(path)
	if not trusted:
		raise ExportError(
			f"{path} holds a saved model, and loading one can run any code.",
			remedy="Add --trusted if you trust where it came from.",
		)
	try:
		with path.open("rb") as file:
			if _SCRIPT in members:
				return torch.jit.load(file, map_location=None if torch.cuda.is_available() else "cpu"), None
			program = torch.export.load(file)
	except Exception as error:
		raise ExportError(
			f"torch {torch.__version__} cannot load {path}.",
			summarize(error),
			remedy="Save it again with this torch. If it has custom operators, load it in a factory that imports them.",
		) from None
	model = unwrap(program)
	args, kwargs = program.example_inputs or ((), {})
	return model, dict(inspect.signature(model.forward).bind_partial(*args, **kwargs).arguments) or None


def _members(path: Path) -> set[str]:
	"""The names in a zip archive, with and without its top folder. torch does not look at the checksums."""
	if not head_of(path, "a model").startswith(b"PK"):
		return set()
	try:
		with zipfile.ZipFile(path) as archive:
			if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
				raise zipfile.BadZipFile(damaged)
			return {name for full in archive.namelist() for name in (full, full.partition("/")[2])}
	except Exception:
		raise ExportError(f"{path} is cut short or damaged.", remedy=AGAIN) from None


def _no_model(path: Path) -> ExportError:
	if kind_by_content(path) == ONNX:
		return ExportError(f"{path} is an ONNX file.", remedy="Use `torch2trtkit build`.")
	kind = checkpoint_kind(head_of(path, "a model"))
	return ExportError(
		f"{path} is {f'{kind}, and ' if kind else ''}not from torch.export.save or torch.jit.save.",
		remedy="For weights, name the model's factory as file.py:name, and give the file with --checkpoint.",
	)
