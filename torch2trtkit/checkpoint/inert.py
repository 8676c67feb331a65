"""Reads the tensors of a checkpoint that also holds Python objects, without importing or running any of those.

Training frameworks keep settings beside the weights: a Namespace, a path, a config of OmegaConf, a NumPy number.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ..torch_compat.pickles import TENSOR_GLOBALS


class Inert:
	"""Stands in for any class or function that a pickle names, and only keeps what it is given."""

	parts: list[Any]

	def __new__(cls, *args: Any, **kwargs: Any) -> Inert:
		instance = super().__new__(cls)
		instance.parts = [args, kwargs]
		return instance

	def __call__(self, *args: Any, **kwargs: Any) -> Inert:
		return Inert(*args, **kwargs)

	def __setstate__(self, state: Any) -> None:
		self.parts.append(state)

	def __setitem__(self, key: Any, value: Any) -> None:
		self.parts.append(value)

	def extend(self, items: Iterable[Any]) -> None:
		"""Takes the items of a list."""
		self.parts.extend(items)


class _Unpickler(pickle.Unpickler):
	def find_class(self, module: str, name: str) -> Any:
		return TENSOR_GLOBALS.get(f"{module}.{name}", Inert)


def load_inert(path: Path) -> Any:
	"""Loads a zip archive from torch.save, with an `Inert` for each object that is no tensor or plain container."""
	with path.open("rb") as file:
		restricted = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler)
		return torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False, mmap=False)
