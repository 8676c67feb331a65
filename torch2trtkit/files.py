"""The files of one export, and how they replace the previous ones."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import ExportError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Files:
    """Companions extend the whole name of the main file, so they collide with no other export's, nor the user's."""

    main: Path
    has_engine: bool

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


@contextmanager
def staged(final: Files) -> Iterator[Files]:
    """Yields the same names in a scratch folder. They replace `final` if the block succeeds; else nothing changes."""
    for path in (*final.by_role().values(), final.manifest):
        if path.is_dir():
            raise ExportError(f"{path} is a folder.", remedy="Give the path of the file to write.")
    try:
        final.main.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".torch2trtkit-", dir=final.main.parent))
        try:
            (folder / "new").mkdir()
            scratch = replace(final, main=folder / "new" / final.main.name)
            yield scratch
            _publish(scratch, final, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise ExportError(
            f"could not write {final.main}: {error}.", remedy="Check the folder's permissions and free space."
        ) from error


def _publish(scratch: Files, final: Files, backups: Path) -> None:
    moves = [(path, final.by_role()[role]) for role, path in scratch.by_role().items()]
    moves.append((scratch.manifest, final.manifest))
    started = []
    try:
        for number, (new, path) in enumerate(moves):
            backup = backups / f"previous-{number}"
            started.append((path, backup, os.path.lexists(path)))
            if os.path.lexists(path):
                os.replace(path, backup)
            if new.exists():
                os.replace(new, path)
    except BaseException:
        for path, backup, existed in started:
            if os.path.lexists(backup):
                os.replace(backup, path)
            elif not existed:
                path.unlink(missing_ok=True)
        raise
