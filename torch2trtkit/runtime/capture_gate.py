"""Keeps other threads' torch.cuda.synchronize() from failing while a CUDA graph is captured.

CUDA refuses to synchronize a device while any of its streams is being captured, whatever the capture mode, and it
gives the error to the thread that synchronizes. So for the milliseconds of a capture those calls are made to wait.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..torch_compat.cuda import wrapped_synchronization
from .device import capturing


@contextmanager
def device_synchronization_held() -> Iterator[None]:
	"""Makes other threads wait to synchronize a device until the block ends."""
	with capturing, wrapped_synchronization(_after_capture):
		yield


def _after_capture(synchronize: Callable[..., None], *args: Any) -> None:
	with capturing:
		synchronize(*args)
