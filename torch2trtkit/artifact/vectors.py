"""The test vectors: inputs with the outputs of the reference and of ONNX Runtime, kept beside the export."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import ExportError
from ..provenance.redact import redacted

FORMAT = 6
"""Format 1 has no `candidates`, 2 none of a detector, 3 no reference but PyTorch, and 4 no `earlier` calls."""
PYTORCH = "PyTorch"
ONNX_RUNTIME = "ONNX Runtime"
ENGINE = "engine"
SOURCE = "the source file"
"""ONNX Runtime on the file that `build_engine` was given."""
Arrays = dict[str, np.ndarray]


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

    @property
    def calls(self) -> list[Arrays]:
        """The inputs of each call. From the second on they lack the state, which is each runner's own."""
        state = self.carried.values() if self.earlier else ()
        return [*self.earlier, {name: array for name, array in self.inputs.items() if name not in state}]

    def run(self, call: Callable[[Arrays], Arrays]) -> Arrays:
        """Makes the case's calls in order through `call`, passing the state on, and returns the last outputs."""
        state: Arrays = {}
        for inputs in self.calls:
            outputs = call(inputs | state)
            state = {name: outputs[output] for output, name in self.carried.items()}
        return outputs

    @property
    def reference(self) -> str:
        """The runner whose outputs are right by definition."""
        return SOURCE if SOURCE in self.outputs else PYTORCH

    @property
    def expected(self) -> Arrays:
        """The outputs of the reference, by name."""
        return self.outputs[self.reference]

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(f'{name} {list(array.shape)}' for name, array in self.inputs.items())})"


def save_cases(path: Path, cases: list[Case]) -> None:
    """Writes the cases to an .npz file, with the outputs of the reference and of ONNX Runtime."""
    arrays: Arrays = {}

    def store(group: Arrays) -> dict[str, str]:
        keys = {name: f"array{len(arrays) + number}" for number, name in enumerate(group)}
        arrays.update(zip(keys.values(), group.values()))
        return keys

    index = [
        {
            "name": case.name,
            "profile": case.profile,
            "clue": redacted(case.clue),
            "inputs": store(case.inputs),
            "candidates": store(case.candidates),
            "earlier": list(map(store, case.earlier)),
            "carried": case.carried,
            "margins": store(case.margins),
            "outputs": {runner: store(case.outputs[runner]) for runner in (case.reference, ONNX_RUNTIME)},
        }
        for case in cases
    ]
    arrays["index"] = np.frombuffer(json.dumps({"format": FORMAT, "cases": index}).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_cases(path: Path) -> list[Case]:
    """Reads the cases that `save_cases` wrote. Raises if their format is unknown."""
    with np.load(path, allow_pickle=False) as archive:
        index = json.loads(archive["index"].tobytes())
        if index["format"] not in range(1, FORMAT + 1):
            raise ExportError(f"{path} has format {index['format']}, not {FORMAT}.", remedy="Upgrade torch2trtkit.")

        def fetch(keys: dict[str, str]) -> Arrays:
            return {name: archive[key] for name, key in keys.items()}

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
            )
            for entry in index["cases"]
        ]
