"""The files of one export."""

from __future__ import annotations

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
    """Companions extend the whole name of the main file, so they collide with no other export's, nor the user's."""

    main: Path
    has_engine: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "main", user_path(self.main))

    @property
    def engine(self) -> Path | None:
        return self.main if self.has_engine else None

    @property
    def onnx(self) -> Path:
        return Path(f"{self.main}.onnx") if self.has_engine else self.main

    @property
    def weights(self) -> Path:
        return Path(f"{self.onnx}.data")

    @property
    def vectors(self) -> Path:
        return Path(f"{self.main}.npz")

    @property
    def manifest(self) -> Path:
        return Path(f"{self.main}.json")

    def by_role(self) -> dict[str, Path]:
        """Every file that the manifest can vouch for."""
        engine = {"engine": self.main} if self.has_engine else {}
        return {"weights": self.weights, "onnx": self.onnx, "vectors": self.vectors, **engine}

    def paths(self) -> list[Path]:
        """In the order in which they are replaced."""
        return [*self.by_role().values(), self.manifest]

    def require_apart(self, sources: Iterable[Path]) -> None:
        for source in filter(Path.is_file, sources):
            if any(map(source.samefile, filter(Path.exists, self.paths()))):
                raise ExportError(
                    f"this would replace {source}, which it reads.", remedy="Give the result another name."
                )

    @property
    def marker(self) -> Path:
        """Exists while they are being replaced."""
        return self.main.parent / f".{self.main.name}.replacing"
