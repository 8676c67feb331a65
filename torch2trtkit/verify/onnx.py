"""Checks an ONNX file against the reference."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.report import Check
from ..artifact.spill import require_memory
from ..artifact.vectors import ONNX_RUNTIME, Arrays, Case
from ..backend.stages import counted
from ..compare.criteria import Criteria
from ..compare.outputs import require_match
from ..errors import VerificationError, summarize
from ..graph.onnx_file import save_onnx
from ..passes.nms.marks import marked_calls
from ..provenance import source
from ..simulate.exact import FinishingSession
from ..simulate.session import Session
from ..spec.limits import Limits
from ..spec.nms import NmsSpec
from ..spec.shapes import TensorSpec
from .exact import has_detections, on_exact_path
from .parts import compare_all


def check_onnx(
	model: ir.Model,
	files: Files,
	outputs: Sequence[TensorSpec],
	cases: Sequence[Case],
	criteria: Criteria,
	tolerance: float,
	runner: str = ONNX_RUNTIME,
	observe: Callable[[Arrays], None] = lambda arrays: None,
) -> list[Check]:
	"""Saves `model`, runs every case on the file, and stores the results under `runner`. Raises on a mismatch."""
	session = open_onnx(model, files, outputs, criteria.nms, limits=criteria.limits)
	run_onnx(session, model, cases, runner)
	for case in cases:
		observe(arrays := case.outputs[runner])
		case.outputs[runner] = {spec.name: arrays[spec.name] for spec in outputs}
	pair = cases[0].reference, runner
	checks = compare_all(cases, pair, tolerance, criteria)
	missed = {check.case for check in checks if not check.passed}
	if again := [(case, case.on_cpu) for case in cases if case.on_cpu and str(case) in missed]:
		for case, on_cpu in again:  # a GPU's own rounding must not refuse an export
			case.expected.update(on_cpu())
			case.on_cpu = None
		checks = compare_all(cases, pair, tolerance, criteria)
	if isinstance(session, FinishingSession) and all(check.passed for check in checks):
		telling = [case for case in cases if has_detections([case], criteria)]
		copies = list(map(on_exact_path, [min(telling, key=lambda case: case.size)] if telling else cases))
		run_onnx(session.exact(), model, copies, runner)
		checks += compare_all(copies, pair, tolerance, criteria, among=cases)
	require_match(cases, checks, criteria)
	return checks


def open_onnx(
	model: ir.Model,
	files: Files,
	outputs: Sequence[TensorSpec],
	nms: Sequence[NmsSpec],
	*,
	rounded: bool = False,
	limits: Limits | None = None,
) -> Session:
	"""Saves `model`, and loads the file into ONNX Runtime. A run that hits one of `limits` is finished exactly."""
	save_onnx(model, files)
	try:
		if limits and marked_calls(model):
			return FinishingSession(files.onnx, outputs, nms, limits, rounded=rounded)
		return Session(files.onnx, outputs, nms, rounded=rounded)
	except Exception as error:
		require_memory(error, "loading the graph into ONNX Runtime")
		raise _refusal("ONNX Runtime cannot load the graph.", model, error) from error


def run_onnx(session: Session, model: ir.Model, cases: Sequence[Case], runner: str = ONNX_RUNTIME) -> None:
	"""Runs every case, and stores its results under `runner`."""
	for case in counted(cases, "test inputs"):
		try:
			case.outputs[runner] = case.run(session.run)
		except Exception as error:
			require_memory(error, f"running ONNX Runtime on {case}")
			baked = "" if case is cases[0] else case.clue
			raise _refusal(
				f"ONNX Runtime cannot run {case}, which {case.reference} can.", model, error, baked
			) from error


def _refusal(what: str, model: ir.Model, error: Exception, baked: str = "") -> VerificationError:
	return VerificationError(
		what,
		source.of_message(model.graph, str(error)),
		summarize(error),
		f"The example runs, so a size may be baked in:\n{baked}" if baked else None,
		remedy="Write that line with other operators" + (", or keep that axis fixed." if baked else "."),
	)
