"""The files of one export."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import ExportError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
	"""Returns a path that the user gave, with a leading `~` expanded."""
	return Path(os.path.expanduser(path))


@dataclass(frozen=True)
class Files:
	"""The paths of one export: its main file, which is the engine or else the ONNX file, and those beside it.

	The others extend the whole name of the main file, so they collide with no other export's, nor the user's.
	"""

	main: Path
	has_engine: bool

	def __post_init__(self) -> None:
		object.__setattr__(self, "main", user_path(self.main))

	@property
	def engine(self) -> Path | None:
		"""The engine, or None if the export has none."""
		return self.main if self.has_engine else None

	@property
	def exact(self) -> Path:
		"""The engine whose NMS has no limits, which an export has only if its main engine's has some."""
		return Path(f"{self.main}.exact")

	@property
	def onnx(self) -> Path:
		"""The ONNX file."""
		return Path(f"{self.main}.onnx") if self.has_engine else self.main

	@property
	def weights(self) -> Path:
		"""The ONNX file's external data, which only a large model has."""
		return Path(f"{self.onnx}.data")

	@property
	def vectors(self) -> Path:
		"""The test vectors."""
		return Path(f"{self.main}.npz")

	@property
	def manifest(self) -> Path:
		"""The manifest."""
		return Path(f"{self.main}.json")

	def by_role(self) -> dict[str, Path]:
		"""Returns the paths that the manifest can hold a checksum for, by their keys there."""
		engine = {"exact": self.exact, "engine": self.main} if self.has_engine else {}
		return {"weights": self.weights, "onnx": self.onnx, "vectors": self.vectors, **engine}

	def paths(self) -> list[Path]:
		"""Returns all the paths in the order in which they are replaced, with the manifest last."""
		return [*self.by_role().values(), self.manifest]

	def require_apart(self, sources: Iterable[Path]) -> None:
		"""Raises if writing the export would replace one of the `sources` that it reads."""
		for source in filter(Path.is_file, sources):
			if any(map(source.samefile, filter(Path.exists, self.paths()))):
				raise ExportError(
					f"this would replace {source}, which it reads.", remedy="Give the result another name."
				)

	@property
	def marker(self) -> Path:
		"""The hidden folder that exists beside the files while they are being replaced."""
		return self.main.parent / f".{self.main.name}.replacing"
