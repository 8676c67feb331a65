"""The test vectors: inputs with the outputs of the reference and of ONNX Runtime, kept beside the export."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ExportError
from ..provenance.redact import redacted
from .archive import ArchiveReader, ArchiveWriter, Entry
from .parts import Part, choose_parts
from .recipes import Recipes
from .spill import LARGE, spilled

FORMAT = 6
"""Format 1 has no `candidates`, 2 none of a detector, 3 no reference but PyTorch, 4 no `earlier` calls, and 5 no
`margins`, `parts` or recipes."""
PYTORCH = "PyTorch"
ONNX_RUNTIME = "ONNX Runtime"
ENGINE = "engine"
SOURCE = "the source file"
"""ONNX Runtime on the file that `build_engine` was given."""
Arrays = dict[str, np.ndarray]
PART_BYTES = 2**21
"""What is normally kept of one output of one case, with its margins."""


@dataclass
class Case:
	"""One test input, with its optimization profile and the outputs that each runner gave for it."""

	name: str
	profile: int
	inputs: Arrays
	outputs: dict[str, Arrays] = field(default_factory=dict)
	"""The outputs by runner, such as `PYTORCH` or `ENGINE`."""
	clue: str = ""
	"""What sets this case apart from the example, to show if only it fails."""
	candidates: Arrays = field(default_factory=dict)
	"""What PyTorch gave to each call of NMS, or chose from at each stage of a detector. See docs/files.md."""
	earlier: list[Arrays] = field(default_factory=list)
	"""The inputs of the calls that lead up to this one. Only the first has state, while `inputs` has PyTorch's."""
	carried: dict[str, str] = field(default_factory=dict)
	"""For each output that is state for the next of those calls, its input."""
	margins: Arrays = field(default_factory=dict)
	"""What each output that is a decision was made from, to tell a near tie from a fault. See docs/files.md."""
	recipes: Recipes = field(default_factory=Recipes)
	"""How large inputs were made. Cases may share these."""
	parts: dict[str, Part] = field(default_factory=dict)
	"""For each output of which the reference's array is only a part, which part. A new run gives the whole."""
	on_cpu: Callable[[], Arrays] | None = None
	"""Where the reference was run on a GPU to save time, runs it again on the CPU."""
	cpu_rows: int | None = None
	"""If the graph shows a batch's rows independent, how many of the first ONNX Runtime runs. An engine runs all."""
	replay: Callable[[Arrays], Arrays] | None = None
	"""Where the model calls detectors, gives its outputs had those found what they did in a runner's outputs."""

	@property
	def calls(self) -> list[Arrays]:
		"""The inputs of each call. From the second on they lack the state, which is each runner's own."""
		state = self.carried.values() if self.earlier else ()
		return [*self.earlier, {name: array for name, array in self.inputs.items() if name not in state}]

	def run(self, call: Callable[[Arrays], Arrays]) -> Arrays:
		"""Makes the case's calls in order through `call`, passing the state on, and returns the last outputs."""
		state: Arrays = {}
		for inputs in self.calls:
			if self.cpu_rows:
				inputs = {name: array[: self.cpu_rows] for name, array in inputs.items()}
			outputs = call(inputs | state)
			state = {name: outputs[output] for output, name in self.carried.items()}
		return {name: spilled(array) if array.nbytes >= LARGE else array for name, array in outputs.items()}

	def cut(self) -> Case:
		"""Returns the case with only its `parts` of every runner's outputs, and of their margins."""
		if not (parts := self.parts):
			return self

		def kept(arrays: Arrays) -> Arrays:
			return {name: parts[name].of(array) if name in parts else array for name, array in arrays.items()}

		outputs = {runner: kept(arrays) for runner, arrays in self.outputs.items()}
		return replace(self, outputs=outputs, margins=kept(self.margins))

	def renamed(self, names: Mapping[str, str]) -> Case:
		"""Returns the case with the same arrays under other tensor names. `names` has the new ones by the old."""

		def new(entries: Mapping[str, Any]) -> dict[str, Any]:
			return {names.get(name, name): entry for name, entry in entries.items()}

		def replay(outputs: Arrays) -> Arrays:
			assert self.replay is not None
			return new(self.replay(outputs | {old: outputs[name] for old, name in names.items() if name in outputs}))

		return replace(
			self,
			inputs=new(self.inputs),
			outputs={runner: new(arrays) for runner, arrays in self.outputs.items()},
			earlier=list(map(new, self.earlier)),
			carried=new({output: names.get(name, name) for output, name in self.carried.items()}),
			margins=new(self.margins),
			parts=new(self.parts),
			on_cpu=None,
			replay=replay if self.replay else None,
		)

	@property
	def reference(self) -> str:
		"""The runner whose outputs are right by definition."""
		return SOURCE if SOURCE in self.outputs else PYTORCH

	@property
	def expected(self) -> Arrays:
		"""The outputs of the reference, by name."""
		return self.outputs[self.reference]

	@property
	def shapes(self) -> dict[str, tuple[int, ...]]:
		"""The shape of each input, by name."""
		return {name: array.shape for name, array in self.inputs.items()}

	@property
	def size(self) -> int:
		"""The number of elements in the inputs, by which cases are ordered from cheap to costly."""
		return sum(array.size for array in self.inputs.values())

	def __str__(self) -> str:
		return f"{self.name} ({', '.join(f'{name} {list(array.shape)}' for name, array in self.inputs.items())})"


def in_parts(cases: Sequence[Case], outputs: Collection[str], most: int = PART_BYTES) -> list[Case]:
	"""Returns the cases with each of `outputs` cut to a part where it has over `most` bytes.

	An output stays whole if its margins do not have its shape as their leading axes.
	"""
	chosen: list[dict[str, Part]] = [{} for _ in cases]
	for name in outputs:
		arrays = [case.expected[name] for case in cases]
		margins = [(case.margins[name], array) for case, array in zip(cases, arrays) if name in case.margins]
		if any(name in case.parts for case in cases) or any(m.shape[: a.ndim] != a.shape for m, a in margins):
			continue
		each = arrays[0].itemsize + max((m.nbytes // max(a.size, 1) for m, a in margins), default=0)
		for parts, part in zip(chosen, choose_parts(arrays, max(most // each, 1))):
			if part:
				parts[name] = part
	return [replace(case, parts=case.parts | parts).cut() for case, parts in zip(cases, chosen)]


def save_cases(path: Path, cases: Sequence[Case]) -> None:
	"""Writes the cases to an .npz file, with the outputs of the reference and of ONNX Runtime."""
	with zipfile.ZipFile(path, "w") as archive:
		writer = ArchiveWriter(archive, {key: recipe for case in cases for key, recipe in case.recipes.items()})
		index = {"format": FORMAT, "cases": [_entry(case.cut(), writer) for case in cases]}
		writer.write("index", np.frombuffer(json.dumps(index).encode(), np.uint8))


def _entry(case: Case, writer: ArchiveWriter) -> dict[str, Any]:
	def store(group: Arrays, *, is_input: bool = False) -> dict[str, Entry]:
		return {name: writer.store(array, is_input=is_input) for name, array in group.items()}

	return {
		"name": case.name,
		"profile": case.profile,
		"clue": redacted(case.clue),
		"inputs": store(case.inputs, is_input=True),
		"candidates": store(case.candidates),
		"earlier": [store(inputs, is_input=True) for inputs in case.earlier],
		"carried": case.carried,
		"cpu_rows": case.cpu_rows,
		"margins": store(case.margins),
		"parts": {
			name: {"shape": part.shape, "places": list(map(writer.store, part.places)), "infinities": part.infinities}
			for name, part in case.parts.items()
		},
		"outputs": {runner: store(case.outputs[runner]) for runner in (case.reference, ONNX_RUNTIME)},
	}


def load_cases(path: Path) -> list[Case]:
	"""Reads the cases that `save_cases` wrote. Raises if their format is unknown."""
	return _load(path, values=True)


def load_shapes(path: Path) -> list[Case]:
	"""Reads the cases quickly, for the shapes and dtypes of their whole inputs and outputs. The values may be zeros."""
	cases = _load(path, values=False)
	for case in cases:
		for name, part in case.parts.items():
			case.expected[name] = np.broadcast_to(np.zeros((), case.expected[name].dtype), part.shape)
	return cases


def _load(path: Path, *, values: bool) -> list[Case]:
	with np.load(path, allow_pickle=False) as archive:
		index = json.loads(archive["index"].tobytes())
		if index["format"] not in range(1, FORMAT + 1):
			raise ExportError(f"{path} has format {index['format']}, not {FORMAT}.", remedy="Upgrade torch2trtkit.")
		reader = ArchiveReader(archive, str(path), values=values)

		def fetch(entries: Mapping[str, Entry]) -> Arrays:
			return {name: reader.fetch(entry) for name, entry in entries.items()}

		return [
			Case(
				entry["name"],
				entry["profile"],
				fetch(entry["inputs"]),
				{runner: fetch(keys) for runner, keys in entry["outputs"].items()},
				entry["clue"],
				fetch(entry.get("candidates", {})),
				list(map(fetch, entry.get("earlier", ()))),
				entry.get("carried", {}),
				fetch(entry.get("margins", {})),
				reader.recipes,
				{
					name: Part(tuple(part["shape"]), list(map(reader.fetch, part["places"])), part["infinities"])
					for name, part in entry.get("parts", {}).items()
				},
				cpu_rows=entry.get("cpu_rows"),
			)
			for entry in index["cases"]
		]
