"""Leaves the random generators of the process as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def random_state() -> Iterator[None]:
	"""Restores the random generators of Python, numpy and torch when the block ends."""
	python = random.getstate()
	numpy = np.random.get_state()
	devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
	try:
		with torch.random.fork_rng(devices):
			yield
	finally:
		random.setstate(python)
		np.random.set_state(numpy)
