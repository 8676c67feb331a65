"""Checks an engine against the outputs of PyTorch and ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from ..artifact.report import Check
from ..artifact.vectors import ENGINE, ONNX_RUNTIME, Case
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..compare.criteria import Criteria
from ..spec.limits import any_hit
from ..spec.shapes import ShapeSpace, TensorSpec
from .exact import has_detections, on_exact_path
from .parts import compare_all


def check_engine(
	engine: Path,
	built_with: Environment,
	outputs: Sequence[TensorSpec],
	cases: Sequence[Case],
	criteria: Criteria,
	options: BuildOptions,
	exact: Path | None = None,
) -> list[Check]:
	"""Runs the cases on the engine, stores its outputs in them, and compares those with both other runners'.

	The `exact` engine runs them all too. Its outputs stand for the other's where that hit a limit of NMS.
	"""
	every = [*cases, *(criteria.judge.engine_cases(cases) if criteria.judge else ())]
	within = _run(engine, built_with, outputs, every, criteria, options)
	if exact is None:
		return _compare(cases, every, criteria)
	copies = list(map(on_exact_path, every))
	_run(exact, built_with, outputs, copies, criteria, options)
	names = set(map(str, within)) if has_detections(within, criteria) else set()
	for case, copy in zip(every, copies):
		if str(case) not in names:
			case.outputs[ENGINE] = copy.outputs[ENGINE]
	checks = [check for check in _compare(cases, every, criteria) if check.case in names]
	return checks + compare_all(copies, (cases[0].reference, ENGINE), criteria.tolerance, criteria)


def check_latency_profile(
	engine: Path,
	built_with: Environment,
	outputs: Sequence[TensorSpec],
	cases: Sequence[Case],
	criteria: Criteria,
	options: BuildOptions,
	space: ShapeSpace,
) -> tuple[list[Case], list[Check]]:
	"""Runs the smallest cases again, in the latency profile that follows those of `space`, after `check_engine`.

	Returns all the cases, with copies in place of those that were run, and the checks of the copies.
	"""
	smallest = space.shapes(space.corner(0, "min"))
	profile = len(space.profiles)
	cases = [
		replace(case, name=f"{case.name} in the latency profile", profile=profile, outputs=dict(case.outputs))
		if case.shapes == smallest
		else case
		for case in cases
	]
	again = [case for case in cases if case.profile == profile]
	before = [case.outputs[ENGINE] for case in again]
	names = set(map(str, _run(engine, built_with, outputs, again, criteria, options)))
	for case, finished in zip(again, before):
		if str(case) not in names:
			case.outputs[ENGINE] = finished
	return cases, [check for check in _compare(cases, cases, criteria) if check.case in names]


def _run(
	engine: Path,
	built_with: Environment,
	outputs: Sequence[TensorSpec],
	every: Sequence[Case],
	criteria: Criteria,
	options: BuildOptions,
) -> list[Case]:
	"""Stores the engine's outputs in the cases, and returns those on which no call hit a limit of NMS."""
	within = []
	calls = [(case.profile, inputs) for case in every for inputs in case.calls]
	carried = {output: name for case in every for output, name in case.carried.items()}
	runs = client.run(engine, built_with, calls, options, carried)
	for case, end in zip(every, accumulate(len(case.calls) for case in every)):
		case.outputs[ENGINE] = {spec.name: runs[end - 1][spec.name].astype(spec.dtype, copy=False) for spec in outputs}
		if not any(any_hit(criteria.limits, run) for run in runs[end - len(case.calls) : end]):
			within.append(case)
	return within


def _compare(cases: Sequence[Case], every: Sequence[Case], criteria: Criteria) -> list[Check]:
	return [
		*compare_all(every, (cases[0].reference, ENGINE), criteria.tolerance, criteria),
		*compare_all(cases, (ONNX_RUNTIME, ENGINE), criteria.tolerance, criteria),
	]
