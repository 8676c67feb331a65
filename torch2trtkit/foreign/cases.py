"""The test cases of a file, with its own results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir
import torch

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.vectors import ONNX_RUNTIME, SOURCE, Case, load_cases
from ..errors import ExportError
from ..graph.edit import attribute
from ..inputs.made_up import MADE_UP
from ..inputs.maker import InputMaker
from ..inputs.strides import stride_notes
from ..inputs.ties import tie_notes
from ..simulate.session import Session
from ..spec.precisions import FP32
from ..spec.shapes import ShapeSpace
from .batch import hidden_batches, stated_batch
from .reference import open_reference, run_reference
from .request import FileRequest
from .samples import made_up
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
