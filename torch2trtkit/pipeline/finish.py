"""The stages after the float32 graph: precision, build, and the check of the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.ownership import require_build_files
from ..artifact.report import Check
from ..artifact.vectors import ENGINE, Case
from ..backend import client
from ..backend.library import Environment
from ..backend.options import BuildOptions
from ..backend.process import Unreachable
from ..backend.progress import say
from ..compare.criteria import Criteria
from ..compare.outputs import require_match
from ..engine.build import BuildJob, build_exact_plan, build_plan, run_piece
from ..engine.cache import EngineCache
from ..engine.latency import can_have_latency_profile, is_worth_latency_profile
from ..engine.mismatches import diagnosing, warn_of_unused_gpu
from ..errors import ExportError, VerificationError
from ..provenance import source
from ..spec.precisions import BEST, FP16, NumberFormat
from ..spec.targets import Target
from ..verify.by_node import locate_faulty_node
from ..verify.engine import check_engine, check_latency_profile
from . import best
from .results import Results, Verdict
from .speed import measure_speed
from .variant import Variant

_BUILDS = 3
"""The most engines that one precision gets."""


class _ProfileFailed(Exception):
	"""An engine failed, and may pass without its latency profile."""


def require_possible(precision: NumberFormat, builder: Environment, target: Target, options: BuildOptions) -> None:
	"""Raises, before any slow work, if this builder cannot make what is asked for."""
	require_build_files(options)
	if options.dla_core is not None:
		_require_dla(options.dla_core, precision, builder, options)
	if precision is BEST:
		with diagnosing(options):
			best.require_gpu(builder.conflict(builder))
	else:
		target.require(precision, builder.gpu, builder.compute_capability)
	if options.refittable and builder.gpu is None:
		raise ExportError(
			f"{builder.library} needs a GPU to build a refittable engine, and there is none.",
			remedy="Build on the GPU with `python`, or leave `refittable` out.",
		)


def _require_dla(core: int, precision: NumberFormat, builder: Environment, options: BuildOptions) -> None:
	if core >= (cores := client.dla_cores(builder, options)):
		raise ExportError(
			f"there is no DLA core {core}: {builder} has {cores}.",
			remedy="Build for the GPU, or on a Jetson that has a DLA, with TensorRT up to 10.7 or from 11.4.1.",
		)
	if precision is not FP16 or options.refittable:
		raise ExportError(
			"an engine for the DLA is fp16, and not refittable: the DLA has no float32, and no int8 in our form.",
			remedy='Use precision="fp16" or --fp16, and no refit. Or build for the GPU.',
		)


def finish(results: Results, files: Files, builder: Environment, options: BuildOptions) -> Manifest:
	"""Makes the engine of a checked graph, and leaves all the files of the export in `files`."""
	if options.dla_core is not None and results.converted.space.axes:
		raise ExportError("the DLA has no dynamic shapes.", remedy="Give each input one shape, or build for the GPU.")
	engine = partial(_engine, builder=builder, options=options)
	if results.settings.precision is BEST:
		made = best.fastest(results, files, builder, options, engine)
	else:
		variant = Variant(results, results.settings.precision, files, tf32=options.tf32)
		made = engine(variant)
		variant.warn_unless_reduced(depth=5)
	if made.verdict:
		with made.stopwatch.timing("speed"):
			made = replace(made, speed=measure_speed(results, made, files.main, options))
	return made.manifest().write_with_checksums(files)


def _engine(variant: Variant, builder: Environment, options: BuildOptions) -> Results:
	"""Builds the variant and, where it can run, checks it. After a miss it is built again with more kept exact."""
	cache = EngineCache(builder, options)
	builds = 0
	may_add_profile = True
	while True:
		results = variant.write()
		converted = results.converted
		tuned = results.tuned
		assert tuned is not None
		criteria = results.criteria()
		settings = replace(options, tf32=False) if tuned.exact_fp32 else options
		job = BuildJob(converted.space.corners(), builder, settings, converted.nms, criteria.traits)
		results = replace(results, latency_profile=may_add_profile and _wants_latency_profile(results, job))
		try:
			with results.stopwatch.timing("build"), _blaming_the_profile(results):
				built = build_plan(tuned.graph, variant.files, _with_all_profiles(job, results), cache)
				if tuned.truncated:
					built = build_exact_plan(tuned.graph, variant.files, _with_all_profiles(job, results), cache, built)
		except _ProfileFailed as failure:
			may_add_profile = False
			variant.note(str(failure))
			continue
		results = replace(results, built=built)
		if built.not_run:
			warn_of_unused_gpu(builder, options)
			return results
		try:
			verdict = _verdict(results, variant.files, criteria, builder, options)
			cache.passed()
			return replace(results, verdict=verdict)
		except _ProfileFailed as failure:
			cache.forget()
			may_add_profile = False
			variant.note(str(failure))
		except VerificationError as error:
			if built.origin == "refit":
				cache.stop_refitting()
				variant.note("the refitted engine missed its tolerance, so it was built anew")
				continue
			builds += 1
			miss = ExportError(f"Build {builds} of at most {_BUILDS} failed its check: {error.what}", *error.evidence)
			say(str(miss), options.progress)
			if builds == _BUILDS or not variant.tighten(error.checks, tuned.tolerance, last=builds == _BUILDS - 1):
				cache.forget()
				# "best" goes on to its next candidate.
				if results.settings.precision is not BEST and not criteria.has_detections:
					folder = None if options.reproducer is None else Path(options.reproducer)
					locate_faulty_node(
						error, tuned.graph, converted.cases, partial(run_piece, job), options.bisect, folder
					)
				raise
		except ExportError as error:
			cache.forget()
			error.add(_branches(tuned.graph))
			raise


def _wants_latency_profile(results: Results, job: BuildJob) -> bool:
	"""RTX makes kernels for each size as it meets it, and an engine with NMS already takes minutes to build."""
	assert results.tuned is not None
	space = results.converted.space
	wanted = job.options.latency_profile
	if wanted is None and not (job.builder.rtx or results.criteria().has_detections):
		wanted = is_worth_latency_profile(results.tuned.graph, space)
	return bool(wanted) and can_have_latency_profile(space, results.converted.cases)


def _with_all_profiles(job: BuildJob, results: Results) -> BuildJob:
	if not results.latency_profile:
		return job
	profiles = results.converted.space.with_latency_profile().corners()
	return replace(job, profiles=profiles, options=replace(job.options, bisect=0))  # the next build finds the fault


@contextmanager
def _blaming_the_profile(results: Results) -> Iterator[None]:
	"""Turns a failure into `_ProfileFailed` if the engine has a latency profile."""
	try:
		yield
	except ExportError as error:
		if isinstance(error, Unreachable) or not results.latency_profile:
			raise
		raise _ProfileFailed(f"the engine has no latency profile, as one with it failed: {error.what}") from None


def _branches(graph: ir.Model) -> str | None:
	"""Names the graph's branches, to whose sides TensorRT 8 may fit a dynamic size, so that the engine does not run."""
	lines = dict.fromkeys(source.of_node(node) for node in graph.graph if node.op_type == "If")
	return "\n".join(["The cause may be a branch whose sides TensorRT cannot hold:", *lines]) if lines else None


def _verdict(
	results: Results, files: Files, criteria: Criteria, builder: Environment, options: BuildOptions
) -> Verdict:
	"""Raises unless the engine matches both other runners, and meets the user's metric."""
	assert results.baseline is not None
	cases = results.converted.cases
	scorer = results.baseline.scorer

	def judged(cases: list[Case], checks: list[Check]) -> Verdict:
		with results.reporting():
			require_match(cases, checks, criteria)
			return Verdict(checks, scorer.require(cases, ENGINE, criteria.precision, checks) if scorer else None)

	run = files.main, builder, results.converted.outputs, cases, criteria, options
	with results.stopwatch.timing("engine check"):
		checks = check_engine(*run, files.exact if files.exact.exists() else None)
	verdict = judged(cases, checks)
	if not results.latency_profile:
		return verdict
	with results.stopwatch.timing("engine check"), _blaming_the_profile(results):
		again, more = check_latency_profile(*run, results.converted.space)
		return judged(again, checks + more)
