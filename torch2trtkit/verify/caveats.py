"""Notes on outputs whose match proves less than it seems to."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..report import Report
from .compare import ordinary_outputs
from .vectors import Case

_OFFSET = 3
"""An output is mostly an offset if its root mean square is this many standard deviations."""
_FEWEST = 8
"""The fewest elements from which a spread can be told."""


def unproven_outputs(cases: Sequence[Case], report: Report) -> list[str]:
    """A note for each output whose match says nothing."""
    notes = []
    for output in ordinary_outputs(cases, report):
        first = cases[0].expected[output]
        arrays = [array for case in cases if (array := case.expected[output]).size]
        uniform = all((array == arrays[0].flat[0]).all() for array in arrays)
        if uniform or all(np.array_equal(case.expected[output], first) for case in cases):
            kind = "constant" if arrays else "empty"
            notes.append(f"{output} was {kind} on every input, so its check proves nothing; pass real `samples`")
    return notes


def offset_outputs(cases: Sequence[Case], report: Report) -> list[str]:
    """A note for each output whose offset widens the tolerance, which is a share of the output's magnitude."""
    notes = []
    for output in ordinary_outputs(cases, report):
        ratios = [ratio for case in cases if (ratio := _magnitude_in_spreads(case.expected[output]))]
        if ratios and (usual := float(np.median(ratios))) >= _OFFSET:
            allowed = f"the tolerance allows {usual * report.tolerance:.0%} of its standard deviation"
            notes.append(f"{output} is mostly an offset, so {allowed}; if its differences matter, pass a `Metric`")
    return notes


def _magnitude_in_spreads(array: np.ndarray) -> float | None:
    if array.dtype.kind != "f" or (values := array[np.isfinite(array)]).size < _FEWEST:
        return None
    spread = float(values.std(dtype=np.float64))
    return math.hypot(values.mean(dtype=np.float64), spread) / spread if spread else None
