"""Keeps samples on disk, so that they are read from the user's loader once and memory does not grow with them."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from ..errors import ExportError
from .arrays import shapes_of, to_array

Shapes = dict[str, tuple[int, ...]]
MOST_BYTES = 2**27


class SampleStore:
	"""The user's samples in a temporary file, to be read back in order or by number.

	The file lies beside the export, as the system's temporary folder may be memory. It does not outlive the process.
	"""

	def __init__(self, near: Path, most: int) -> None:
		"""Opens the file. At most `most` samples, and `MOST_BYTES` of them, are picked for verification."""
		self._folder = next(folder for folder in near.absolute().parents if folder.is_dir())
		self._most = most
		self._starts = [0]
		self._distinct: dict[object, Shapes] = {}
		self.shapes: list[Shapes] = []
		self.all_constant = True
		try:
			self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
		except OSError as error:
			raise self._full(error) from error
		weakref.finalize(self, self._file.close)

	def add(self, tensors: Mapping[str, torch.Tensor]) -> None:
		"""Appends one sample to the file."""
		arrays = {name: to_array(tensor) for name, tensor in tensors.items()}
		shapes = shapes_of(tensors)
		self.shapes.append(self._distinct.setdefault(tuple(shapes.items()), shapes))
		self.all_constant &= all(not array.size or array.min() == array.max() for array in arrays.values())
		try:
			for array in arrays.values():
				np.save(self._file, np.array(array, order="C"), allow_pickle=False)
			self._file.flush()
		except OSError as error:
			raise self._full(error) from error
		self._starts.append(self._file.tell())

	def __len__(self) -> int:
		return len(self.shapes)

	def __getitem__(self, number: int) -> dict[str, np.ndarray]:
		self._file.seek(self._starts[number])
		return {name: np.load(self._file) for name in self.shapes[number]}

	def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
		return map(self.__getitem__, range(len(self)))

	def held(self) -> list[int]:
		"""Returns the numbers of the samples to verify on, spread evenly over all."""
		largest = max(np.diff(self._starts), default=1)
		count = min(len(self), self._most, max(1, MOST_BYTES // largest))
		return np.linspace(0, len(self) - 1, count).round().astype(int).tolist()

	def _full(self, error: OSError) -> ExportError:
		return ExportError(
			f"could not keep the samples in {self._folder}: {error}.",
			remedy="Check the folder's permissions and free space, or pass fewer samples.",
		)
