"""Measures how much an output varies across inputs. A constant offset adds to its magnitude, but not to that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..artifact.vectors import ONNX_RUNTIME, Case
from .measure import MASK_MAGNITUDE, overall

_FEWEST = 8
"""The fewest values from which a spread can be told, of one element or within one result."""
_STANDS_APART = 10
"""An element beyond 1 whose offset is this many times its own spread is not judged by that of the others."""


@dataclass(frozen=True)
class _Estimate:
    """The mean and the standard deviation of an output. Both broadcast to it.

    The deviation is infinite where the output is constant.
    """

    offset: np.ndarray
    deviation: np.ndarray


@dataclass(frozen=True)
class Spread:
    """One float output's offsets and standard deviations, as the test cases show them."""

    estimates: Sequence[_Estimate]
    rounding: float
    """The difference that float32, or the reference's own precision, accounts for."""

    @classmethod
    def of(cls, cases: Sequence[Case], output: str) -> Spread | None:
        """Estimates how much `output` varies across the cases. Returns None unless it is a float that varies.

        ONNX Runtime's results in the cases must be those of the float32 graph.
        """
        arrays = [case.expected[output] for case in cases]
        if arrays[0].dtype.kind != "f" or len({array.ndim for array in arrays}) > 1:
            return None
        rounding = 2 * max(_largest_gap(case, output) for case in cases)
        dynamic = tuple(axis for axis, sizes in enumerate(zip(*(a.shape for a in arrays))) if len(set(sizes)) > 1)
        # The example may be a placeholder, and made-up inputs mix the features. Either can lie far from real ones.
        samples = [array for case, array in zip(cases, arrays) if is_sample(case)]
        given = [arrays[0], *samples]
        real = _estimate(samples if len(samples) > 1 else given, dynamic, rounding) if samples else None
        found = [real or _estimate(arrays, dynamic, rounding)]
        if not real or len(samples) == 1:
            found.append(_within(samples[0] if real else arrays[0], dynamic, rounding))
        estimates = [estimate for estimate in found if estimate]
        return cls(estimates, rounding) if estimates else None

    def error(self, expected: np.ndarray, actual: np.ndarray, slack: float = 0.0) -> float:
        """Returns the difference between two results as a share of the spread, less what rounding explains.

        `slack` is a share of each element that counts as rounding too.
        """
        if not expected.size:
            return 0.0
        values = _usable(expected)
        excused = self.rounding + (slack + _last_bits(expected)) * np.abs(values)
        excess = np.maximum(np.abs(actual - values) - excused, 0)
        return max(
            overall(np.nan_to_num(excess / np.maximum(np.abs(values - one.offset), one.deviation)))
            for one in self.estimates
        )


def is_sample(case: Case) -> bool:
    """Returns whether the case is one of the user's `samples`, and neither the example nor made up."""
    return case.name.startswith("sample ")


def _largest_gap(case: Case, output: str) -> float:
    expected = case.expected[output]
    exact = case.outputs.get(ONNX_RUNTIME, case.expected)[output]
    gaps = np.abs(_usable(expected) - exact) if expected.shape == exact.shape else np.zeros(0)
    return float(gaps.max(initial=0, where=np.isfinite(gaps)))


def _last_bits(array: np.ndarray) -> float:
    return 2 * float(np.finfo(np.float16 if array.dtype == np.float16 else np.float32).eps)


def _usable(array: np.ndarray) -> np.ndarray:
    """Returns the array in float64, with NaN for infinities and for a mask such as -1e9."""
    values = np.where(np.isfinite(array), array.astype(np.float64), np.nan)
    extremes = np.abs(values) == np.fmax.reduce(np.abs(values), None, initial=MASK_MAGNITUDE)
    return np.where(extremes, np.nan, values) if np.count_nonzero(extremes) > 1 else values


def _within(array: np.ndarray, dynamic: tuple[int, ...], rounding: float) -> _Estimate | None:
    """Estimates the spread from one result: among its rows, or among all its elements if it has only one row."""
    if array.ndim > 1 and (by_row := _estimate([array], tuple({0, *dynamic}), rounding)):
        return by_row
    return _estimate([array], tuple(range(array.ndim)), rounding) if array.size >= _FEWEST else None


def _estimate(arrays: Sequence[np.ndarray], shared: tuple[int, ...], rounding: float) -> _Estimate | None:
    """Estimates the spread of each element, pooled along the `shared` axes. Returns None if no element varies."""
    with np.errstate(invalid="ignore", divide="ignore"):  # an element may be masked in all of them
        count = sum(np.isfinite(_usable(array)).sum(shared, keepdims=True) for array in arrays)
        offset = np.asarray(sum(np.nansum(_usable(array), shared, keepdims=True) for array in arrays) / count)
        squares = sum(np.nansum(np.square(_usable(array) - offset), shared, keepdims=True) for array in arrays)
        own = np.sqrt(squares / (count - 1))
    varies = own > rounding + _last_bits(arrays[0]) * np.abs(offset)
    if not varies.any():
        return None
    common = np.sqrt(np.square(own).mean(where=varies))
    stands_apart = (count >= _FEWEST) & (np.abs(offset) > np.maximum(_STANDS_APART * own, 1))
    return _Estimate(offset, np.where(varies, np.where(stands_apart, np.minimum(own, common), common), np.inf))
