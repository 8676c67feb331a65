"""What each command does."""

import json
from argparse import Namespace
from dataclasses import replace

from ..backend.shell import command_line
from ..errors import ExportError, printable
from . import flags, trtexec
from .outcome import MISMATCH, REFUSED, Outcome
from .shapes import profiles


def export(arguments: Namespace) -> Outcome:
	"""Runs `export`, which exports a PyTorch model to an engine or an ONNX file."""
	from .export import run

	return Outcome.of(run(arguments))


def explain(arguments: Namespace) -> Outcome:
	"""Runs `explain`, which lists all that would stop an export."""
	from dataclasses import asdict

	from ..tools import explain as tool
	from .export import read_model

	model, args, shared, _ = read_model(arguments)
	found = tool.explain(model, args, target=arguments.target, **shared)
	return Outcome(str(found), asdict(found), MISMATCH if found.obstacles else 0)


def build(arguments: Namespace) -> Outcome:
	"""Runs `build`, which builds an ONNX file into a verified engine."""
	trtexec.check_others(arguments)
	precision = flags.precision(arguments)
	options = flags.build_options(arguments)

	from ..artifact.files import Files
	from ..foreign.interface import declared_shape, dtype_of, true_inputs
	from ..foreign.read import read_onnx
	from .samples import known_inputs, read_samples

	inputs = true_inputs(read_onnx(arguments.onnx).model.graph)
	ranks = {str(value.name): None if value.shape is None else len(value.shape) for value in inputs}
	axes = profiles(arguments.given_shapes, ranks)
	declared = {str(value.name): (declared_shape(value), dtype_of(value)) for value in inputs}
	samples = read_samples(arguments, known_inputs(declared, axes))
	del inputs
	Files(arguments.engine, has_engine=True).require_apart(arguments.samples)

	from ..pipeline.from_onnx import build_engine

	settings = {"precision": precision, "target": arguments.target, "tolerance": arguments.tolerance, "build": options}
	return Outcome.of(build_engine(arguments.onnx, arguments.engine, samples=samples, dynamic_axes=axes, **settings))


def verify(arguments: Namespace) -> Outcome:
	"""Runs `verify`, which checks an engine against its stored test vectors."""
	from ..pipeline.reverify import verify_engine

	return Outcome.of(
		verify_engine(arguments.engine, tolerance=arguments.tolerance, build=flags.run_options(arguments))
	)


def validate(arguments: Namespace) -> Outcome:
	"""Runs `validate`, which compares an export with its model on every sample."""
	from ..artifact.manifest import find_export
	from ..tools import validate as tool
	from .export import open_model, samples_for

	samples = samples_for(find_export(arguments.export)[1], arguments)
	options = replace(flags.run_options(arguments), progress=not arguments.quiet)
	model, _ = open_model(arguments)
	found = tool.validate(arguments.export, model, samples, tolerance=arguments.tolerance, build=options)
	names = [list(dict.fromkeys(map(str, group))) for group in samples.files]
	data = {key: getattr(found, key) for key in ("count", "tolerance", "not_run", "same_model", "spread")}
	for key in ("misses", "skipped"):
		data[key] = [vars(miss) | {"files": names[miss.index]} for miss in getattr(found, key)]
	again = command_line(["--samples", *(name for miss in found.worst[:32] for name in names[miss.index])])
	data = json.loads(json.dumps(data), parse_constant=lambda _: None)  # JSON has no infinity
	status = MISMATCH if found.misses else REFUSED if found.skipped else 0
	return Outcome(found.describe(again, list(map(", ".join, names))), data, status)


def inspect(arguments: Namespace) -> Outcome:
	"""Runs `inspect`, which describes an engine or an ONNX file."""
	from ..tools.inspection import as_table, inspect_file

	found = inspect_file(arguments.file, flags.run_options(arguments))
	return Outcome(as_table(found), found)


def bench(arguments: Namespace) -> Outcome:
	"""Runs `bench`, which measures an engine."""
	from ..tools.bench import as_table, bench

	if not 0 < arguments.seconds <= 600 or arguments.layers < 0:
		raise ExportError("--seconds must be over 0 and at most 600, and --layers 0 or more.")
	result = bench(arguments.engine, arguments.shapes, arguments.seconds, flags.run_options(arguments))
	return Outcome(as_table(result, arguments.layers), result)


def resave(arguments: Namespace) -> Outcome:
	"""Runs `resave`, which rewrites a checkpoint for an old or a new torch."""
	from ..checkpoint import resave_checkpoint

	options = {"legacy": not arguments.zip, "strip_prefixes": arguments.strip_prefixes, "trusted": arguments.trusted}
	notes = resave_checkpoint(arguments.source, arguments.destination, key=arguments.key, **options)
	done = f"wrote {arguments.destination} in the {'zip' if arguments.zip else 'legacy'} format"
	return Outcome(_lines(notes, done), {"path": arguments.destination, "legacy": not arguments.zip, "notes": notes})


def triton(arguments: Namespace) -> Outcome:
	"""Runs `triton`, which puts an export into a Triton model repository."""
	from ..tools.triton import write_repository

	settings = arguments.name, arguments.version, arguments.max_queue_delay
	found = write_repository(arguments.export, arguments.repository, *settings)
	done = f"wrote version {found['version']} of {found['model']}, with max_batch_size {found['max_batch_size']}"
	return Outcome(_lines(found["notes"], done), found)


def doctor(arguments: Namespace) -> Outcome:
	"""Runs `doctor`, which checks the installation. The exit status is 1 if it finds a problem."""
	from ..tools.doctor import as_table, examine

	facts = examine(flags.run_options(arguments))
	return Outcome(as_table(facts), facts, MISMATCH if facts["mismatches"] else 0)


def _lines(notes: list[str], done: str) -> str:
	return "\n".join(map(printable, [*(f"note: {note}" for note in notes), done]))
