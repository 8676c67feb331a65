"""The test cases of a file, with its own results."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir
import torch

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.spill import OutOfMemory, require_memory, spilled
from ..artifact.vectors import ONNX_RUNTIME, SOURCE, Case, load_cases
from ..errors import ExportError, summarize
from ..graph.edit import attribute
from ..graph.onnx_file import save_onnx
from ..inputs.made_up import MADE_UP
from ..inputs.maker import InputMaker, Tensors
from ..inputs.plan import Point, plan
from ..inputs.strides import stride_notes
from ..inputs.ties import tie_notes
from ..simulate.session import Session
from ..spec.precisions import FP32
from ..spec.shapes import ShapeSpace
from .batch import Batch, hidden_batches, stated_batch
from .ranges import narrower_spaces
from .request import FileRequest
from .samples import made_up
from .session import DefinedSession, FileSession
from .unbake import make_batch_dynamic


@dataclass(frozen=True)
class FileCases:
	"""The shapes at which a file works, its test cases, and what the report says of them."""

	space: ShapeSpace
	cases: list[Case]
	notes: list[str]
	repairs: list[str]


def real_cases(cases: Sequence[Case]) -> slice:
	"""Returns where the user's own inputs lie among the cases."""
	return slice(sum(case.name == "example" or case.name.startswith("sample ") for case in cases))


def stored_cases(request: FileRequest, stored: Files, manifest: Manifest) -> list[Case]:
	"""Returns the test cases of an earlier export.

	A metric reads whole outputs. Where only a part was stored, the rest comes from the float32 graph, which matched
	the reference in every element at export.
	"""
	cases = load_cases(stored.vectors)
	if not (request.metric and (cut := [case for case in cases[real_cases(cases)] if case.parts])):
		return cases
	if manifest.report.precision != FP32.name:
		raise ExportError(
			f"a metric needs whole outputs, and {stored.vectors} has only a part of {', '.join(cut[0].parts)}.",
			remedy="Export again with the metric, or in fp32.",
		)
	session = Session(stored.onnx, manifest.outputs, manifest.report.nms)
	for case in cut:
		whole = case.run(session.run)
		for name, part in case.parts.items():
			expected = whole[name].copy()
			expected[np.ix_(*part.places)] = case.expected[name]
			case.expected[name] = expected
			case.outputs[ONNX_RUNTIME][name] = whole[name]
			case.margins.pop(name, None)
		case.parts = {}
	return cases


def file_cases(
	request: FileRequest, valid: ir.Model, graph: ir.Model, dtypes: dict[str, str], files: Files
) -> FileCases:
	"""Makes the test cases of a file, with its own results as the reference.

	If the file works at only one batch size, `graph` is also rewritten to take any.
	"""
	space = request.space
	examples = request.samples
	notes: list[str] = []
	repairs: list[str] = []
	usual = space.shapes(space.corner(0, "opt"))
	if request.earlier:
		if space == request.earlier[1].space:
			return FileCases(space, stored_cases(request, *request.earlier), notes, repairs)
		stored = load_cases(request.earlier[0].vectors)
		inputs = [{name: torch.from_numpy(array) for name, array in stored[0].inputs.items()}]
		examples = examples or [InputMaker(inputs, space).resized(usual)]
	elif not examples:
		examples = [made_up(valid.graph, request.dtypes, usual)]
		notes.append(MADE_UP)
	stated = stated_batch(request.declared, space)
	batches = [stated] if stated else [None, *hidden_batches(graph.graph, request.declared, space)]
	copies = {"with only its attributes and annotations mended": valid, "in float32 at opset 18": graph}
	if any("Scatter" in n.op_type and attribute(n, "reduction") == "mean" for n in graph.graph.all_nodes()):
		copies = {}  # ONNX Runtime would overwrite
	with TemporaryDirectory(dir=files.main.parent, ignore_cleanup_errors=True) as folder:
		session, more = open_reference(request.file.path, copies, Path(folder))
		found = run_reference(session, space, examples, batches, dtypes)
	notes += [*more, *tie_notes(space, found.space), *stride_notes(space, found.space, "ONNX Runtime")]
	if batch := found.batch:
		axes, line = make_batch_dynamic(graph, batch, found.cases[0].inputs)
		repairs.append(line)
		for case in found.cases:
			count = batch.count(case.inputs)
			case.outputs[SOURCE] = {n: batch.join(a, axis, count) for (n, a), axis in zip(case.expected.items(), axes)}
	return FileCases(found.space, found.cases, notes, repairs)


def open_reference(path: Path, copies: Mapping[str, ir.Model], folder: Path) -> tuple[FileSession, list[str]]:
	"""Loads the untouched file into ONNX Runtime, or else the first of the repaired `copies` that loads.

	Returns the session, with a note if it is a copy's. Raises if none loads.
	"""
	try:
		return FileSession(str(path)), []
	except Exception as error:
		reason = summarize(error)
	for kind, model in copies.items():
		save_onnx(model, files := Files(folder / "reference.onnx", has_engine=False))
		with suppress(Exception):
			note = f"ONNX Runtime refuses the file, so the reference is a copy {kind}. It said: {reason}"
			return FileSession(str(files.onnx)), [note]
	with suppress(Exception):
		return DefinedSession(str(path)), [f"the reference is ONNX's own evaluator, as ONNX Runtime said: {reason}"]
	raise ExportError(f"ONNX Runtime cannot load {path}, even repaired, so nothing could be verified.", reason)


@dataclass(frozen=True)
class Reference:
	"""The file's results on the test cases, with the shapes and the batch size at which it gave them."""

	space: ShapeSpace
	cases: list[Case]
	batch: Batch | None
	"""If there is one, each output is still a stack of those of the chunks."""


def run_reference(
	session: FileSession,
	space: ShapeSpace,
	examples: Sequence[Tensors],
	batches: Sequence[Batch | None],
	dtypes: Mapping[str, str],
) -> Reference:
	"""Runs the file on the test cases, with the first of `batches` and the widest space at which it runs.

	`dtypes` are those of the outputs. Raises the first error if it runs at none.
	"""
	errors = []
	for batch in batches:
		for narrower in narrower_spaces(batch.tie(space) if batch else space):
			try:
				return Reference(narrower, _cases(session, narrower, examples, batch, dtypes), batch)
			except OutOfMemory:
				raise
			except ExportError as error:
				errors.append(error)
	raise errors[0]


def _cases(
	session: FileSession, space: ShapeSpace, examples: Sequence[Tensors], batch: Batch | None, dtypes: Mapping[str, str]
) -> list[Case]:
	maker = InputMaker(examples, space)
	points = plan(space, [{name: tuple(t.shape) for name, t in example.items()} for example in examples], ())

	def run(point: Point, tensors: Tensors) -> Case:
		case = Case(
			point.name, point.profile, {name: spilled(t.numpy()) for name, t in tensors.items()}, recipes=maker.recipes
		)
		try:
			runs = [session.run(chunk) for chunk in (batch.chunks(case.inputs) if batch else [case.inputs])]
			arrays = [np.stack(parts) for parts in zip(*runs)] if batch else runs[0]
		except Exception as error:
			require_memory(error, f"running the file on {case}")
			raise ExportError(
				f"the file itself fails in ONNX Runtime on {case}.",
				summarize(error),
				remedy="Narrow the shapes to those that it takes. If made-up values are the cause, pass real samples.",
			) from error
		once = dict(zip(session.outputs, arrays)).values()
		case.outputs[SOURCE] = {
			name: spilled(np.asarray(array, dtype)) for (name, dtype), array in zip(dtypes.items(), once)
		}
		return case

	def at(number: int) -> Case:
		point = points[number]
		if point.example is not None:
			return run(point, examples[point.example])
		with suppress(ExportError):  # the values may have had a structure that varying them broke
			case = run(point, maker.varied(space.shapes(point.sizes), number))
			if not any(np.isnan(array).any() for array in case.expected.values()):
				return case
		return run(point, maker.resized(space.shapes(point.sizes), number))

	cheapest_first = sorted(range(len(points)), key=lambda number: math.prod(points[number].sizes.values()))
	cases = {number: at(number) for number in cheapest_first}
	return [cases[number] for number in range(len(points))]
