"""Parts of a graph, as graphs of their own."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.report import Check
from ..artifact.vectors import Case
from ..graph.edit import FLOAT
from ..graph.flow import closure, downstream, reads
from ..graph.onnx_file import save_onnx
from ..passes.tidy import tidy
from ..passes.widen import NARROW
from .session import Session


def smallest_failure(checks: Sequence[Check], cases: Sequence[Case]) -> tuple[Case, Check] | None:
	"""Returns the failed check whose case has the smallest inputs, with that case. None if all passed."""
	failing = [(case, check) for check in checks for case in cases if not check.passed and str(case) == check.case]
	return min(failing, key=lambda found: found[0].size, default=None)


def ancestors(graph: ir.Graph, values: Iterable[ir.Value]) -> list[ir.Node]:
	"""Returns the nodes that lead from the elements of the graph's inputs to `values`, in order."""
	found = closure(values, lambda value: reads(node) if (node := value.producer()) else ())
	found &= downstream(graph, graph.inputs)
	return [node for node in graph if found.intersection(node.outputs)]


def piece(model: ir.Model, outputs: Sequence[ir.Value], given: Mapping[ir.Value, np.ndarray] | None = None) -> ir.Model:
	"""Returns a copy of the part of the model that computes `outputs`, in their order.

	With `given`, those values become the inputs, of fixed shapes, and keep their names. 16-bit floats at either end are
	held in float32.
	"""
	model = model.clone()
	graph = model.graph
	values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
	graph.outputs.clear()
	for number, value in enumerate(values[str(value.name)] for value in outputs):
		narrow = value.dtype in NARROW
		graph.outputs.append(end := ir.val(f"piece.output{number}", FLOAT if narrow else value.dtype))
		graph.append(ir.node("Cast" if narrow else "Identity", [value], {"to": 1} if narrow else {}, outputs=[end]))
	if given is not None:
		graph.inputs.clear()
		for original, array in given.items():
			value = values[str(original.name)]
			graph.inputs.append(start := ir.val(str(value.name), ir.DataType.from_numpy(array.dtype), array.shape))
			value.name = f"{value.name}.cut"
			dtype = value.dtype
			if dtype in NARROW:
				graph[0].prepend(cast := ir.node("Cast", [start], {"to": int(dtype)}))
				start = cast.outputs[0]
				start.dtype = dtype
			value.replace_all_uses_with(start)
	tidy(model)
	for value in [value for value in graph.inputs if given is not None and not value.uses()]:
		graph.inputs.remove(value)
	return model


def run(model: ir.Model, inputs: Mapping[str, np.ndarray], folder: Path) -> list[np.ndarray]:
	"""Runs the model on ONNX Runtime, rounded as a GPU would, and returns its outputs."""
	save_onnx(model, files := Files(folder / "reference.onnx", has_engine=False))
	feed = {str(value.name): inputs[str(value.name)] for value in model.graph.inputs}
	return list(Session(files.onnx, (), (), rounded=True).run(feed).values())


def run_for(
	model: ir.Model, values: Sequence[ir.Value], inputs: Mapping[str, np.ndarray], folder: Path
) -> dict[ir.Value, np.ndarray]:
	"""Runs as much of the model as `values` need, and returns the array of each."""
	return dict(zip(values, run(piece(model, values), inputs, folder)))
