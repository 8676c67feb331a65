"""The values that the elements of a tensor could take if decisions before it flipped, and ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Options:
	"""Holds a row of possible `values` for each of some elements, and the `margins` by which scores miss each.

	An unused place has an infinite margin. Options that share one array of margins flip together.
	"""

	values: np.ndarray
	margins: np.ndarray

	@classmethod
	def certain(cls, values: np.ndarray) -> Options:
		"""Returns the options of elements that have only one value each."""
		return cls(values[:, None], np.zeros((len(values), 1), np.float32))

	def nearest(self, width: int) -> Options:
		"""Returns the `width` distinct values of each row that have the least margins. Booleans have two."""
		if self.values.dtype == bool and self.values.shape[1] > 2:
			margins = [self.margins.min(1, where=self.values == one, initial=np.inf) for one in (False, True)]
			return Options(np.tile([False, True], (len(self.values), 1)), np.stack(margins, 1))
		if self.values.shape[1] <= width:
			return self
		ordered = self._taken(np.lexsort((self.margins, self.values)))
		ordered.margins[:, 1:][ordered.values[:, 1:] == ordered.values[:, :-1]] = np.inf
		return ordered._taken(ordered.margins.argsort(1)[:, :width])

	def _taken(self, columns: np.ndarray) -> Options:
		return Options(*(np.take_along_axis(array, columns, 1) for array in (self.values, self.margins)))


def combine(function: Callable[..., np.ndarray], operands: Sequence[Options], width: int) -> Options:
	"""Applies an elementwise function to every combination of the operands' options, and keeps the nearest."""
	groups = {id(one.margins): one.margins for one in operands if one.values.shape[1] > 1}
	margins, *others = groups.values() or [operands[0].margins]
	if not others:
		return Options(function(*(one.values for one in operands)), margins).nearest(width)
	picks = np.indices([group.shape[1] for group in groups.values()]).reshape(len(groups), -1)
	columns = dict(zip(groups, picks))
	values = function(*(one.values[:, columns.get(id(one.margins), [0])] for one in operands))
	return Options(values, np.maximum.reduce([group[:, columns[key]] for key, group in groups.items()])).nearest(width)


def joined(parts: Sequence[tuple[np.ndarray, Options]], count: int) -> Options:
	"""Returns the options of `count` elements from parts, each with a mask of the elements that it holds."""
	shape = count, max(part.values.shape[1] for _, part in parts)
	values = np.zeros(shape, parts[0][1].values.dtype)
	margins = np.full(shape, np.inf, np.float32)
	for rows, part in parts:
		values[rows, : part.values.shape[1]] = part.values
		margins[rows, : part.values.shape[1]] = part.margins
	return Options(values, margins)
