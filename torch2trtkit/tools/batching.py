"""Whether a server may join requests into one batch. If it may not and does, each client gets a wrong result."""

from collections.abc import Sequence

import onnx_ir as ir

from ..artifact.files import Files
from ..artifact.manifest import Manifest
from ..artifact.vectors import Case
from ..foreign.read import read_onnx
from ..graph.rows import Rows, RowsMayMix, independent_rows
from ..passes.nms.poison import remove_poison


def batch_limit(files: Files, manifest: Manifest, cases: Sequence[Case]) -> tuple[int, str | None]:
	"""Returns the largest batch into which a server may join requests, or 0 and the reason why it may not."""
	space = manifest.space
	axis, *others = dict.fromkeys(spec.shape[0] if spec.shape else None for spec in space.inputs)
	if others or not isinstance(axis, str) or any(index for _, index in space.places(axis)):
		return 0, "the inputs do not share one dynamic first axis"
	ranges = sorted(profile[axis] for profile in space.profiles)
	reached = 0
	for low, _, high in ranges:
		if low > reached + 1 or space.multiples[axis] > 1:
			return 0, "the profiles do not hold every batch size from 1 up"
		reached = max(reached, high)
	if len({str([(r.min, r.max) for name, r in profile.items() if name != axis]) for profile in space.profiles}) > 1:
		return 0, "the profiles differ in more than the batch size"
	for case in cases:
		for name, array in case.expected.items():
			if array.shape[:1] != next(iter(case.inputs.values())).shape[:1]:
				return 0, f"the first axis of {name} is not the batch"
	return (0, problem) if (problem := _mixing(files, manifest)) else (reached, None)


def unpoisoned(files: Files, manifest: Manifest) -> ir.Model:
	"""Returns the export's graph with the outputs that its manifest lists."""
	model = read_onnx(files.onnx).model
	if manifest.truncated:
		remove_poison(model)
	return model


def _mixing(files: Files, manifest: Manifest) -> str | None:
	"""Returns None if the graph shows that each request gets the rows that it would get alone, or else why not."""
	model = unpoisoned(files, manifest)
	space = manifest.space
	try:
		outputs = independent_rows(model, space, {spec.name: 0 for spec in space.inputs})
	except RowsMayMix as error:
		return f"one could change the answer to another: {error}"
	for value, rows in zip(model.graph.outputs, outputs):
		if rows != Rows(axis=0, one_each=True):
			return f"the first axis of {value.name} is not known to be the batch"
	return None
