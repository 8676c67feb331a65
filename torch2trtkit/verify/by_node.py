"""Finds the node at which an engine first parts from ONNX Runtime.

An engine with every tensor as an output fuses differently, and may lose the fault. So each try builds the graph up to
one node, with only what the rest would read as outputs, and the tries halve the nodes that are left.
"""

import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.ownership import record_reproducer, require_reproducer_files
from ..artifact.report import Check
from ..artifact.vectors import Arrays, Case
from ..compare.difference import difference
from ..errors import ExportError, VerificationError, summarize
from ..graph.onnx_file import save_onnx
from ..provenance import source
from ..simulate import pieces
from .bisection import Bisection

RunEngine = Callable[[ir.Model, Case, bool, Path], Arrays]
"""Builds a graph in a folder, and runs it on a case. The flag says whether its inputs are the model's own."""


def locate_faulty_node(
	error: VerificationError,
	graph: ir.Model,
	cases: Sequence[Case],
	run_engine: RunEngine,
	builds: int,
	reproducer: Path | None,
) -> None:
	"""Bisects the graph for the node at which a failed engine first differs, and adds that to `error`.

	The search makes at most `builds` builds. With a `reproducer` folder, as many more may go into finding a small
	subgraph that shows the fault, which is written there.
	"""
	if not builds or not (failure := pieces.smallest_failure(error.checks, cases)):
		return
	with tempfile.TemporaryDirectory(prefix="torch2trtkit-") as folder:
		try:
			search = _Search(graph, *failure, run_engine, Path(folder))
			error.add(search.bisect(builds))
			if reproducer is not None:
				error.add(search.write_smallest(builds, reproducer))
		except Exception as problem:  # which must not hide the mismatch
			error.add(f"The search for where the values first part failed: {summarize(problem)}")


class _Search:
	def __init__(self, model: ir.Model, case: Case, check: Check, run_engine: RunEngine, folder: Path) -> None:
		self._model = model
		self._case = case
		self._tolerance = check.tolerance
		self._run_engine = run_engine
		self._folder = folder
		self._bisection = Bisection(model, [value for value in model.graph.outputs if value.name == check.output])

	def _expected(self, part: ir.Model, inputs: Mapping[str, np.ndarray]) -> Arrays:
		"""Runs `part` on ONNX Runtime and returns its outputs. Also gives the graph's outputs their types."""
		arrays = dict(zip(part.graph.outputs, pieces.run(part, inputs, self._folder)))
		for value, array in arrays.items():
			value.dtype = ir.DataType.from_numpy(array.dtype)
			value.shape = ir.Shape([None] * array.ndim)
		return {str(value.name): array for value, array in arrays.items()}

	def _misses(self, part: ir.Model, case: Case, *, whole_inputs: bool) -> bool:
		expected = self._expected(part, case.inputs)
		actual = self._run_engine(part, case, whole_inputs, self._folder)
		errors = [difference(array, actual[name].astype(array.dtype))[0] for name, array in expected.items()]
		return any(error is None or error > self._tolerance for error in errors)

	def bisect(self, builds: int) -> str:
		"""Returns a sentence that says where the engine first differs from ONNX Runtime."""

		def misses(part: ir.Model) -> bool | None:
			with suppress(ExportError):  # not every part of a graph builds
				return self._misses(part, self._case, whole_inputs=True)
			return None

		return (
			f"On {self._case.name}, the engine first parts from ONNX Runtime {self._bisection.narrow(misses, builds)}"
		)

	def write_smallest(self, builds: int, folder: Path) -> str:
		"""Writes a small subgraph that shows the fault to `folder`, and returns a sentence about it.

		The fault may need the nodes that fuse with the bad one, so the piece grows backwards until it shows.
		"""
		found = self._bisection
		outputs = found.crossing(found.bad)
		fresh = [value for value in outputs if value.producer() in found.nodes[found.good :]]
		starts = dict.fromkeys(max(found.good + 1 - 2**power, 0) for power in range(builds))
		for start in (start for start in starts if not start or found.can_cut(start)):
			values = found.crossing(start)
			given = {value: self._case.inputs[str(value.name)] for value in self._model.graph.inputs}
			given |= pieces.run_for(self._model, values, self._case.inputs, self._folder) if values else {}
			part = pieces.piece(self._model, fresh, given)
			inputs = {str(value.name): array for value, array in given.items()}
			case = Case(self._case.name, 0, {str(value.name): inputs[str(value.name)] for value in part.graph.inputs})
			try:
				if self._misses(part, case, whole_inputs=False):
					return self._write(part, case.inputs, folder, "")
			except ExportError:
				continue
		remark = ", and it may need the export's ranges of shapes to show the fault"
		return self._write(pieces.piece(self._model, outputs), self._case.inputs, folder, remark)

	def _write(self, part: ir.Model, inputs: Mapping[str, np.ndarray], folder: Path, remark: str) -> str:
		expected = self._expected(part, inputs)
		for node in part.graph.all_nodes():  # it is for others to see, so not even the names of files stay
			for key in (source.STACK_TRACE, source.LINE):
				node.metadata_props.pop(key, None)
		require_reproducer_files(folder)
		folder.mkdir(parents=True, exist_ok=True)
		save_onnx(part, Files(folder / "piece.onnx", has_engine=False))
		_save(folder / "inputs.npz", inputs)
		_save(folder / "expected.npz", expected)
		record_reproducer(folder)
		return f"{folder} has piece.onnx, with its inputs.npz and expected.npz. It has {len(part.graph)} nodes{remark}."


def _save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
	"""Writes an .npz file. `np.savez` takes the names as keywords, and so cannot store one called "file"."""
	with zipfile.ZipFile(path, "w") as archive:
		for name, array in arrays.items():
			with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
				np.save(file, array)
