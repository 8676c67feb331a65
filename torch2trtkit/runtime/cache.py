"""Decides which inputs get a CUDA graph."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

Entry = TypeVar("Entry")
_HALF_LIFE = 1024
"""Calls after which the counts are halved, so that they follow the recent past and their number stays bounded."""


class GraphCache(Generic[Entry]):
	"""Holds entries for the most frequent keys.

	A capture costs far more than a launch, so evicting the least recent entry at every miss would make a stream of
	many shapes slower than no cache at all.
	"""

	def __init__(self, capacity: int, uses: int = 2) -> None:
		self.capacity = capacity
		self._uses = uses
		self.entries: dict[Hashable, Entry] = {}
		self._counts: Counter[Hashable] = Counter()
		self._calls = 0

	def get(self, key: Hashable) -> Entry | None:
		"""Counts a use of `key`, and returns its entry if there is one."""
		self._calls += 1
		if self._calls % _HALF_LIFE == 0:
			self._counts = Counter({known: count // 2 for known, count in self._counts.items() if count > 1})
		self._counts[key] += 1
		return self.entries.get(key)

	def wants(self, key: Hashable) -> bool:
		"""Returns whether a missing key is used often enough to get an entry.

		While there is room that takes `uses` uses. After that it must far outnumber the least used entry.
		"""
		if len(self.entries) < self.capacity:
			return self._counts[key] >= self._uses
		return bool(self.entries) and self._counts[key] > 2 * min(self._counts[known] for known in self.entries) + 8

	def make_room(self) -> Entry | None:
		"""Removes and returns the least used entry, if the cache is full."""
		if len(self.entries) < self.capacity:
			return None
		return self.entries.pop(min(self.entries, key=self._counts.__getitem__))
