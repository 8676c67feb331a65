"""A batch size that a file has baked in. The file is then the reference one batch at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..artifact.vectors import Arrays
from ..errors import ExportError
from ..graph.edit import constant
from ..spec.shapes import ShapeSpace
from .ranges import Declared


@dataclass(frozen=True)
class Batch:
	"""The only batch size at which a file works, and the inputs' batch axes."""

	size: int
	axes: dict[str, int]
	"""The axis of each input that has one."""
	space: ShapeSpace
	"""The shapes at which the file is to work."""

	def count(self, inputs: Arrays) -> int:
		"""Returns the batch size of `inputs`."""
		name, axis = next(iter(self.axes.items()))
		return inputs[name].shape[axis]

	def pick(self, inputs: Arrays, items: np.ndarray) -> Arrays:
		"""Returns the rows `items` of each batched input, wrapping around at the end. Other inputs stay whole."""
		return {
			name: a.take(items, self.axes[name], mode="wrap") if name in self.axes else a for name, a in inputs.items()
		}

	def chunks(self, inputs: Arrays) -> Iterator[Arrays]:
		"""Splits the inputs into batches of the file's size. The last is filled up with the first rows."""
		return (self.pick(inputs, np.arange(self.size) + start) for start in range(0, self.count(inputs), self.size))

	def join(self, stacked: np.ndarray, axis: int | None, count: int) -> np.ndarray:
		"""Joins an output of all the chunks along its batch `axis`, and keeps the part for the first `count` rows.

		An output with no batch axis must be the same for each chunk. Otherwise it stays stacked, and fails its check.
		"""
		if axis is None:
			return stacked[0, ...] if (stacked == stacked[0]).all() else stacked
		return np.concatenate(stacked, axis).take(range(stacked.shape[axis + 1] * count // self.size), axis)

	def tie(self, space: ShapeSpace) -> ShapeSpace:
		"""Returns `space` with the batch axes of all the inputs tied."""
		sizes = [spec.shape[self.axes[spec.name]] for spec in space.inputs if spec.name in self.axes]
		first, *others = dict.fromkeys(sizes)
		for other in others:
			space = space.tie(str(first), str(other))
		return space


def _ranges(space: ShapeSpace) -> dict[tuple[str, int], set[tuple[int, ...]]]:
	corners = space.corners()
	return {
		(spec.name, index): {(n, *(shape[index] for shape in shapes[spec.name])) for n, shapes in enumerate(corners)}
		for spec in space.inputs
		for index in range(len(spec.shape))
	}


def stated_batch(declared: Declared, space: ShapeSpace) -> Batch | None:
	"""Returns the batch size that the file's inputs fix, if `space` asks for another, and otherwise None.

	Raises if `space` differs from the file in any other fixed size.
	"""
	ranges = _ranges(space)
	fixed = {
		(n, i): size for n, shape in declared.items() for i, size in enumerate(shape or ()) if isinstance(size, int)
	}
	changed = [p for p, size in fixed.items() if any(set(bounds[1:]) != {size} for bounds in ranges[p])]
	first = next((place for place in changed if place[1] == 0), None)
	axes = {}
	for name, index in changed:
		alike = first and (fixed[name, index], ranges[name, index]) == (fixed[first], ranges[first])
		if not alike or name in axes:
			raise ExportError(
				f"axis {index} of {name} is fixed at {fixed[name, index]} in the file.",
				remedy="Only the batch size can be changed. Ask for that size, or export the file with a dynamic one.",
			)
		axes[name] = index
	if first is None:
		return None
	more = {name: 0 for (name, index), own in ranges.items() if not index and own == ranges[first] and name not in axes}
	return Batch(fixed[first], axes | more, space)


def hidden_batches(graph: ir.Graph, declared: Declared, space: ShapeSpace) -> Iterator[Batch]:
	"""Yields the batch sizes that a file may have baked in although it calls its first axis dynamic.

	They are 1, and the most common first sizes in its Reshape nodes.
	"""
	ranges = _ranges(space)
	free: Mapping[str, object] = {
		name: ranges[name, 0]
		for name, shape in declared.items()
		if (name, 0) in ranges and not (shape and isinstance(shape[0], int))
	}
	axes = {name: 0 for name, own in free.items() if own == next(iter(free.values()))}
	targets = [constant(node.inputs[1]) for node in graph if node.op_type == "Reshape"]
	sizes = Counter(int(target[0]) for target in targets if target is not None and target.size and 0 < target[0] <= 256)
	for size in dict.fromkeys([1, *(size for size, _ in sizes.most_common(3))]) if axes else ():
		yield Batch(size, axes, space)
