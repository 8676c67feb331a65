"""Goes through `samples` once, whatever holds them: a list, a loader, a Dataset, a generator or a stack of rows."""

import itertools
import operator
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..errors import ExportError
from ..torch_compat.pytree import tree_leaves
from .arrays import Tensors

_Item = TypeVar("_Item")
MOST_SAMPLES = 2048
_MOST_BYTES = 2**32
"""Where an iterable that does not tell its length is cut off, as it may be endless."""


@dataclass(frozen=True)
class Counted(Generic[_Item]):
	"""An iterable that tells its length, and so is read to its end."""

	items: Iterable[_Item]
	length: int

	def __iter__(self) -> Iterator[_Item]:
		return iter(self.items)

	def __len__(self) -> int:
		return self.length


def each_sample(samples: Any, batch: int = 1) -> Iterator[Any]:
	"""Yields the items of `samples`. Raises if it holds none, or looks like a single input of `batch` rows or fewer.

	An array, or a mapping of arrays such as a tokenizer returns, yields its rows.
	"""
	if isinstance(samples, Tensor | np.ndarray | Mapping):
		arrays = list(samples.values()) if isinstance(samples, Mapping) else [samples]
		lengths = {len(array) if isinstance(array, Tensor | np.ndarray) and array.ndim else 0 for array in arrays}
		if len(lengths) != 1 or min(lengths) <= batch:
			raise _no_samples(samples)
		for row in range(min(lengths)):
			yield {key: array[row] for key, array in samples.items()} if isinstance(samples, Mapping) else samples[row]
	elif isinstance(samples, str | bytes):
		raise _no_samples(samples)
	elif isinstance(samples, Iterable):
		yield from _bounded(samples)
	elif hasattr(samples, "__getitem__") and hasattr(samples, "__len__"):
		yield from map(samples.__getitem__, range(len(samples)))
	elif isinstance(samples, Dataset):
		yield from _bounded(samples)
	else:
		raise _no_samples(samples)


def _no_samples(samples: Any) -> ExportError:
	return ExportError(
		f"`samples` is a {type(samples).__name__}, not a list of inputs.",
		remedy="Write samples=[x1, x2], or pass a DataLoader, a Dataset or a stack of more rows than one batch has.",
	)


def _bounded(samples: Any) -> Iterator[Any]:
	length = operator.length_hint(samples)
	size = 0
	for count, sample in enumerate(samples):
		if count >= length and (count >= MOST_SAMPLES or size > _MOST_BYTES):
			message = f"only the first {count} samples are used, as `samples` may be endless. A list is read whole."
			warnings.warn(message, stacklevel=1)
			return
		with suppress(RecursionError):  # the reader of the sample refuses one that holds itself
			size += sum(leaf.nbytes for leaf in tree_leaves(sample) if isinstance(leaf, Tensor | np.ndarray))
		yield sample


def in_batches(rows: Iterable[Tensors], names: Collection[str], batch: int) -> Iterator[Tensors]:
	"""Stacks the tensors called `names` of consecutive rows of equal shapes into batches.

	A batch that is left short is filled with its own rows again, so that it does not make the batch axis dynamic.
	"""
	for _, alike in itertools.groupby(rows, lambda row: [row[name].shape for name in names]):
		copied = ({**row, **{name: row[name].detach().clone() for name in names}} for row in alike)
		while group := list(itertools.islice(copied, batch)):
			group = (group * batch)[:batch]
			yield group[0] | {name: torch.stack([row[name] for row in group]) for name in names}
