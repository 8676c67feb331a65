"""Checks an engine against the stored outputs of PyTorch and ONNX Runtime. Needs neither of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from numbers import Real
from pathlib import Path

from ..artifact.files import Files, PathLike
from ..artifact.manifest import Manifest
from ..artifact.result import Export
from ..artifact.vectors import ENGINE, ONNX_RUNTIME, Case, load_cases
from ..backend import client
from ..backend.options import BuildOptions
from ..compare.outputs import compare, require_match
from ..errors import ExportError


def verify_engine(path: PathLike, *, tolerance: float | None = None, build: BuildOptions | None = None) -> Export:
    """Runs the stored test vectors through the engine on this machine's GPU, and records the verdict in the manifest.

    `tolerance` replaces the one chosen at export. `build` can name the Python that has TensorRT, and a time limit.
    Raises `VerificationError` on a mismatch, after which `load_engine` refuses the engine, and `ExportError` if the
    engine cannot run here.
    """
    check_tolerance(tolerance)
    files = Files(Path(path), has_engine=True)
    manifest = Manifest.read(files)
    manifest.check(files, "engine", "vectors")
    cases = load_cases(files.vectors)
    if tolerance is not None:
        manifest.report.tolerance = float(tolerance)
    run_engine(files, manifest, cases, build or BuildOptions())
    manifest.report.scores.pop(ENGINE, None)  # the metric is code, which is not stored
    try:
        manifest.write(files)
    except OSError as error:
        manifest.report.notes.append(f"this verdict could not be recorded in {files.manifest}: {error.strerror}")
    require_match(cases, manifest.report)
    return Export.of(files, manifest)


def run_engine(files: Files, manifest: Manifest, cases: Sequence[Case], options: BuildOptions) -> None:
    """Runs the cases, and puts the comparisons and the resulting status in `manifest`."""
    assert manifest.built_with is not None
    report = manifest.report
    with report.timed("engine check"):
        calls = [(case.profile, inputs) for case in cases for inputs in case.calls]
        carried = {output: name for case in cases for output, name in case.carried.items()}
        runs = client.run(files.main, manifest.built_with, calls, options, carried)
        for case, end in zip(cases, accumulate(len(case.calls) for case in cases)):
            arrays = runs[end - 1]
            case.outputs[ENGINE] = {spec.name: arrays[spec.name].astype(spec.dtype) for spec in manifest.outputs}
        report.checks = [check for check in report.checks if ENGINE not in check.pair]
        for reference in (cases[0].reference, ONNX_RUNTIME):
            compare(cases, (reference, ENGINE), report.tolerance, report)
    report.not_run = None
    manifest.status = "built" if report.failures else "verified"


def check_tolerance(tolerance: object) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise ExportError(f"`tolerance` is {tolerance!r}, but must be a finite number, 0 or more.")
