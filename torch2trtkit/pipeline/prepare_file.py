"""The first stages for an ONNX file: repair, the reference's results, and lowering."""

from dataclasses import replace

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.vectors import ENGINE
from ..detection.replay import add_replays
from ..errors import ExportError
from ..foreign import repair
from ..foreign.axes import spell_out_axes
from ..foreign.calling import call_layout, output_specs
from ..foreign.cases import file_cases, real_cases, stored_cases
from ..foreign.earlier import fits, own_precision
from ..foreign.interface import check_sizes, dtype_of, mend_interface, set_inputs
from ..foreign.request import FileRequest
from ..passes import lower
from ..passes.interface import name_interface
from ..passes.nms.poison import remove_poison
from ..passes.quantized import is_quantized, lower_quantization
from ..spec.precisions import FORMATS, FP16, FP32, INT8
from ..spec.targets import Target, ir_version
from .attempts import Draft
from .check import with_baseline
from .family import judge_of
from .file_operators import rewrite_as_in_a_model
from .results import Converted, Opset, Results, Tuned
from .stopwatch import Stopwatch


def prepare_file(request: FileRequest, target: Target, files: Files) -> Draft:
	"""Converts the file to a float32 graph, and computes the results that it must match.

	The graph of an earlier export that already has the precision asked for is not checked again.
	"""
	stopwatch = Stopwatch()
	if not (request.earlier and _serves_as_it_is(request, *request.earlier, target)):
		return Draft(Results(request, target, stopwatch, _convert(request, target, files, stopwatch)))
	results = Results(request, target, stopwatch, _as_exported(request, *request.earlier))
	if request.precision.name != request.earlier[1].report.precision:
		return Draft(results, is_final=True)
	stored = replace(results, stored=_as_tuned(request, request.earlier[1], results.converted))
	return Draft(stored, lambda results, files: with_baseline(results), is_final=True)


def _convert(request: FileRequest, target: Target, files: Files, stopwatch: Stopwatch) -> Converted:
	number, reason = target.choose_opset(None)
	opset = Opset(number, ir_version(number), reason)
	graph = request.file.model
	earlier = request.earlier[1] if request.earlier else None
	repairs = _opset_repair(graph.opset_imports[""], graph.ir_version, opset, target)
	with stopwatch.timing("repair"), repair.repairing():
		repair.inline(graph)
		repair.require_standard(graph)
		repairs += mend_interface(graph) + repair.make_valid(graph)
		dtypes = {str(value.name): dtype_of(value) for value in graph.graph.outputs}
		if earlier:
			dtypes = {spec.name: spec.dtype for spec in earlier.outputs}
		valid = graph.clone()
		graph, more, had_half = repair.modernize(graph)
		check_sizes(graph, request.space)
	with stopwatch.timing("reference"):
		found = file_cases(request, valid, graph, dtypes, files)
	with stopwatch.timing("lower"), repair.repairing():
		set_inputs(graph, found.space.inputs)
		spell_out_axes(graph)
		rewrite_as_in_a_model(graph, found.space, target, opset.number)
		own = INT8 if is_quantized(graph) else FP16 if had_half else FP32
		notes = lower_quantization(graph, target) if own is INT8 else []
		lower(graph, target, opset.number)
		of_model = {spec.name: spec.torch_dtype for spec in earlier.outputs} if earlier else dtypes
		outputs = output_specs(graph, of_model, found.cases)
		name_interface(graph, found.space, outputs)
	signature, result = (earlier.signature, earlier.result) if earlier else call_layout(found.space, outputs)
	return Converted(
		graph,
		opset,
		found.space,
		outputs,
		signature,
		result,
		max(own, own_precision(earlier), key=lambda row: row.tolerance) if earlier else own,
		found.cases,
		real=real_cases(found.cases),
		state=earlier.state if earlier else (),
		source=request.source,
		repairs=[*repairs, *more, *found.repairs],
		notes=[*found.notes, *notes],
	)


def _opset_repair(stamped: int, stamped_ir: int, opset: Opset, target: Target) -> list[str]:
	if stamped == opset.number and stamped_ir <= opset.ir_version:
		return []
	excess = f", which is too new for {target}," if stamped > target.max_opset else ""
	return [f"opset {stamped}{excess} and IR {stamped_ir} are converted to {opset.number} and {opset.ir_version}"]


def _serves_as_it_is(request: FileRequest, stored: Files, manifest: Manifest, target: Target) -> bool:
	"""Returns whether an earlier export's graph needs no rewriting. Raises if it does, and cannot be rewritten."""
	report = manifest.report
	keeps_precision = FORMATS[report.precision] in (request.precision, FP32)
	if request.space == manifest.space and keeps_precision and fits(request.file.model, manifest, target):
		return True
	if report.nms or judge_of(report):
		raise ExportError(
			f"{stored.onnx} holds NMS, so it is built only for the shapes of its export, on a TensorRT that "
			"reads it as it is, and in another precision only from fp32.",
			f"exported for: {report.target}, {report.precision}, {'; '.join(manifest.space.summary())}",
			remedy=f"Export the model again for {target}.",
		)
	return False


def _as_exported(request: FileRequest, stored: Files, manifest: Manifest) -> Converted:
	"""Returns an earlier export's graph as it is, with PyTorch's stored results as the reference."""
	report = manifest.report
	cases = stored_cases(request, stored, manifest)
	add_replays(cases, stored, manifest)
	if manifest.truncated:
		remove_poison(request.file.model)
	return Converted(
		request.file.model,
		Opset(report.opset, report.ir_version, f"as exported for {report.target}"),
		manifest.space,
		manifest.outputs,
		manifest.signature,
		manifest.result,
		own_precision(manifest),
		cases,
		real=real_cases(cases),
		state=manifest.state,
		nms=report.nms,
		judge=judge_of(report),
		swapped=report.swapped,
		source=request.source,
		repairs=report.repairs,
		notes=report.lasting_notes,
	)


def _as_tuned(request: FileRequest, manifest: Manifest, converted: Converted) -> Tuned:
	"""Returns what an earlier export found about its precision, without what it said of its engine."""
	report = manifest.report
	return Tuned(
		converted.graph,
		request.precision,
		converted.opset,
		report.tolerance,
		exact_fp32=report.forbids_tf32,
		metric=request.metric_name or report.metric,
		checks=[check for check in report.checks if ENGINE not in check.pair],
		scores={} if request.metric else {runner: score for runner, score in report.scores.items() if runner != ENGINE},
		layers=report.layers,
		kept_fp32=report.kept_fp32,
		not_quantized=report.not_quantized,
	)
