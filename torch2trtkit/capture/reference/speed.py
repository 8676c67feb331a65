"""Times the user's model in PyTorch on the GPU."""

import statistics
import time
from contextlib import suppress

import torch
from torch import nn

from ...artifact.vectors import Case
from ...inputs.arrays import to_tensors
from ...inputs.examples import Examples
from .. import attributes
from ..model import borrowed, copies
from ..saved.script_module import Mirror
from .gpu import has_gpu

_DEVICE = torch.device("cuda", 0)
"""The GPU that the worker uses."""
_SECONDS = 0.15
_MOST_CALLS = 200


def time_in_pytorch(model: nn.Module, examples: Examples, case: Case) -> float | None:
	"""Returns the median milliseconds of an eager call on the GPU, or None if the model cannot run there.

	The model has already run on the case, so its indices are in range. It is left as it was found.
	"""
	if not has_gpu() or any(isinstance(module, Mirror) for module in model.modules()):  # slower than its TorchScript
		return None
	median = None
	with suppress(Exception):  # the model may make tensors on the CPU, or the GPU may have too little memory
		median = _median(model, examples, case)
	with suppress(RuntimeError):
		torch.cuda.empty_cache()
	return median


def _median(model: nn.Module, examples: Examples, case: Case) -> float:
	times: list[float] = []
	with borrowed(model, exact=False), torch.cuda.device(_DEVICE):
		attributes.replace_tensors(model, lambda t: t if t.device == _DEVICE else attributes.duplicate(t, _DEVICE))
		arrays = {name: array.copy() for name, array in case.inputs.items()}
		inputs = copies(to_tensors(arrays, examples.inputs[0]), _DEVICE)
		while len(times) <= _MOST_CALLS and sum(times[1:]) < _SECONDS:  # the first call loads kernels
			fresh = copies(inputs, None)
			with torch.inference_mode():
				torch.cuda.synchronize()
				start = time.perf_counter()
				examples.signature.call(model, fresh)
				torch.cuda.synchronize()
				times.append(time.perf_counter() - start)
	return 1000 * statistics.median(times[1:])
