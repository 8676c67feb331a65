"""Compares two runners' outputs. docs/verification.md explains the measure and the tolerances."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..artifact.report import Check
from ..artifact.vectors import ENGINE, Case
from ..errors import VerificationError
from ..spec.precisions import FP32
from ..spec.shapes import OVERFLOW
from . import detections
from .criteria import Criteria
from .measure import MASK_MAGNITUDE, overall
from .spread import Spread

_FEWEST_FOR_SCALE = 16
"""The fewest elements from which a scale can be told."""


def compare(
    cases: Sequence[Case],
    pair: tuple[str, str],
    tolerance: float,
    criteria: Criteria,
    among: Sequence[Case] = (),
    spreads: Mapping[str, Spread] | None = None,
) -> list[Check]:
    """Compares two runners, and returns a check for each output of each case. The first of `pair` is the reference.

    If these are only some of the cases, `among` has all, which set the usual size of an output. An output with one of
    `spreads` is judged against that too. An engine always is, unless it is held to float32's own tolerance.
    """
    if criteria.judge:
        return criteria.judge.compare(cases, pair, tolerance)
    found: list[Check] = []
    is_engine = pair[1] == ENGINE
    if spreads is None:
        spreads = output_spreads(cases, criteria) if is_engine and tolerance > FP32.tolerance else {}
    slack = FP32.tolerance if is_engine else 0  # only on the CPU is float32's rounding measured
    matches = {spec.name: detections.match(spec, cases, pair) for spec in criteria.nms}
    for spec in criteria.nms:
        found += [
            Check(pair, str(case), f"{spec.name} detections", tolerance, match.error, match.detail)
            for case, match in zip(cases, matches[spec.name])
        ]
    for output in ordinary_outputs(cases, criteria):
        references = [case.outputs[pair[0]][output] for case in cases]
        usual = float(np.median([_rms(_magnitudes(case.outputs[pair[0]][output])) for case in among or cases]))
        checks = []
        excused = []
        for number, (case, expected) in enumerate(zip(cases, references)):
            # An output that cancels to about zero, as a small one can by chance, keeps its usual rounding errors.
            floor = usual if expected.size < _FEWEST_FOR_SCALE else usual / 10
            sources = [matches[spec.name][number] for spec in criteria.nms if output in spec.dependents]
            actual, comparable = detections.align(expected, case.outputs[pair[1]][output], sources)
            error, detail = difference(expected, actual, floor, by_share=criteria.has_metric)
            if error and output == OVERFLOW.name:
                error = None
            if error and output in spreads:
                share = spreads[output].error(expected, actual, slack)
                if (weighted := share / criteria.precision.spreads) > error:
                    error = weighted
                    detail += f"; the differences are {share:.2g} times its spread across inputs"
            checks.append(Check(pair, str(case), output, tolerance, error, detail))
            if not (comparable or checks[-1].passed):
                excused.append(checks[-1])
        # A result such as the best box follows any accepted difference in the detections. It must match somewhere.
        found += [check for check in checks if check not in excused] or checks
    return found


def output_spreads(cases: Sequence[Case], criteria: Criteria) -> dict[str, Spread]:
    """Returns how much each float output varies across the cases, by name, if it varies at all.

    Outputs that follow from NMS have no fixed order, and are left out.
    """
    names = [
        name for name in ordinary_outputs(cases, criteria) if not any(name in nms.dependents for nms in criteria.nms)
    ]
    return {name: spread for name in names if (spread := Spread.of(cases, name))}


def ordinary_outputs(cases: Sequence[Case], criteria: Criteria) -> list[str]:
    """Returns the outputs to compare element by element: all but those of NMS, and none under a family's judge."""
    names = () if criteria.judge else cases[0].expected
    return [name for name in names if not any(name in spec.own_outputs for spec in criteria.nms)]


def difference(
    expected: np.ndarray, actual: np.ndarray, floor: float = 0.0, *, by_share: bool = False
) -> tuple[float | None, str]:
    """Returns the smallest tolerance that passes (None if none does), and where the arrays differ most.

    With `by_share`, the error of integers and booleans is the share of them that differs.
    """
    if expected.shape != actual.shape:
        return None, f"shape {list(actual.shape)} instead of {list(expected.shape)}"
    if expected.dtype.kind != "f":
        wrong = expected != actual
    else:
        wrong = np.isnan(expected) | np.isnan(actual) | ((np.isinf(expected) | np.isinf(actual)) & (expected != actual))
    if wrong.any():
        error = float(wrong.mean()) if by_share and expected.dtype.kind != "f" else None
        return error, f"{_element(expected, actual, wrong)}; {wrong.sum()} of {wrong.size} elements are like this"
    if expected.dtype.kind != "f" or not expected.size:
        return 0.0, ""
    reference, other = (np.where(np.isinf(expected), 0, array).astype(np.float32) for array in (expected, actual))
    with np.errstate(over="ignore"):
        errors = np.abs(other - reference) / np.maximum(np.abs(reference), _scale(reference, floor))
        worst = overall(errors)
    return (worst if math.isfinite(worst) else None), _element(expected, actual, errors) if worst else ""


def _element(expected: np.ndarray, actual: np.ndarray, badness: np.ndarray) -> str:
    index = np.unravel_index(badness.argmax(), badness.shape)
    form = ".6g" if expected.dtype.kind == "f" else ""
    return f"at {[int(i) for i in index]}, {actual[index].item():{form}} instead of {expected[index].item():{form}}"


def _magnitudes(array: np.ndarray) -> np.ndarray:
    """Returns absolute values, with zeros in the place of masks."""
    magnitudes = np.nan_to_num(np.abs(array.astype(np.float32)), nan=0, posinf=0)
    peak = magnitudes.max(initial=0)
    return np.where(magnitudes == peak, 0, magnitudes) if peak >= MASK_MAGNITUDE else magnitudes


def _rms(magnitudes: np.ndarray) -> float:
    return math.sqrt(np.square(magnitudes, dtype=np.float64).sum() / max(np.count_nonzero(magnitudes), 1))


def _scale(expected: np.ndarray, floor: float) -> np.ndarray:
    """Returns what errors are relative to: the root mean square, lowered along smaller slices, but not below 1.

    That keeps the pixel coordinates in one column of a detector's output from hiding errors in the scores beside them.
    """
    magnitudes = _magnitudes(expected)
    whole = max(_rms(magnitudes), floor) or 1.0
    scale = np.asarray(whole, np.float32)
    for axis, size in enumerate(expected.shape):
        if whole > 1 and size > 1 and expected.size // size >= _FEWEST_FOR_SCALE:
            others = tuple(other for other in range(expected.ndim) if other != axis)
            scale = np.minimum(scale, np.maximum(magnitudes.max(others, keepdims=True), 1))
    return scale


def require_match(cases: Sequence[Case], checks: Sequence[Check], criteria: Criteria) -> None:
    """Raises a `VerificationError` about the first pair of runners that disagrees, if one does."""
    if not (missed := [check for check in checks if not check.passed]):
        return
    pair = missed[0].pair
    if limit := detections.limit_error(cases, pair[1], criteria):
        raise limit.after(checks)
    failures = [check for check in missed if check.pair == pair]
    if overflow := next((check for check in failures if check.output == OVERFLOW.name), None):
        raise VerificationError(
            f"int64 arithmetic goes beyond int32 on {overflow.case}, and the target holds int64 as int32.",
            remedy="Subtract an offset first, or export for TensorRT 10 or later, which has int64.",
        ).after(checks)
    lines = [
        f"{check.output} on {check.case}: {check.detail}"
        + (f"; error {check.error:.2g}, tolerance {check.tolerance:g}" if check.error is not None else "")
        for check in failures[:5]
    ]
    if len(failures) > 5:
        lines.append(f"and {len(failures) - 5} more, listed in the error's `report.failures`")
    failed = [case for case in cases if str(case) in {check.case for check in failures}] or cases
    if any(np.isnan(array).any() for array in failed[0].expected.values()):
        lines.append(f"The model itself gives NaN in {failed[0].reference}.")
    elif failed[0] is not cases[0] and failed[0].clue:
        lines.append(f"The example matches, so a size may be baked in, or the values matter. On {failed[0].name}:")
        lines.append(failed[0].clue)
    errors = [check.error for check in missed if check.error is not None]
    remedy = "No tolerance would pass: shapes, integers and infinities must be equal, and NaN always fails."
    if len(errors) == len(missed):
        digit = 10.0 ** (math.floor(math.log10(max(errors))) - 1)
        enough = max((max(errors) // digit + 1) * digit, criteria.tolerance)  # it will apply to the later stages too
        remedy = f"If that difference is acceptable, tolerance={enough:.2g} would pass."
        if max(errors) > 0.1:
            remedy += " One this large is a fault, though, not rounding."
    what = f"{pair[1]} differs from {pair[0]} ({criteria.precision} export)."
    raise VerificationError(what, *lines, remedy=remedy).after(checks)
