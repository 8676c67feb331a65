"""Keeps a few of a stream of samples in memory, for a precision that is not calibrated on them all."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from .arrays import Tensors, shapes_of, to_array
from .sample_store import MOST_BYTES, Shapes


class ThinnedStore:
	"""The samples to verify on, out of a stream of any length, and the shapes of all.

	They are spread evenly over the stream. Those with an input's extreme sizes and its largest magnitude are added.
	"""

	def __init__(self, most: int) -> None:
		"""Besides the extreme ones, at most `most` samples and `MOST_BYTES` of them are kept."""
		self._most = most
		self._step = 1
		self._kept: dict[int, Tensors] = {}
		self._records: dict[object, tuple[float, int]] = {}
		self._distinct: dict[object, Shapes] = {}
		self.shapes: list[Shapes] = []

	def add(self, tensors: Mapping[str, torch.Tensor]) -> None:
		"""Takes the next sample, and drops those that are no longer needed."""
		number = len(self)
		shapes = shapes_of(tensors)
		self.shapes.append(self._distinct.setdefault(tuple(shapes.items()), shapes))
		for key, measure in _measures(tensors):
			if key not in self._records or measure > self._records[key][0]:
				self._records[key] = measure, number
		extreme = {holder for _, holder in self._records.values()}
		if number % self._step == 0 or number in extreme:  # a loader may reuse its buffers for the next sample
			self._kept[number] = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
		while True:
			even = [n for n in self._kept if n % self._step == 0]
			size = sum(tensor.nbytes for n in even for tensor in self._kept[n].values())
			if len(even) <= self._most and (size <= MOST_BYTES or len(even) == 1):
				break
			self._step *= 2
		self._kept = {n: kept for n, kept in self._kept.items() if n in even or n in extreme}

	def __len__(self) -> int:
		return len(self.shapes)

	def __getitem__(self, number: int) -> dict[str, np.ndarray]:
		return {name: to_array(tensor) for name, tensor in self._kept[number].items()}

	def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
		return map(self.__getitem__, self._kept)

	def held(self) -> list[int]:
		"""Returns the numbers of the samples to verify on."""
		return list(self._kept)


def _measures(tensors: Mapping[str, torch.Tensor]) -> Iterator[tuple[object, float]]:
	for name, tensor in tensors.items():
		for axis, size in enumerate(tensor.shape):
			yield (name, axis, "largest"), size
			yield (name, axis, "smallest"), -size
		if tensor.is_floating_point() and tensor.numel():
			yield name, float(tensor.detach().abs().max().nan_to_num(torch.inf))
