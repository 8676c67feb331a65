"""Shows the progress of an export's stages, which run in this process and cannot update a display by themselves."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .progress import Update, display, silent

_Item = TypeVar("_Item")
_TICK = 0.5
_enabled: ContextVar[bool] = ContextVar("enabled", default=False)
_update: ContextVar[Update] = ContextVar("update", default=silent)


@contextmanager
def shown(enabled: bool) -> Iterator[None]:
	"""Turns the display of the stages in the block on or off."""
	token = _enabled.set(enabled)
	try:
		yield
	finally:
		_enabled.reset(token)


@contextmanager
def stage(title: str) -> Iterator[None]:
	"""Shows `title` and the time so far while the block runs. A stage inside another one shows nothing."""
	if not _enabled.get() or _update.get() is not silent:
		yield
		return
	done = threading.Event()

	def tick() -> None:
		while not done.wait(_TICK):
			update(None)

	with display(title, enabled=True) as update:
		token = _update.set(update)
		clock = threading.Thread(target=tick, daemon=True)
		clock.start()
		try:
			yield
		finally:
			done.set()
			clock.join()
			_update.reset(token)


def counted(items: Sequence[_Item], what: str) -> Iterator[_Item]:
	"""Yields the items, and shows how many of them the present stage has been through."""
	update = _update.get()
	for number, item in enumerate(items):
		update((what, number, len(items)))
		yield item
