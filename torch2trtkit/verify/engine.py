"""Checks an engine against the outputs of PyTorch and ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from ..artifact.report import Check
from ..artifact.vectors import ENGINE, ONNX_RUNTIME, Case
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..compare.criteria import Criteria
from ..spec.shapes import TensorSpec
from .parts import compare_all


def check_engine(
    engine: Path,
    built_with: Environment,
    outputs: Sequence[TensorSpec],
    cases: Sequence[Case],
    criteria: Criteria,
    options: BuildOptions,
) -> list[Check]:
    """Runs the cases on the engine, stores its outputs in them, and compares those with both other runners'."""
    every = [*cases, *(criteria.judge.engine_cases(cases) if criteria.judge else ())]
    calls = [(case.profile, inputs) for case in every for inputs in case.calls]
    carried = {output: name for case in cases for output, name in case.carried.items()}
    runs = client.run(engine, built_with, calls, options, carried)
    for case, end in zip(every, accumulate(len(case.calls) for case in every)):
        case.outputs[ENGINE] = {spec.name: runs[end - 1][spec.name].astype(spec.dtype, copy=False) for spec in outputs}
    return [
        *compare_all(every, (cases[0].reference, ENGINE), criteria.tolerance, criteria),
        *compare_all(cases, (ONNX_RUNTIME, ENGINE), criteria.tolerance, criteria),
    ]
