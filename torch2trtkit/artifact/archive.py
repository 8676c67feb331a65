"""Writes and reads the arrays of the test vectors: each once, and a large one as its recipe where it has one."""

import zipfile
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ..errors import ExportError
from .recipes import KINDS, SMALL, Coded, Recipe, Recipes, checksum

Entry = str | dict[str, Any]
"""What the index has for an array: its name in the archive, or a recipe."""


class ArchiveWriter:
	"""Adds arrays to an .npz file."""

	def __init__(self, archive: zipfile.ZipFile, recipes: Mapping[str, Recipe]) -> None:
		self._archive = archive
		self._recipes = dict(recipes)
		self._entries: dict[str, Entry] = {}

	def store(self, array: np.ndarray, *, is_input: bool = False) -> Entry:
		"""Stores an array unless an equal one is there, and returns its entry. Only an input may become a recipe."""
		key = checksum(array)
		if key not in self._entries:
			# Taken out, as a recipe may make just the array that it starts from.
			recipe = (self._recipes.pop(key, None) or Coded.of(array)) if is_input and array.nbytes > SMALL else None
			entry = {**self._encode(recipe), "sha256": key} if recipe else f"array{len(self._archive.namelist())}"
			if isinstance(entry, str):
				self.write(entry, array)
			self._entries.setdefault(key, entry)
		return self._entries[key]

	def write(self, name: str, array: np.ndarray) -> None:
		"""Writes an array under `name`. It is deflated unless its start shows that to be a waste of time."""
		info = zipfile.ZipInfo(f"{name}.npy")
		start = array.flat[: 2**14]
		if array.dtype.kind != "f" or len(np.unique(start)) < 0.75 * start.size:
			info.compress_type = zipfile.ZIP_DEFLATED
		with self._archive.open(info, "w", force_zip64=True) as file:
			np.save(file, array, allow_pickle=False)

	def _encode(self, value: Any) -> Any:
		if isinstance(value, np.ndarray):
			return {"array": self.store(value, is_input=True)}
		if isinstance(value, np.generic):
			return value.item()
		if isinstance(value, Recipe):
			arguments = {field.name: self._encode(getattr(value, field.name)) for field in fields(value)}  # type: ignore[arg-type]
			return {"recipe": type(value).__name__, **arguments}
		return list(map(self._encode, value)) if isinstance(value, (list, tuple)) else value


class ArchiveReader:
	"""Reads the arrays that an `ArchiveWriter` stored."""

	def __init__(self, archive: Mapping[str, np.ndarray], name: str, *, values: bool) -> None:
		"""Without `values`, no recipe is followed, and zeros that take no memory stand for its array."""
		self._archive = archive
		self._name = name
		self._values = values
		self._sources: dict[str, np.ndarray] = {}
		self.recipes = Recipes()
		"""Those that were followed."""

	def fetch(self, entry: Entry) -> np.ndarray:
		"""Returns the array of an entry. Raises if a recipe does not give the array that it gave at export."""
		if isinstance(entry, str):
			return self._archive[entry]
		recipe = self._decode({key: value for key, value in entry.items() if key != "sha256"})
		if not self._values:
			shape, dtype = recipe.layout
			return np.broadcast_to(np.zeros((), dtype), shape)
		array = recipe.make()
		if checksum(array) != entry["sha256"]:
			raise ExportError(
				f"a test input that {self._name} holds as a recipe comes out differently here than at export.",
				f"NumPy {np.__version__}, shape {list(array.shape)}",
				remedy="Export again on this machine. This may be a fault in torch2trtkit.",
			)
		self.recipes[entry["sha256"]] = recipe
		return array

	def _decode(self, value: Any) -> Any:
		if not isinstance(value, dict):
			return list(map(self._decode, value)) if isinstance(value, list) else value
		if "recipe" in value:
			return KINDS[value["recipe"]](**{key: self._decode(one) for key, one in value.items() if key != "recipe"})
		if (key := str(value["array"])) not in self._sources:
			self._sources[key] = self.fetch(value["array"])
		return self._sources[key]
