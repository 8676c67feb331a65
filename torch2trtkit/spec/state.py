"""The tensors that a model writes, which its graph returns as further outputs. docs/running.md explains them."""

import base64
import zlib
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from ..errors import ExportError
from .shapes import TensorSpec


@dataclass(frozen=True)
class StateSpec:
	"""An input of the graph that the model changes, and the output that holds its new value."""

	input: str
	output: str
	kind: Literal["attribute", "written", "replaced"]
	"""In that order: a tensor kept between calls, an argument written in place, or one replaced in its container."""
	initial: str | None = None
	"""An attribute's value at export, as deflated bytes in base64. None if it is all zeros."""

	def initial_value(self, spec: TensorSpec) -> np.ndarray:
		"""Decodes the value that an attribute had at export. `spec` is that of the graph's input."""
		try:
			array = np.zeros(cast(tuple[int, ...], spec.shape), spec.dtype)
			if self.initial is not None:
				data = zlib.decompressobj().decompress(base64.b64decode(self.initial), array.nbytes + 1)
				array[...] = np.frombuffer(data, spec.dtype).reshape(array.shape)
		except (TypeError, ValueError, zlib.error) as error:
			raise ExportError(f"the manifest's value of {self.input} is damaged.", remedy="Export again.") from error
		return array


def encode(array: np.ndarray) -> str | None:
	"""Encodes an array for `StateSpec.initial`: deflated and in base64, or None if it is all zeros."""
	return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode() if array.any() else None
