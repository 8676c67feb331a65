"""Runs the user's untouched detector as the reference, once on each distinct image."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ..artifact.recipes import checksum
from ..artifact.spill import require_memory
from ..artifact.vectors import PYTORCH, Arrays, Case
from ..capture.model import borrowed
from ..capture.reference import gpu
from ..errors import ExportError, summarize
from ..provenance import source
from .repeats import joined

_SLOW = 2.0
"""The seconds for an image on the CPU from which the others are worth the GPU."""
_Found = tuple[Arrays, Arrays]
"""The outputs and the candidates of one image."""


class Reference:
	"""Gives test cases the outputs and the candidates of PyTorch. `device` is that of the user's images."""

	def __init__(self, model: Any, device: torch.device) -> None:
		self._model = model
		self._device = device
		self._known: dict[str, _Found] = {}
		self._from_gpu: set[str] = set()
		self.is_slow = False
		"""Whether the last image that stayed on its own device took long."""

	def record(self, case: Case) -> None:
		"""Stores PyTorch's results in the case. The model must be `borrowed`."""
		keys = [checksum(image) for image in case.inputs["images"]]
		for key, image in zip(keys, case.inputs["images"]):
			if key not in self._known:
				self._known[key] = self._run(key, image, case)
		outputs, case.candidates = joined([self._known[key] for key in keys])
		case.outputs.setdefault(PYTORCH, {}).update(outputs)
		if not self._from_gpu.isdisjoint(keys):
			case.on_cpu = partial(self._again, case)

	def _again(self, case: Case) -> Arrays:
		"""Records the case anew without the GPU, its candidates too."""
		with borrowed(self._model):
			for image in case.inputs["images"]:
				if (key := checksum(image)) in self._from_gpu:
					self._known[key] = self._examine(image, self._device, case)
					self._from_gpu.remove(key)
			self.record(case)
		return case.expected

	def _run(self, key: str, image: np.ndarray, case: Case) -> _Found:
		if self.is_slow and self._device.type == "cpu" and gpu.has_gpu():
			# The model may hold or make tensors on the CPU, or the GPU may have too little memory.
			with suppress(Exception), gpu.on_the_gpu(self._model) as device:
				found = self._examine(image, device, case)
				self._from_gpu.add(key)
				return found
		start = time.perf_counter()
		found = self._examine(image, self._device, case)
		self.is_slow = time.perf_counter() - start > _SLOW
		return found

	def _examine(self, image: np.ndarray, device: torch.device, case: Case) -> _Found:
		from .candidates import examine  # which loads torchvision

		try:
			return examine(self._model, torch.tensor(image, device=device))
		except Exception as error:
			require_memory(error, f"running the model in PyTorch on {case}")
			raise ExportError(
				f"the model fails in PyTorch on {case}.",
				source.of_exception(error),
				summarize(error),
				remedy="Narrow `dynamic_axes` to the sizes that the model takes.",
			) from error
