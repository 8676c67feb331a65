"""torch's CUDA bindings, below `torch.cuda`. Only a build of torch for CUDA has them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

_SYNCHRONIZERS = ("_cuda_synchronize", "_accelerator_synchronizeDevice")


def current_stream_handle(device_index: int) -> int:
	"""Returns the handle of a device's current stream. `torch.cuda.current_stream` takes microseconds longer."""
	return torch._C._cuda_getCurrentRawStream(device_index)


@contextmanager
def wrapped_synchronization(wrapper: Callable[..., None]) -> Iterator[None]:
	"""Sends every thread's synchronization of a device through `wrapper`, which gets torch's function first."""
	with ExitStack() as stack:
		for name in _SYNCHRONIZERS:
			if original := getattr(torch._C, name, None):
				stack.callback(setattr, torch._C, name, original)
				setattr(torch._C, name, partial(wrapper, original))
		yield
