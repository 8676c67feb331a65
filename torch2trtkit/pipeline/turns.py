"""Makes the exports of one process take turns."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_exporting = threading.RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Waits for any other thread's export. Each patches torch, logging and stderr, and two would mix those up."""
    with _exporting:
        yield
