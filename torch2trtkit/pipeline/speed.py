"""Times a verified engine, and the model beside it."""

from pathlib import Path

from ..artifact.report import Speed
from ..artifact.vectors import Case
from ..backend import client
from ..backend.options import BuildOptions
from ..capture.reference.speed import time_in_pytorch
from ..errors import ExportError
from .request import Request
from .results import Converted, Results

_SECONDS = 0.1


def usual_case(converted: Converted) -> Case:
	"""Returns a test case at the first profile's `opt` shapes, or else the example."""
	shapes = converted.space.shapes(converted.space.corner(0, "opt"))
	return next((case for case in converted.cases if case.shapes == shapes), converted.cases[0])


def measure_speed(checked: Results, verified: Results, engine: Path, options: BuildOptions) -> Speed | None:
	"""Times the engine and, if it ran on this machine, the model. Returns None if the engine cannot be timed.

	`checked` is from before the precision stage, where tensors still have the names that the model is called with.
	"""
	built = verified.built
	assert built is not None
	case = usual_case(checked.converted)
	named = case.renamed(checked.converted.names)
	inputs = (case.profile, named.inputs)
	try:
		timed = client.time(engine, built.builder, inputs, built.capturable, options, seconds=_SECONDS)
	except ExportError:
		return None
	request = checked.settings
	pytorch_ms = None
	if isinstance(request, Request) and options.python is None:
		pytorch_ms = time_in_pytorch(request.model, request.examples, case)
	name, shape = next(iter(timed["shapes"].items()))
	return Speed(f"{name} {shape}", built.builder.gpu, timed["latency_ms"]["median"], pytorch_ms)
