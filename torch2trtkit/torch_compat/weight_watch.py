"""Notices changes to weights at almost no cost to a call.

A tensor's count of writes misses those through `.data`, and inference tensors have none. So each storage is marked
copy-on-write with no second owner. torch takes that mark off, and copies nothing, when anything asks to write there.
"""

import hashlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = torch._C._data_address  # type: ignore[attr-defined]
_digests: WeakKeyDictionary[torch.UntypedStorage, bytes] = WeakKeyDictionary()
_MOST_SETS = 256


class WeightWatch:
	"""Tells sets of weights apart by their contents, and reads those only after something may have written."""

	_changes = 0
	"""Counted over all watches, as the first to see a change marks the storage again."""

	def __init__(self) -> None:
		self._seen: dict[Hashable, tuple[int, tuple[Hashable, ...]]] = {}

	def contents(self, weights: Sequence[Tensor]) -> tuple[Hashable, ...]:
		"""Returns a value for each tensor that is the same for as long as its contents are."""
		places = (*map(_address, weights), *map(Tensor.storage_offset, weights))
		changes, contents = self._seen.get(places, (None, ()))
		if changes != self._changes or not all(map(_is_marked, weights)):
			contents = tuple((self._digest(weight), weight.storage_offset()) for weight in weights)
			if len(self._seen) > _MOST_SETS:
				self._seen.clear()
			self._seen[places] = self._changes, contents
		return contents

	def _digest(self, weight: Tensor) -> bytes:
		storage = weight.untyped_storage()
		if not (storage in _digests and _is_marked(weight)):
			data = torch.empty(0, dtype=torch.uint8, device=weight.device).set_(storage).to("cpu", copy=True)
			digest = hashlib.sha256(data.numpy().data).digest()
			WeightWatch._changes += _digests.get(storage) != digest
			_digests[storage] = digest
			if storage.resizable():  # else NumPy or a file shares it, and it is read on every call
				with suppress(RuntimeError):  # as is shared memory
					torch._lazy_clone(weight.detach())
		return _digests[storage]
