"""Keeps other threads' torch.cuda.synchronize() from failing while a CUDA graph is captured.

CUDA refuses to synchronize a device while any of its streams is being captured, whatever the capture mode, and it
gives the error to the thread that synchronizes. So for the milliseconds of a capture those calls are made to wait.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

_SYNCHRONIZERS = ("_cuda_synchronize", "_accelerator_synchronizeDevice")
_capturing = threading.RLock()


@contextmanager
def device_synchronization_held() -> Iterator[None]:
    with _capturing, ExitStack() as stack:
        for name in _SYNCHRONIZERS:
            if original := getattr(torch._C, name, None):
                stack.callback(setattr, torch._C, name, original)
                setattr(torch._C, name, partial(_after_capture, original))
        yield


def _after_capture(synchronize: Callable[..., None], *args: Any) -> None:
    with _capturing:
        synchronize(*args)
