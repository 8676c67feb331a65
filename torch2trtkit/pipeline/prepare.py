"""The first stages for a model: swap, capture, lower, and the reference's results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from ..artifact.files import Files
from ..artifact.vectors import Case
from ..capture import capture
from ..capture.fake_quantize import fake_quantize_replacements
from ..capture.reference.by_module import naming_the_module
from ..capture.reference.cases import reference_cases
from ..capture.state.stateful import StatefulSignature
from ..capture.swapped import Swapped
from ..capture.trace import Captured
from ..detection.calls import DetectorCalls
from ..errors import ExportError, VerificationError, summarize
from ..inputs.strides import stride_notes
from ..inputs.ties import tie_notes
from ..passes.captured import lower_captured
from ..passes.quantized import is_quantized
from ..provenance import source
from ..spec.targets import Target, ir_version
from .attempts import Draft
from .carry import first_probes, state_of, unprobed, with_state_inputs
from .check import check
from .rename import chosen_names
from .request import Request
from .results import Converted, Opset, Results
from .stopwatch import Stopwatch

_CLEAR = 10
"""A miss by less than this factor waits for the full check, as the other cases help to set an output's scale."""


def prepare(request: Request, target: Target, files: Files) -> Draft:
	"""Converts the model to a float32 graph, and computes the results that it must match."""
	results, test_cases = convert(request, target, files)
	assert isinstance(results.settings, Request)
	request = results.settings  # with the inputs of its state
	with results.stopwatch.timing("reference"):
		cases = test_cases()
	request.number_samples(cases)
	converted = replace(results.converted, cases=cases)

	def check_by_module(results: Results, files: Files) -> Results:
		by_module = naming_the_module(request.model, request.examples, converted.graph, converted.cases)
		with nullcontext() if converted.nms or converted.judge else by_module:
			return check(results, files)

	return Draft(replace(results, converted=converted), check_by_module)


def swaps(request: Request, target: Target) -> Swapped:
	"""Returns the model with the replacements that an export makes."""
	model = request.model
	of_family = request.family.replacements(model) if request.family else {}
	return Swapped(model, target, fake_quantize_replacements(model) | of_family)


def convert(request: Request, target: Target, files: Files) -> tuple[Results, Callable[[], list[Case]]]:
	"""Converts the model to a float32 graph. Also returns the function that makes its test cases."""
	number, reason = target.choose_opset(request.opset)
	family = request.family
	stopwatch = Stopwatch()
	judge = None
	calls = DetectorCalls(request.model)
	swapped = swaps(request, target)
	with stopwatch.timing("capture"), _as_export_error():
		if family:
			captured, judge = family.capture(swapped, request.examples, request.space, target, number)
		else:
			with calls.as_placeholders():
				request, captured = _capture_with_state(request, swapped, target, number, files)
			captured = calls.filled(captured, target, number)
	examples = request.examples
	signature = examples.signature
	trace = captured.trace
	space = captured.space
	with stopwatch.timing("lower"):
		lowered = lower_captured(trace.model, target, number, space, trace.outputs, trace.problems)
	request.require_calibration(carries_its_own=is_quantized(trace.model))
	if family:
		family.check_structure(trace.model, space)
	notes = lowered.notes + swapped.notes
	converted = Converted(
		trace.model,
		Opset(number, ir_version(number), reason),
		space,
		lowered.outputs,
		signature.to_json(),
		trace.result,
		lowered.own,
		real=slice(min(1, len(examples.inputs) - 1), len(examples.inputs)),
		state=signature.specs if isinstance(signature, StatefulSignature) else (),
		nms=[*lowered.nms, *calls.specs],
		judge=judge,
		swapped=swapped.lines,
		notes=[*notes, *tie_notes(request.space, space), *stride_notes(request.space, space), *trace.notes],
	)
	converted = replace(converted, names=chosen_names(converted, request.input_names, request.output_names))
	look = partial(first_look, request, target, converted, files)

	def test_cases() -> list[Case]:
		if family:
			return family.test_cases(request.model, examples, captured, judge, look)
		own_nms = [spec for spec in converted.nms if spec not in calls.specs]
		return reference_cases(swapped, examples, captured, own_nms, look, calls.watch)

	return Results(request, target, stopwatch, converted), test_cases


def _capture_with_state(
	request: Request, swapped: Swapped, target: Target, opset: int, files: Files
) -> tuple[Request, Captured]:
	"""Captures the model, and again if a side of a branch on a size has state that the example's side lacks."""
	probed = first_probes(request)
	state = state_of(request, probed)
	while True:
		extended = with_state_inputs(request, state, files)
		on_cpu = swapped.captures_on_cpu(extended.examples, state)
		with swapped.applied() as root:
			captured = capture(root, extended.examples, extended.space, target, opset, request.unstated, on_cpu)
		if not (new := unprobed(request, probed, captured.trace.traced_at)):
			return extended, captured
		probed += new
		if (more := state_of(request, probed)) == state:
			return extended, captured
		state = more


@contextmanager
def _as_export_error() -> Iterator[None]:
	"""Turns an unforeseen exception from the capture into an `ExportError` that names the user's line."""
	try:
		yield
	except ExportError:
		raise
	except Exception as error:
		raise ExportError(
			"the model could not be captured.",
			source.of_exception(error),
			summarize(error),
			remedy="Try with fewer dynamic axes. This may be a fault in torch2trtkit.",
		) from error


def first_look(request: Request, target: Target, converted: Converted, files: Files, cases: list[Case]) -> None:
	"""Checks the graph on the cheapest cases, so that a refusal does not wait for the large ones.

	Raises if ONNX Runtime cannot run them, or clearly differs on them. Changes none of its arguments.
	"""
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
