"""Reads --samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..artifact.file_kinds import head_of
from ..errors import ExportError, summarize


def read_samples(paths: Sequence[Path], names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    """Yields the arrays of each sample file by input name. A folder stands for the .npy and .npz files in it.

    Each file is one input to the model, batch axis included: an .npz by input name, or an .npy for the first.
    """
    for path in paths:
        files = sorted(path.glob("*.np[yz]")) if path.is_dir() else [path]
        if not files:
            raise ExportError(f"{path} holds no .npy or .npz file.")
        for file in files:
            yield _read(file, names)


def _read(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    if not head_of(path, "a sample").startswith((b"\x93NUMPY", b"PK")):
        raise ExportError(f"{path} is not a .npy or .npz file.", remedy="Save the model's inputs with numpy.savez.")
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
