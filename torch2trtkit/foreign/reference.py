"""Runs the user's own file at each planned point."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.spill import OutOfMemory, require_memory, spilled
from ..artifact.vectors import SOURCE, Case
from ..errors import ExportError, summarize
from ..graph.onnx_file import save_onnx
from ..inputs.maker import InputMaker, Tensors
from ..inputs.plan import Point, plan
from ..spec.shapes import ShapeSpace
from .batch import Batch
from .ranges import narrower_spaces
from .session import DefinedSession, FileSession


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
