"""The largest requests that the command line and `build_engine` take. They are checked before anything is allocated."""

import math
from collections.abc import Mapping

import numpy as np

from ..errors import ExportError
from .shapes import Shapes

MOST_AXES = 8
MOST_INPUT_BYTES = 2 * 2**30
MOST_ELEMENTS = 2**31 - 1
SMALLER = "Lower the largest shapes: verification runs the model at them."


def check_inputs(dtypes: Mapping[str, str], shapes: Shapes) -> None:
	"""Raises if an input has too many axes for TensorRT, or all of them together take too much memory."""
	for name, shape in shapes.items():
		if len(shape) > MOST_AXES:
			raise ExportError(f"{name} has {len(shape)} axes, which is over TensorRT's limit of {MOST_AXES}.")
	if sum(math.prod(shape) * np.dtype(dtypes[name]).itemsize for name, shape in shapes.items()) > MOST_INPUT_BYTES:
		given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
		raise ExportError(f"the inputs {given} are over the limit of {MOST_INPUT_BYTES // 2**30} GiB.", remedy=SMALLER)
