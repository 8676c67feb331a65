"""The two sides of `validate`: the user's model, and a stored export."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.vectors import ENGINE, PYTORCH, Arrays, Case
from ..backend import client
from ..backend.options import BuildOptions
from ..capture.reference.recorder import NmsRecorder
from ..capture.state.find_state import find_state
from ..capture.state.stateful import StatefulSignature
from ..capture.swapped import Swapped
from ..detection.reference import Reference
from ..errors import ExportError, summarize
from ..graph.decisions import find_tails
from ..inputs.arrays import Tensors, to_array
from ..inputs.examples import Examples, read_examples
from ..passes.nms.poison import remove_poison
from ..passes.widen import widen, widen_bfloat16
from ..pipeline.family import family_of
from ..provenance import source
from ..simulate.exact import FinishingSession
from ..simulate.margins import measure_margins
from ..simulate.pieces import piece
from ..simulate.session import Session
from ..spec import nesting, targets
from ..spec.limits import any_hit
from ..spec.shapes import OVERFLOW
from ..spec.signature import Signature
from ..torch_compat.eager import ordered_ties
from ..verify.onnx import open_onnx


class ModelRunner:
	"""Reads samples as an export does, and gives them the results of the model, which must be `borrowed`."""

	def __init__(self, model: nn.Module, manifest: Manifest, stored: Sequence[Case]) -> None:
		self._model = model
		self._manifest = manifest
		self._device = next((weight.device for weight in (*model.parameters(), *model.buffers())), torch.device("cpu"))
		self._state = {name: stored[0].inputs[name] for name in _carried(manifest).values()}
		given = [
			self._tensors({name: array for name, array in case.inputs.items() if name not in self._state})
			for case in (stored if self._state else stored[:1])
		]
		plain = Signature(**manifest.signature)
		found = find_state(model, Examples(plain, given[:1]), given[1:])  # which also protects weights that it writes
		places = {f"state.{name}": paths for name, paths in found.attributes.items()}
		initial = self._tensors(self._state)
		self._signature = StatefulSignature(**manifest.signature, specs=manifest.state, places=places, initial=initial)
		if len(given[0]) == len(stored[0].inputs) == 1:  # a row is repeated to the example's batch
			given = [self._tensors(min((case for case in stored if case.size), key=lambda case: case.size).inputs)]
		self._example = given[0]
		arguments = {name: nesting.restore(layout, given[0]) for name, layout in plain.arguments.items()}
		self._call = plain.apply(lambda *args, **kwargs: (args, kwargs), arguments)
		self._family = family_of(model)

	def cases(self, sample: Any, name: str, *, is_listed: bool) -> Iterator[Case]:
		"""Yields the case of a sample, or one for each of a detector's images. Raises if it does not fit."""
		read: Any = self._family.read_examples if self._family else read_examples
		try:
			batches = read(self._model, *self._call, [sample] if is_listed else iter([sample]), None).inputs[1:]
		except ExportError as error:
			raise ExportError(error.what.replace("sample 0", "it"), *error.evidence) from None
		if self._family:
			count = len(next(iter(self._example.values())))
			batches = [{"": image.expand(count, -1, -1, -1)} for batch in batches for image in batch["images"]]
		for batch in batches:
			case = Case(name, 0, dict(zip(self._example, map(to_array, batch.values()))) | self._state)
			case.profile = self._manifest.engine_space.locate(case.shapes, "")[0]
			case = self.record(case)
			if any(np.isnan(array.min(initial=0)) for array in case.expected.values()):
				raise ExportError("the model itself gives NaN.")
			self._state = {state: case.expected[output] for output, state in self._signature.carried.items()}
			yield case

	def record(self, given: Case) -> Case:
		"""Returns a case with the same inputs, and with the model's outputs and candidates."""
		case = Case(given.name, given.profile, given.inputs)
		report = self._manifest.report
		if report.detector:
			case = case.renamed({new: old for old, new in report.detector.names.items()})
			Reference(self._model, self._device).record(case)
			return case.renamed(report.detector.names)
		watch: Any = nullcontext()
		if calls := [spec for spec in report.nms if spec.detector]:
			from ..detection.nested import NestedDetectors, recording

			watch = recording(NestedDetectors(self._model), calls, case, partial(self._run, self._model, case.inputs))
		nms = [spec for spec in report.nms if not spec.detector]
		recorder = NmsRecorder(nms)
		with watch, recorder if nms else nullcontext():
			case.outputs[PYTORCH] = self._run(self._model, case.inputs)
		if not recorder.complete:  # NMS is called only inside a replacement
			with Swapped(self._model, targets.find("10")).applied() as root, NmsRecorder(nms) as recorder:
				self._run(root, case.inputs)
		recorder.store(case)
		if OVERFLOW in self._manifest.outputs:
			case.expected[OVERFLOW.name] = np.zeros(1, OVERFLOW.dtype)
		return case

	def _run(self, model: nn.Module, inputs: Arrays) -> Arrays:
		try:
			with ordered_ties():
				value, state = self._signature.run(model, self._tensors(inputs))
		except Exception as error:
			line = source.of_exception(error, model)
			raise ExportError("the model fails in PyTorch.", line, summarize(error)) from error
		tensors = nesting.flatten(self._manifest.result, value, "output", {}) | state
		return {name: to_array(tensor).copy() for name, tensor in tensors.items()}

	def _tensors(self, arrays: Arrays) -> Tensors:
		dtypes = {spec.name: getattr(torch, spec.torch_dtype) for spec in self._manifest.space.inputs}
		return {name: torch.tensor(array, dtype=dtypes[name], device=self._device) for name, array in arrays.items()}


class ExportRunner:
	"""Runs cases on the engine, or else on the ONNX file with the rounding and the range of its precision."""

	def __init__(self, files: Files, manifest: Manifest, example: Case, options: BuildOptions | None) -> None:
		"""With no `options`, the engine is not tried."""
		self._files = files
		self._manifest = manifest
		self._state = {name: example.inputs[name] for name in _carried(manifest).values()}
		self.not_run: str | None = "the path is that of an ONNX file"
		if options and (built := manifest.built_with):
			here = client.find(built.package, options)
			self.not_run = here.what if isinstance(here, ExportError) else built.conflict(here)
			self._engine = partial(client.run, built=built, options=options, carried=_carried(manifest))
		if self.not_run:
			limits = manifest.limits if manifest.truncated else {}
			self._session = FinishingSession(files.onnx, manifest.outputs, manifest.report.nms, limits, rounded=True)
		else:
			manifest.check(files, "engine", *(["exact"] if manifest.truncated else []))
			self._engine(files.main, cases=[(example.profile, example.inputs)])  # an engine that cannot run says so now

	def run(self, cases: Sequence[Case]) -> None:
		"""Stores the outputs in the cases, which are calls in a row. A call that fails leaves its error as `clue`."""
		if not cases:
			return
		calls = [(case.profile, {n: a for n, a in case.inputs.items() if n not in self._state}) for case in cases]
		calls[0][1].update(self._state)
		try:
			runs = self._on_engine(calls) if not self.not_run else [self._session.run(call) for _, call in calls]
		except Exception as error:
			cases[0].clue = summarize(error)
			for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]) if cases[1:] else ():
				self.run(half)
			return
		for case, run in zip(cases, runs):
			case.outputs[ENGINE] = {spec.name: run[spec.name].astype(spec.dtype) for spec in self._manifest.outputs}
		self._state = {name: runs[-1][output] for output, name in _carried(self._manifest).items()}

	def _on_engine(self, calls: list[tuple[int, Arrays]]) -> list[Arrays]:
		runs = self._engine(self._files.main, cases=calls)
		hits = [bool(self._manifest.truncated) and any_hit(self._manifest.limits, run) for run in runs]
		exact = self._engine(self._files.exact, cases=calls) if any(hits) else runs
		return [again if hit or self._state else run for run, again, hit in zip(runs, exact, hits)]


class Margins:
	"""Measures how near a case's decisions are to a tie, on the export's graph with its floats made float32."""

	def __init__(self, files: Files, manifest: Manifest, outputs: Sequence[str]) -> None:
		self._nms = manifest.report.nms
		self._model = ir.load(files.onnx, format="protobuf")
		for step in (remove_poison, widen_bfloat16, widen):
			step(self._model)
		self._tails = find_tails(self._model.graph, outputs)
		self._given = list(dict.fromkeys(value for tail in self._tails for value in tail.given))

	@cached_property
	def _session(self) -> Session:
		with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
			files = Files(Path(folder, "scores.onnx"), has_engine=False)
			return open_onnx(piece(self._model, self._given), files, (), self._nms)

	def add(self, case: Case) -> None:
		"""Stores the margins in the case."""
		arrays = dict(zip(self._given, self._session.run(case.inputs).values())) if self._tails else {}
		for tail in self._tails:
			if (output := case.expected[name := str(tail.output.name)]).size:
				case.margins[name] = measure_margins(tail, arrays, output.shape, self._model.opset_imports[""])


def _carried(manifest: Manifest) -> dict[str, str]:
	return {spec.output: spec.input for spec in manifest.state if spec.kind == "attribute"}
