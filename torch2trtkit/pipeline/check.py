"""The stage that a model and an ONNX file first share: the check of the float32 graph on ONNX Runtime."""

from dataclasses import replace

import numpy as np

from ..artifact.files import Files
from ..compare.caveats import unproven_outputs
from ..compare.criteria import Criteria
from ..compare.detections import require_detections
from ..compare.metric import Scorer
from ..passes.overflow import add_overflow_output, needs_overflow_output
from ..passes.quantized import is_quantized
from ..precision.baseline import Baseline, check_baseline
from ..precision.decisions import Decisions
from ..precision.keep import keep_state_exact
from ..precision.ranges import Ranges
from ..spec.precisions import FP32
from ..spec.shapes import OVERFLOW
from .results import Converted, Results


def with_baseline(results: Results) -> Results:
	"""Returns the results with the `Baseline` added, from which every precision starts. Runs no check."""
	converted = results.converted
	settings = results.settings
	tolerance = settings.tolerance_for(converted.own, settings.precision)
	has_metric = bool(settings.metric or (results.stored and results.stored.metric))
	criteria = Criteria(settings.precision, tolerance, converted.nms, converted.judge, has_metric)
	scorer = Scorer(settings.metric, converted.real, converted.result, converted.judge) if settings.metric else None
	graph = converted.graph
	baseline = Baseline(
		settings,
		results.target,
		graph,
		converted.outputs,
		converted.cases,
		criteria,
		converted.own,
		scorer,
		Ranges(graph),
		Decisions(graph, keeps_scores=settings.precision is not FP32),
	)
	return replace(results, baseline=baseline)


def check(results: Results, files: Files) -> Results:
	"""Checks the converted graph against its reference, and leaves it in `files`."""
	if not results.target.int64 and needs_overflow_output(results.converted.graph):
		results = replace(results, converted=_with_overflow_output(results.converted))
	converted = results.converted
	keep_state_exact(converted.graph.graph, converted.state)
	results.settings.require_calibration(carries_its_own=is_quantized(converted.graph))
	results = with_baseline(results)
	assert results.baseline is not None
	criteria = results.baseline.criteria
	with results.reporting(), results.stopwatch.timing("ONNX check"):
		require_detections(converted.cases, criteria)
		checks = check_baseline(results.baseline, files)
	notes = [
		*converted.notes,
		*results.target.narrowed((*converted.space.inputs, *converted.outputs)),
		*unproven_outputs(converted.cases, criteria),
	]
	return replace(results, checks=checks, converted=replace(converted, notes=notes))


def _with_overflow_output(converted: Converted) -> Converted:
	add_overflow_output(converted.graph)
	for case in converted.cases:
		for outputs in case.outputs.values():
			outputs[OVERFLOW.name] = np.zeros(1, OVERFLOW.dtype)
	return replace(converted, outputs=(*converted.outputs, OVERFLOW))
