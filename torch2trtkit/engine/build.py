"""Builds a checked ONNX file into an engine, and says where a build that fails goes wrong."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.vectors import Arrays, Case
from ..backend import client
from ..backend.builder import NOT_BUILT
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..errors import ExportError
from ..graph.onnx_file import save_onnx
from ..graph.wide_integers import inputs_read_as_numbers
from ..passes import plugins
from ..passes.narrow import value_types, without_half
from ..passes.nms.exact import exact_form
from ..passes.quantized import is_quantized
from ..passes.sizes import waits_for_the_gpu
from ..passes.unfuse import unfuse
from ..provenance import causes, source
from ..spec import targets
from ..spec.nms import NmsSpec
from ..spec.traits import Traits
from ..verify.bisection import Bisection
from .cache import EngineCache
from .mismatches import diagnosing


@dataclass(frozen=True)
class BuildJob:
	"""Says how a graph, or any piece of it, is to be built."""

	profiles: list[Any]
	"""For each profile, the least, the usual and the largest shape of every input."""
	builder: Environment
	options: BuildOptions
	nms: Sequence[NmsSpec] = ()
	traits: Traits = field(default_factory=Traits)


@dataclass(frozen=True)
class Built:
	"""Holds what is known of an engine before it has run."""

	builder: Environment
	origin: str
	"""Where it came from: "build", "cache" or "refit"."""
	not_run: str | None
	"""Why it cannot run on the machine that built it."""
	capturable: bool
	checked_integers: tuple[str, ...]
	notes: list[str]


class _Unplaced(ExportError):
	"""TensorRT's builder gave up, and named no node."""


def build_plan(graph: ir.Model, files: Files, job: BuildJob, cache: EngineCache) -> Built:
	"""Writes the engine of `graph`, whose ONNX file is among `files`."""
	try:
		with diagnosing(job.options) if job.builder.gpu else nullcontext():
			result = _build(graph, files, job, cache)
	except _Unplaced as error:
		with suppress(Exception):  # which must not hide the failure
			error.add(_first_unbuildable(graph, job))
		raise ExportError(error.what, *error.evidence, remedy=error.remedy) from None
	checked = tuple(inputs_read_as_numbers(graph))
	capturable = job.options.dla_core is None and not waits_for_the_gpu(graph)
	return Built(job.builder, result["origin"], result["cannot_run"], capturable, checked, result["notes"])


def build_exact_plan(graph: ir.Model, files: Files, job: BuildJob, cache: EngineCache, main: Built) -> Built:
	"""Writes the engine of the exact form of `graph`, and returns what is known of it and the `main` one together."""
	options = replace(job.options, log=None)  # the user's file has the main build's
	if not targets.find(job.builder.target).strongly_typed:
		graph = without_half(graph)  # 8.5 found no kernel for the Loop under `fp32_regions`, and may round without it
		options = replace(options, dla_core=None)  # which has no float32
	graph = exact_form(graph)
	save_onnx(graph, own := Files(files.exact, has_engine=True))  # its ONNX file stays in the scratch folder
	try:
		built = build_plan(graph, own, replace(job, options=options), cache)
	except ExportError as error:
		error.add("This is the second engine, which finishes a call when NMS hits a limit.")
		raise
	origin = "refit" if built.origin == "refit" else main.origin
	return replace(main, origin=origin, notes=[*main.notes, *built.notes])


def run_piece(job: BuildJob, graph: ir.Model, case: Case, whole_inputs: bool, folder: Path) -> Arrays:
	"""Builds a part of an export's graph as the export was built, and runs it."""
	engine = _build_piece(graph, folder, job if whole_inputs else replace(job, profiles=[{}]))
	return client.run(engine, job.builder, [(case.profile, case.inputs)], job.options)[0]


def _first_unbuildable(graph: ir.Model, job: BuildJob) -> str | None:
	def fails(part: ir.Model) -> bool | None:
		with TemporaryDirectory(prefix="torch2trtkit-") as folder:
			try:
				_build_piece(part, Path(folder), job)
			except ExportError as error:
				return isinstance(error, _Unplaced) or None
		return False

	tries = job.options.bisect
	bisection = Bisection(graph, graph.graph.outputs)
	place = bisection.narrow(fails, tries)
	if bisection.good:
		return f"Parts of the graph were built, and the failure begins {place}"
	return f"No part of the graph was built. If the cause is in the model, it is {place}" if tries else None


def _build_piece(graph: ir.Model, folder: Path, job: BuildJob) -> Path:
	save_onnx(graph, files := Files(folder / "piece.engine", has_engine=True))
	_build(graph, files, replace(job, options=replace(job.options, log=folder / "piece.log")))
	return files.main


def _build(graph: ir.Model, files: Files, job: BuildJob, cache: EngineCache | None = None) -> dict[str, Any]:
	target = targets.find(job.builder.target)
	dla = {} if job.options.dla_core is None else {"dla": [job.options.dla_core, bool(job.options.gpu_fallback)]}
	strongly_typed = target.strongly_typed_on_dla if dla else target.strongly_typed
	with TemporaryDirectory(dir=files.main.parent) as folder:
		given = plugins.for_tensorrt(graph)
		parsed = files
		if job.traits.has_box_heads and not strongly_typed:
			unfuse(given := given.clone())
		if given is not graph:
			save_onnx(given, parsed := Files(Path(folder, files.onnx.name), has_engine=False))
		request = {
			"engine": str(files.main),
			"onnx": str(parsed.onnx),
			"weights": str(parsed.weights) if parsed.weights.exists() else None,
			"profiles": job.profiles,
			"strongly_typed": strongly_typed,
			"is_fp32": None if strongly_typed else value_types(given),
			"int8_flag": not strongly_typed and is_quantized(given),
			"has_boxes": job.traits.has_box_heads or any(spec.form == "plain" for spec in job.nms),
			**dla,
		}
		try:
			return (
				cache.obtain(given, request, job.options) if cache else client.build(job.builder, request, job.options)
			)
		except Unreachable:
			raise
		except ExportError as error:
			lines = source.of_message(given.graph, "\n".join([error.what, *error.evidence]))
			kind = _Unplaced if not lines and error.what.endswith(NOT_BUILT) else ExportError
			plain = map(causes.of_tensorrt, error.evidence) if lines else error.evidence
			raise kind(error.what, lines, *plain, remedy=error.remedy) from None
