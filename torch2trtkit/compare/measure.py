"""Makes one figure of many elements' errors."""

from __future__ import annotations

import math

import numpy as np

OUTLIER = 8
"""A tolerance bounds the root mean square of the errors, and this many times it bounds every single one."""
MASK_MAGNITUDE = 1e4
"""From this magnitude on, an output's extreme value is taken for a mask such as -1e9 and does not set the scale."""


def overall(errors: np.ndarray) -> float:
    """Returns the smallest tolerance that these errors pass: their root mean square, or their largest / `OUTLIER`."""
    return max(math.sqrt(np.square(errors).mean(dtype=np.float64)), float(errors.max()) / OUTLIER)
