"""Makes the exports of one process take turns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_exporting = threading.RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
	"""Holds a lock for the block, so that the exports of several threads take turns.

	Each export patches torch, logging and stderr, and two would mix those up.
	"""
	with _exporting:
		yield
