"""Recipes for large test inputs, which are stored in their place.

Each uses only indexing and single IEEE operations, and no random generator, so that every NumPy on every machine makes
the same bits. Stored files name these classes and their fields: never change what one makes, but add another.
"""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .spill import from_blocks

SMALL = 2**18
"""An array of up to this many bytes is stored as it is."""
_BLOCK = 2**20
_STEP = 81_001
"""From one run of `Drawn` to the next in its pool. It is prime, so no two start alike before all starts are used."""
_RUN = 32_749


class Recipe(ABC):
	"""Says how to make an array from smaller ones."""

	@property
	@abstractmethod
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		"""The shape and the dtype of the array."""

	@abstractmethod
	def blocks(self) -> Iterator[np.ndarray]:
		"""Yields the array's elements in order, some at a time."""

	def make(self) -> np.ndarray:
		"""Returns the array."""
		return from_blocks(self.blocks, *self.layout)


class Recipes(dict[str, Recipe]):
	"""Recipes by the checksum of what they made. Test vectors store such a recipe wherever that array occurs."""

	def make(self, recipe: Recipe) -> np.ndarray:
		"""Returns the recipe's array, and remembers how it was made."""
		array = recipe.make()
		self[checksum(array)] = recipe
		return array


def checksum(array: np.ndarray) -> str:
	"""Returns the SHA-256 of an array's dtype, shape and elements."""
	digest = hashlib.sha256(f"{array.dtype.name}{list(array.shape)}".encode())
	digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
	return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Repeated(Recipe):
	"""`source`, cropped or repeated along each axis to `shape`."""

	source: np.ndarray
	shape: Sequence[int]

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		return tuple(self.shape), self.source.dtype

	def blocks(self) -> Iterator[np.ndarray]:
		return _repeated(self.source, self.shape)


def _repeated(source: np.ndarray, shape: Sequence[int]) -> Iterator[np.ndarray]:
	row = math.prod(shape[1:])
	count = max(_BLOCK // max(row, 1), 1)
	for start in range(0, shape[0], count):
		if row > _BLOCK:
			yield from _repeated(source[start % len(source)], shape[1:])
			continue
		block = source[np.arange(start, min(start + count, shape[0])) % len(source)]
		for axis, size in enumerate(shape):
			if axis and size != block.shape[axis]:
				block = block.take(np.arange(size) % block.shape[axis], axis)
		yield block


@dataclass(frozen=True, eq=False)
class Drawn(Recipe):
	"""An array of `shape`, filled with runs of the values in `pool`. The `seed` moves where they start."""

	pool: np.ndarray
	seed: int
	shape: Sequence[int]

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		return tuple(self.shape), self.pool.dtype

	def blocks(self) -> Iterator[np.ndarray]:
		size = math.prod(self.shape)
		return (_drawn(self.pool, self.seed, start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))


def _drawn(pool: np.ndarray, seed: int, start: int, end: int) -> np.ndarray:
	ring = np.resize(pool, len(pool) + _RUN)
	firsts = ((run + seed * 7919) * _STEP % len(pool) for run in range(start // _RUN, end // _RUN + 1))
	return np.concatenate([ring[first : first + _RUN] for first in firsts])[start % _RUN :][: end - start]


@dataclass(frozen=True, eq=False)
class Blended(Recipe):
	"""The floats of `base`, each moved a quarter of the way to one drawn from `pool`, and no further than `reach`.

	Where either is a whole number or infinite, that of `base` stays. A `reach` of 0 sets no limit.
	"""

	base: Recipe
	pool: np.ndarray
	seed: int
	reach: float

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		return self.base.layout

	def blocks(self) -> Iterator[np.ndarray]:
		number = self.pool.dtype.type
		start = 0
		for block in self.base.blocks():
			drawn = _drawn(self.pool, self.seed, start, start + block.size).reshape(block.shape)
			start += block.size
			with np.errstate(invalid="ignore", over="ignore"):
				blended = block * number(0.75) + drawn * number(0.25)
				if self.reach:
					blended = np.minimum(np.maximum(blended, block - number(self.reach)), block + number(self.reach))
			yield np.where((block == np.rint(block)) | (drawn == np.rint(drawn)) | np.isnan(blended), block, blended)


@dataclass(frozen=True, eq=False)
class View(Recipe):
	"""A crop of an `image` of shape [channels, height, width], resized bilinearly to `size` and scaled by `gain`.

	`rows` and `columns` are each the crop's start and end. `mirrored` swaps its left and right.
	"""

	image: np.ndarray
	rows: Sequence[int]
	columns: Sequence[int]
	mirrored: bool
	size: Sequence[int]
	gain: float

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		return (len(self.image), *self.size), self.image.dtype

	def blocks(self) -> Iterator[np.ndarray]:
		crop = self.image[:, slice(*self.rows), slice(*self.columns)][..., :: -1 if self.mirrored else 1]
		for plane in crop:
			resized = _interpolated(_interpolated(plane.astype(np.float32).T, self.size[1]).T, self.size[0])
			yield (resized * np.float32(self.gain)).astype(self.image.dtype)


def _interpolated(plane: np.ndarray, rows: int) -> np.ndarray:
	places = np.maximum((np.arange(rows) + 0.5) * (len(plane) / rows) - 0.5, 0)
	above = places.astype(np.int64)
	weights = (places - above).astype(np.float32)[:, None]
	return plane[above] * (np.float32(1) - weights) + plane[np.minimum(above + 1, len(plane) - 1)] * weights


@dataclass(frozen=True, eq=False)
class Stacked(Recipe):
	"""The arrays of `items`, which have one shape, along a new first axis."""

	items: Sequence[Recipe]

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		shape, dtype = self.items[0].layout
		return (len(self.items), *shape), dtype

	def blocks(self) -> Iterator[np.ndarray]:
		return (block for item in self.items for block in item.blocks())


@dataclass(frozen=True, eq=False)
class Coded(Recipe):
	"""`table[codes]`, for an array with few distinct values, such as a photograph as floats."""

	table: np.ndarray
	codes: np.ndarray

	@classmethod
	def of(cls, array: np.ndarray) -> Coded | None:
		"""Returns the recipe that makes exactly this array, or None if it has too many distinct values."""
		if array.dtype.kind != "f" or array.itemsize < 4:
			return None
		bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
		flat = bits.reshape(-1)
		if len(np.unique(flat[:: max(flat.size // 2**14, 1)])) > 2**12:
			return None
		blocks = [flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK)]
		table = np.unique(np.concatenate([np.unique(block) for block in blocks]))
		if len(table) > 2**16:
			return None
		codes = [np.searchsorted(table, block).astype(np.min_scalar_type(len(table) - 1)) for block in blocks]
		return cls(table.view(array.dtype), np.concatenate(codes).reshape(array.shape))

	@property
	def layout(self) -> tuple[tuple[int, ...], np.dtype]:
		return self.codes.shape, self.table.dtype

	def blocks(self) -> Iterator[np.ndarray]:
		codes = self.codes.reshape(-1)
		return (self.table[codes[start : start + _BLOCK]] for start in range(0, codes.size, _BLOCK))


KINDS = {kind.__name__: kind for kind in (Repeated, Drawn, Blended, View, Stacked, Coded)}
