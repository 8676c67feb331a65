"""The test cases for the exact form of a graph, whose NMS has no limits."""

from collections.abc import Sequence
from dataclasses import replace

from ..artifact.report import ON_EXACT_PATH
from ..artifact.vectors import Case
from ..compare.criteria import Criteria


def on_exact_path(case: Case) -> Case:
	"""Returns a copy of the case, under a name of its own, to hold the outputs of the exact form."""
	return replace(case, name=case.name + ON_EXACT_PATH, outputs=dict(case.outputs))


def has_detections(cases: Sequence[Case], criteria: Criteria) -> bool:
	"""Returns whether, for each NMS that has limits, the reference finds something in one of the cases."""
	counts = [results["count"] for results in criteria.limits.values()]
	return all(any(case.expected[name][: case.cpu_rows].any() for case in cases) for name in counts)
