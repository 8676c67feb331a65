"""Checks the graph on the cheapest cases, so that a refusal does not wait for the large ones."""

from contextlib import nullcontext
from dataclasses import replace

from ..artifact.files import Files
from ..artifact.vectors import Case
from ..capture.reference.by_module import naming_the_module
from ..errors import VerificationError
from ..spec.targets import Target
from .check import check
from .request import Request
from .results import Converted, Results
from .stopwatch import Stopwatch

_CLEAR = 10
"""A miss by less than this factor waits for the full check, as the other cases help to set an output's scale."""


def first_look(request: Request, target: Target, converted: Converted, files: Files, cases: list[Case]) -> None:
	"""Raises if ONNX Runtime cannot run these cases, or clearly differs on them. Changes none of its arguments."""
	copies = [
		replace(case, outputs={case.reference: dict(case.expected)}, margins=dict(case.margins)) for case in cases
	]
	early = replace(converted, graph=converted.graph.clone(), cases=copies, real=slice(1))
	by_module = naming_the_module(request.model, request.examples, early.graph, copies)
	with nullcontext() if converted.judge else by_module:
		try:
			check(Results(request, target, Stopwatch(), early), files)
		except VerificationError as error:
			missed = [one for one in error.checks if not one.passed]
			if not missed or any(one.error is None or one.error > _CLEAR * one.tolerance for one in missed):
				raise
