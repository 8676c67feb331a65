"""The float32 graph that every precision starts from, and its check on ONNX Runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.report import Check
from ..artifact.spill import require_memory
from ..artifact.vectors import ONNX_RUNTIME, Arrays, Case
from ..compare.criteria import Criteria
from ..compare.metric import Scorer
from ..compare.outputs import plain_outputs
from ..graph.onnx_file import save_onnx
from ..inputs.settings import Settings
from ..spec.precisions import FP32, NumberFormat
from ..spec.shapes import TensorSpec
from ..spec.targets import Target
from ..verify.onnx import check_onnx, open_onnx
from .decisions import Decisions
from .masks import shrink_masks
from .probes import has_real_samples, probes
from .ranges import Ranges


@dataclass(frozen=True)
class Baseline:
	"""Holds a float32 graph for the target, and all that is needed to judge it in another precision."""

	settings: Settings
	target: Target
	graph: ir.Model
	outputs: Sequence[TensorSpec]
	cases: list[Case]
	criteria: Criteria
	own: NumberFormat
	"""The lowest precision in the model itself, whose rounding errors the reference has."""
	scorer: Scorer | None
	ranges: Ranges
	"""Measured by `check_baseline`, unless the export is fp32."""
	decisions: Decisions
	"""Watched by `check_baseline`."""


def check_baseline(baseline: Baseline, files: Files) -> list[Check]:
	"""Checks the graph on ONNX Runtime, and measures its ranges. Leaves it in `files`, and raises on a mismatch."""
	graph = baseline.graph
	cases = baseline.cases
	criteria = baseline.criteria
	precision = baseline.settings.precision
	if precision is FP32:
		checks = _check(baseline, files, ONNX_RUNTIME, lambda outputs: None)
		if baseline.decisions.tails:  # the file has the outputs that they were watched through
			save_onnx(graph, files)
		return checks
	runner = f"{ONNX_RUNTIME} (fp32 graph)"
	with baseline.ranges as ranges:
		checks = _check(baseline, files, runner, ranges.observe)
		if precision.can_overflow and not (has_real_samples(cases) or criteria.traits.has_known_scale):
			session = open_onnx(graph, files, baseline.outputs, criteria.nms)
			for inputs in probes(cases):
				try:
					ranges.observe_probe(session.run(inputs))
				except Exception as error:  # the model need not take them: a float may become an index
					require_memory(error, "probing the largest input for overflow")
	for case in cases:
		case.outputs[ONNX_RUNTIME] = case.outputs.pop(runner)
	if precision.can_overflow:
		shrink_masks(graph.graph, baseline.ranges)
	return checks


def _check(baseline: Baseline, files: Files, runner: str, observe: Callable[[Arrays], None]) -> list[Check]:
	"""Compares the graph with the reference, and gives the cases their margins from the same run."""
	cases = baseline.cases
	criteria = baseline.criteria
	tolerance = baseline.settings.baseline_tolerance(baseline.own)
	with baseline.decisions.watching(plain_outputs(cases, criteria), cases) as watch:

		def both(outputs: Arrays) -> None:
			observe(outputs)
			watch(outputs)

		return check_onnx(baseline.graph, files, baseline.outputs, cases, criteria, tolerance, runner, both)
