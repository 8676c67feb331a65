"""Makes one figure of many elements' errors."""

from __future__ import annotations

import math

import numpy as np

OUTLIER = 8
"""A tolerance bounds the root mean square of the errors, and this many times it bounds every single one."""


def overall(errors: np.ndarray) -> float:
    """The smallest tolerance that passes."""
    return max(math.sqrt(np.square(errors).mean(dtype=np.float64)), float(errors.max()) / OUTLIER)
