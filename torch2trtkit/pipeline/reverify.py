"""Checks a stored engine against its test vectors. Needs neither PyTorch nor ONNX Runtime."""

from dataclasses import replace
from pathlib import Path

from ..artifact.files import Files, PathLike
from ..artifact.manifest import Manifest
from ..artifact.result import Export
from ..artifact.vectors import ENGINE, load_cases
from ..backend.options import BuildOptions
from ..compare.criteria import Criteria
from ..compare.outputs import require_match
from ..detection.replay import add_replays
from ..spec.options import check_tolerance
from ..verify.engine import check_engine, check_latency_profile
from .family import judge_of
from .stopwatch import Stopwatch, reporting


def verify_engine(path: PathLike, *, tolerance: float | None = None, build: BuildOptions | None = None) -> Export:
	"""Runs the stored test vectors through the engine on this machine's GPU, and records the verdict in the manifest.

	`tolerance` replaces the one chosen at export. `build` can name the Python that has TensorRT, and a time limit.
	Raises `VerificationError` on a mismatch, after which `load_engine` refuses the engine, and `ExportError` if the
	engine cannot run here.
	"""
	check_tolerance(tolerance)
	files = Files(Path(path), has_engine=True)
	manifest = Manifest.read(files)
	manifest.check(files, "engine", "vectors", *(["exact"] if manifest.truncated else []))
	assert manifest.built_with is not None
	cases = load_cases(files.vectors)
	add_replays(cases, files, manifest)
	report = manifest.report if tolerance is None else replace(manifest.report, tolerance=float(tolerance))
	criteria = Criteria.of_report(report, judge_of(report))
	stopwatch = Stopwatch(report.seconds)
	with stopwatch.timing("engine check"):
		run = files.main, manifest.built_with, manifest.outputs, cases, criteria, build or BuildOptions()
		checks = check_engine(*run, files.exact if manifest.truncated else None)
		if manifest.latency_profile:
			checks += check_latency_profile(*run, manifest.space)[1]
	report = replace(
		report,
		checks=[*(check for check in report.checks if ENGINE not in check.pair), *checks],
		scores={runner: score for runner, score in report.scores.items() if runner != ENGINE},  # a metric is not stored
		not_run=None,
		seconds=stopwatch.seconds,
	)
	manifest = replace(manifest, status="built" if report.failures else "verified", report=report)
	try:
		manifest.write(files)
	except OSError as error:
		note = f"this verdict could not be recorded in {files.manifest}: {error.strerror}"
		manifest = replace(manifest, report=replace(report, notes=[*report.notes, note]))
	with reporting(lambda _: manifest.report):
		require_match(cases, report.checks, criteria)
	return Export.of(files, manifest)
