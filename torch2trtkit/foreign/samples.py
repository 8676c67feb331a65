"""The inputs that a file is verified on: the user's, or else made-up ones."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ..errors import ExportError
from ..graph.edit import attribute, constant
from ..inputs.made_up import made_up_inputs
from ..inputs.maker import Tensors
from ..inputs.stream import each_sample, in_batches
from ..spec.shapes import Shapes, unknown_input
from .ranges import Declared

_VIEWS = ("Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def read_samples(samples: Iterable[Any], dtypes: Mapping[str, str], declared: Declared) -> Iterator[Tensors]:
	"""Yields each sample as tensors by input name, in the file's dtypes.

	A sample is a dict by input name, a tuple in the inputs' order, or one array. If the first lacks the batch axis,
	all are rows, and are put into batches of the file's size, or of 1.
	"""
	read = _read(samples, dtypes)
	first = list(itertools.islice(read, 1))
	are_rows = all(len(declared[name] or ()) == tensor.ndim + 1 for row in first for name, tensor in row.items())
	read = itertools.chain((first.pop() for _ in range(len(first))), read)
	batch = next((shape[0] for shape in declared.values() if shape and isinstance(shape[0], int)), 1)
	yield from in_batches(read, dtypes, batch) if are_rows else read


def _read(samples: Iterable[Any], dtypes: Mapping[str, str]) -> Iterator[Tensors]:
	for number, sample in enumerate(each_sample(samples)):
		has_labels = not isinstance(samples, list | tuple) or isinstance(sample, list)
		if not isinstance(sample, Mapping):
			items = sample if isinstance(sample, list | tuple) else [sample]
			if len(items) > len(dtypes) and not has_labels:
				raise ExportError(f"sample {number} has {len(items)} items, and the inputs are: {', '.join(dtypes)}.")
			sample = dict(zip(dtypes, items))
		if missing := [name for name in dtypes if name not in sample]:
			for name in (name for name in sample if name not in dtypes):
				raise unknown_input(name, list(dtypes))
			raise ExportError(f"sample {number} lacks {', '.join(missing)}.")
		yield {name: _tensor(sample[name], dtype, f"{name} of sample {number}") for name, dtype in dtypes.items()}


def _tensor(value: Any, dtype: str, label: str) -> torch.Tensor:
	"""Converts a value to a tensor of `dtype`. Floats may be of any width, and other types must lose nothing."""
	try:
		array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
		with np.errstate(all="ignore"):
			converted = np.array(array, dtype, order="C")
	except (TypeError, ValueError) as error:
		raise ExportError(f"{label} is not an array of {dtype}: {error}.") from None
	if (array.dtype.kind == "f") != (converted.dtype.kind == "f") or not (
		array.dtype.kind == "f" or np.array_equal(array, converted)
	):
		raise ExportError(f"{label} is {array.dtype}, but the file takes {dtype}.")
	return torch.from_numpy(converted)


def made_up(graph: ir.Graph, dtypes: Mapping[str, str], shapes: Shapes) -> Tensors:
	"""Returns random inputs for a graph, with indices that fit the Gather and OneHot nodes that read them."""
	return made_up_inputs(dtypes, shapes, {str(value.name): list(_table_sizes(value)) for value in graph.inputs})


def _table_sizes(value: ir.Value) -> Iterator[int]:
	for node, index in value.uses():
		if node.op_type in _VIEWS and index == 0:
			yield from _table_sizes(node.outputs[0])
		elif node.op_type == "Gather" and index == 1 and (table := constant(node.inputs[0])) is not None:
			yield table.shape[attribute(node, "axis", 0)]
		elif node.op_type == "OneHot" and index == 0 and (depth := constant(node.inputs[1])) is not None:
			yield int(depth.item())
