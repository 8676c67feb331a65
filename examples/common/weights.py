"""A weights file: a state dict, with a format and what it takes to build the model again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .errors import InputError


def require_replaceable(path: Path) -> None:
	"""Raises if training would replace a file that no example wrote, such as a checkpoint meant as its start."""
	if not path.exists():
		return
	with suppress(Exception):
		if {"format", "state_dict"} <= torch.load(path, map_location="cpu", weights_only=True).keys():
			return
	raise InputError(f"training would replace {path}, which this example did not write. Give it another path.")


def write_weights(model: nn.Module, path: Path, version: int, **settings: Any) -> None:
	"""Saves the model's state dict with the format's `version` and `settings`, replacing `path` in one step."""
	path.parent.mkdir(parents=True, exist_ok=True)
	state = {key: tensor.cpu().contiguous() for key, tensor in model.state_dict().items()}
	torch.save({"format": version, **settings, "state_dict": state}, f"{path}.new")
	os.replace(f"{path}.new", path)


@contextmanager
def opened_weights(path: Path, version: int) -> Iterator[dict[str, Any]]:
	"""Yields what `write_weights` saved. An error while a model is built from it is blamed on the file too."""
	if not path.is_file():
		raise InputError(f"there are no weights at {path}. Train first, or pass --weights.")
	try:
		saved = torch.load(path, map_location="cpu", weights_only=True)
		if saved["format"] != version:
			raise ValueError(f"it has format {saved['format']}")
		yield saved
	except Exception as error:
		raise InputError(f"{path} is not a weights file of this example: {error!r:.200}") from error
