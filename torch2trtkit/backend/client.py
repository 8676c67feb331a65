"""What the worker can be asked to do."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ExportError
from .library import Environment
from .options import BuildOptions, cache_home
from .process import TimedOut, Unreachable, ask
from .progress import display
from .transfer import File

if TYPE_CHECKING:
	Inputs = tuple[int, Mapping[str, np.ndarray]]
	"""A profile, and the arrays to run in it."""


def probe(package: str, options: BuildOptions) -> Environment:
	"""Returns the TensorRT version, system and GPU that a worker finds. Raises if `package` cannot be imported."""
	return Environment(**ask({"task": "probe", "package": package}, options))


def find(package: str, options: BuildOptions) -> Environment | ExportError:
	"""Probes a TensorRT package, and returns the error if it is missing or broken.

	Still raises if the worker timed out or could not be reached, as that says nothing about the package.
	"""
	try:
		return probe(package, options)
	except (TimedOut, Unreachable):
		raise
	except ExportError as error:
		return error


def survey(package: str | None, options: BuildOptions) -> dict[str, Any]:
	"""Asks a worker for the facts that `doctor` shows: those of a TensorRT package, or with None of the machine."""
	return ask({"task": "survey", "package": package}, options)


def dla_cores(builder: Environment, options: BuildOptions) -> int:
	"""Returns the number of DLA cores that this TensorRT can use."""
	return 0 if builder.rtx else ask({"task": "dla_cores", "package": builder.package}, options)


def refit(builder: Environment, previous: Path, job: Mapping[str, Any], options: BuildOptions) -> dict[str, Any]:
	"""Makes `job["engine"]` by refitting the engine `previous` to the job's weights. Returns what `build` does."""
	request = {**job, **_files(job), "task": "refit", "package": builder.package, "previous": File(previous)}
	with display(f"Refitting with {builder.library}", options.progress) as update:
		return ask(request, options, update)


def _files(job: Mapping[str, Any]) -> dict[str, File]:
	files = {"onnx": File(job["onnx"]), "engine": File(job["engine"], read=False, written=True)}
	return {**files, "weights": File(job["weights"])} if job.get("weights") else files


def build(builder: Environment, job: Mapping[str, Any], options: BuildOptions) -> dict[str, Any]:
	"""Builds the ONNX file `job["onnx"]` into `job["engine"]` in a worker.

	The result has "notes" for the report, and "cannot_run", the reason if the engine cannot run on that machine.
	"""
	with _log_file(options) as log:
		return _build(builder, {**job, "log": log}, options)


@contextmanager
def _log_file(options: BuildOptions) -> Iterator[str]:
	if options.log is None:
		handle, path = tempfile.mkstemp(prefix="torch2trtkit-", suffix=".log")
		os.close(handle)
	else:
		path = os.path.abspath(options.log)
		os.makedirs(os.path.dirname(path), exist_ok=True)
		open(path, "w").close()
	kept = options.log is not None
	try:
		yield path
	except ExportError as error:
		if lines := Path(path).read_text("utf-8", "replace").splitlines():
			kept = True
			if layer := lines[-1].partition("Timing Runner: ")[2]:
				error.add(f"It was compiling {layer}")
			error.add(f"TensorRT's log is in {path}")
		raise
	finally:
		if not kept:
			os.unlink(path)


def _build(builder: Environment, job: Mapping[str, Any], options: BuildOptions) -> dict[str, Any]:
	cache = _timing_cache(builder, options)
	request = {
		**job,
		**_files(job),
		"task": "build",
		"package": builder.package,
		"workspace": options.workspace,
		"optimization_level": options.optimization_level,
		"tf32": options.tf32,
		"refittable": options.refittable,
	}
	with display(f"Building with {builder.library}", options.progress) as update:
		try:
			timings = cache and File(cache, written=True, essential=False)
			return ask({**request, "timing_cache": timings}, options, update)
		except ExportError as error:
			if isinstance(error, (TimedOut, Unreachable)) or not (
				cache and os.path.isfile(cache) and os.path.getsize(cache)
			):
				raise
		# A damaged cache can crash the builder or make it fail, with no sign that the cache was the cause.
		result = ask({**request, "timing_cache": None}, options, update)
	result["notes"].append(f"the build failed with the timing cache {cache} and succeeded without it; delete that file")
	return result


def _timing_cache(builder: Environment, options: BuildOptions) -> str | None:
	if builder.rtx or options.timing_cache is False:  # RTX times nothing, and would need a GPU to load a cache
		return None
	if options.timing_cache is not True:
		return os.path.abspath(options.timing_cache)
	return os.path.join(cache_home(), re.sub(r"[^\w.]+", "-", f"{builder.version} {builder.gpu}.timings"))


def run(
	engine: Path,
	built: Environment,
	cases: Sequence[Inputs],
	options: BuildOptions,
	carried: Mapping[str, str] | None = None,
) -> list[dict[str, np.ndarray]]:
	"""Runs the engine on each case in a worker, and returns the outputs of each.

	`carried` maps outputs to inputs. An input that a case lacks gets that output of the case before it.
	"""
	with _engine_request("run", engine, built, cases) as request:
		outputs = ask({**request, "carried": carried or {}}, options)["outputs"]
		runs = []
		for file in request["results"]:
			with np.load(file.path) as archive:
				runs.append({name: archive[f"arr_{index}"] for index, name in enumerate(outputs)})
	return runs


def describe(engine: Path, here: Environment, options: BuildOptions) -> dict[str, Any]:
	"""Loads an engine in a worker, and returns its inputs, outputs and optimization profiles."""
	with _engine_request("describe", engine, here, []) as request:
		return ask(request, options)


def time(
	engine: Path,
	built: Environment,
	inputs: Inputs | Mapping[str, Sequence[int]],
	capturable: bool,
	options: BuildOptions,
	*,
	seconds: float = 1,
	layers: bool = False,
) -> dict[str, Any]:
	"""Times the engine in a worker, on one case or on made-up values of the given shapes.

	`capturable` allows a CUDA graph, and `layers` adds the time of each layer.
	"""
	cases, shapes = ([inputs], {}) if isinstance(inputs, tuple) else ([], inputs)
	with _engine_request("time", engine, built, cases) as request:
		return ask(
			{**request, "shapes": shapes, "capturable": capturable, "seconds": seconds, "layers": layers}, options
		)


def race(engines: Sequence[Path], built: Environment, options: BuildOptions) -> list[float]:
	"""Times engines of fixed shapes in turns, in one worker, and returns the least milliseconds of each."""
	request = {"task": "race", "package": built.package, "built": asdict(built), "engines": list(map(File, engines))}
	return ask(request, options)


@contextmanager
def _engine_request(task: str, engine: Path, built: Environment, cases: Sequence[Inputs]) -> Iterator[dict[str, Any]]:
	with tempfile.TemporaryDirectory(prefix="torch2trtkit-") as folder:
		stored = [File(Path(folder, f"in{number}.npz")) for number in range(len(cases))]
		for file, (_, inputs) in zip(stored, cases):
			np.savez(file.path, *inputs.values())
		yield {
			"task": task,
			"package": built.package,
			"built": asdict(built),
			"engine": File(engine),
			"cases": stored,
			"results": [File(Path(folder, f"out{n}.npz"), read=False, written=True) for n in range(len(cases))],
			"inputs": [list(inputs) for _, inputs in cases],
			"profiles": [profile for profile, _ in cases],
		}
