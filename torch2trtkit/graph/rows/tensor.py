"""What is known of one tensor, and the steps that the rules for operators share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from . import sizes
from .sizes import UNBOUNDED, Bounds, Size

MOST_VALUES = 32
"""The elements of a tensor of up to this many are followed one by one, as it may hold sizes."""
MIXES = "works across the rows of the batch"
BY_PLACE = "treats the rows of the batch by their place in it"
BY_SIZE = "depends on the size of the batch"


class NotShown(Exception):
	"""Reports that independence could not be shown. `reason` continues a sentence that starts with the operator."""

	def __init__(self, reason: str, node: ir.Node | None = None) -> None:
		super().__init__(reason)
		self.reason = reason
		self.node = node


@dataclass(frozen=True, eq=False)
class Tensor:
	"""Describes a tensor that is either shared by all rows of the batch, or made of one part for each row.

	A shared tensor has no `axis`. The batch has no part in its shape, and none in its elements unless `values` says so.
	Otherwise `axis` is [outer, batch, inner] made one, and the part of row b is `f(input row b) + b * step`, where
	`f` depends neither on b nor on the batch size.
	"""

	shape: tuple[Size, ...]
	dtype: ir.DataType
	axis: int | None = None
	outer: Size | None = 1
	"""None if the tensor is constant along `axis`, so that it fits any order of rows."""
	step: Size = 0
	"""Not 0 only for indices that point into each row's own part of a table."""
	bounds: Bounds = UNBOUNDED
	"""Of the elements, less `b * step`."""
	values: np.ndarray | None = None
	"""The elements of a small shared tensor, as sizes."""
	constant: ir.TensorProtocol | None = None
	problem: NotShown | None = None
	"""If there is one, only the shape holds."""
	columns: tuple[Tensor, ...] = ()
	"""The parts, with steps of their own, that were joined along the last axis as indices for GatherND or ScatterND."""

	@property
	def rank(self) -> int:
		"""Returns the number of axes."""
		return len(self.shape)


@dataclass
class Call:
	"""Holds a node and what is known of its inputs."""

	node: ir.Node
	inputs: list[Tensor | None]
	opset: int
	batch: Size

	def __getitem__(self, index: int) -> Tensor:
		if (tensor := self.get(index)) is None:
			raise NotShown("lacks an input")
		return tensor

	def get(self, index: int) -> Tensor | None:
		"""Returns an optional input, or None if it is absent."""
		return self.inputs[index] if index < len(self.inputs) else None

	@property
	def given(self) -> list[Tensor]:
		"""Returns the inputs that are present."""
		return [tensor for tensor in self.inputs if tensor is not None]

	def attribute(self, name: str, default: Any = None) -> Any:
		"""Returns an attribute of the node."""
		return self.node.attributes[name].value if name in self.node.attributes else default

	def axis(self, default: int = 0) -> int:
		"""Returns the `axis` attribute, counted from the front of the first input."""
		axis = self.attribute("axis", default)
		return axis + self[0].rank if axis < 0 else axis

	def sizes(self, index: int, name: str = "") -> list[Size] | None:
		"""Returns the numbers of an input, or of the attribute that older opsets have in its place.

		None with neither.
		"""
		if (tensor := self.get(index)) is None:
			return None if self.attribute(name) is None else [int(n) for n in np.ravel(self.attribute(name))]
		if tensor.values is not None:
			return list(tensor.values.flat)
		if tensor.constant is not None and tensor.dtype.is_integer():
			return tensor.constant.numpy().ravel().tolist()
		raise NotShown("takes its sizes from the data")

	def axes(self, index: int, rank: int) -> list[int] | None:
		"""Returns the `axes` input or attribute, counted from the front of `rank` axes."""
		if (given := self.sizes(index, "axes")) is None:
			return None
		if not all(isinstance(axis, int) for axis in given):
			raise NotShown("has axes that are computed at run time")
		return [axis % rank for axis in given if isinstance(axis, int)]

	def each(self, length: Size) -> Size:
		"""Returns how much of an axis belongs to each row."""
		share = sizes.quotient(length, self.batch)
		if share is None or sizes.is_batched(share):
			raise NotShown("makes an axis that does not hold the same amount for each row of the batch")
		return share

	def inner(self, tensor: Tensor) -> Size | None:
		"""Returns how many neighbours on the batch axis belong to one row, if that is known."""
		assert tensor.axis is not None
		return sizes.quotient(self.each(tensor.shape[tensor.axis]), 1 if tensor.outer is None else tensor.outer)

	def aligned(self, tensors: Iterable[Tensor]) -> Size | None:
		"""Returns the `outer` of tensors whose batch axes meet, and so are of one length.

		Their rows must be in one order.
		"""
		ordered = [tensor for tensor in tensors if tensor.outer is not None]
		for a, b in pairwise(ordered):
			if a.outer != b.outer and (self.inner(a) is None or self.inner(a) != self.inner(b)):
				raise NotShown("pairs the rows of the batch with other rows")
		return ordered[0].outer if ordered else None

	def require_shared(self, start: int) -> None:
		"""Raises unless the inputs from `start` on, which are weights or settings, are shared by all rows."""
		if any(tensor is not None and tensor.axis is not None for tensor in self.inputs[start:]):
			raise NotShown("takes its weights or settings from the rows of the batch")

	@cached_property
	def inferred(self) -> list[tuple[tuple[Size, ...] | None, ir.DataType]]:
		"""Returns the shape and type of each output by ONNX's inference.

		A size that it does not find is taken as unbatched.
		"""
		named = {f"input{index}": tensor for index, tensor in enumerate(self.inputs) if tensor is not None}
		labels = {size: f"size{n}" for n, size in enumerate(size for tensor in self.given for size in tensor.shape)}
		proto = onnx.helper.make_node(
			self.node.op_type,
			["" if tensor is None else f"input{index}" for index, tensor in enumerate(self.inputs)],
			[f"output{index}" for index in range(len(self.node.outputs))],
		)
		proto.attribute.extend(map(ir.serde.serialize_attribute, self.node.attributes.values()))
		types = {
			name: onnx.helper.make_tensor_type_proto(t.dtype, [n if isinstance(n, int) else labels[n] for n in t.shape])
			for name, t in named.items()
		}
		data = {name: known for name, tensor in named.items() if (known := _as_proto(tensor)) is not None}
		try:
			schema = onnx.defs.get_schema(self.node.op_type, self.opset)
			found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
		except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
			raise NotShown("has a result of unknown shape") from error
		by_label = {label: size for size, label in labels.items()}
		results = []
		for name in proto.output:
			kind = found.get(name, onnx.TypeProto()).tensor_type
			shape = tuple(
				dim.dim_value if dim.HasField("dim_value") else by_label.get(dim.dim_param, sizes.any_length())
				for dim in kind.shape.dim
			)
			results.append((shape if kind.HasField("shape") else None, ir.DataType(kind.elem_type)))
		return results

	def results(self, like: Tensor | None = None, axis: int | None = None) -> list[Tensor]:
		"""Returns the inferred outputs, with the rows of `like` on `axis`, or else on its own axis."""
		results = []
		for shape, dtype in self.inferred:
			if shape is None:
				raise NotShown("has a result of unknown shape")
			if like is None or like.axis is None:
				results.append(Tensor(shape, dtype))
			else:
				place = like.axis if axis is None else axis
				results.append(Tensor(with_size(shape, place, like.shape[like.axis]), dtype, place, like.outer))
		return results


Rule = Callable[[Call], Tensor | Sequence[Tensor]]
"""Gives what is known of a node's outputs, or raises NotShown."""


def _as_proto(tensor: Tensor) -> onnx.TensorProto | None:
	if tensor.constant is not None and tensor.constant.size <= MOST_VALUES:
		return ir.serde.serialize_tensor(tensor.constant)
	if tensor.values is not None and all(isinstance(value, int) for value in tensor.values.flat):
		return onnx.numpy_helper.from_array(tensor.values.astype(tensor.dtype.numpy()))
	return None


def with_size(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
	"""Returns `shape` with another size on one axis."""
	return (*shape[:axis], size, *shape[axis + 1 :])


def moved(tensor: Tensor, shape: Iterable[Size], axis: int | None, **changes: Any) -> Tensor:
	"""Returns a tensor of elements of `tensor`, with its rows on `axis`."""
	return replace(tensor, shape=tuple(shape), axis=axis, values=None, constant=None, columns=(), **changes)


def of_values(values: Any, dtype: ir.DataType) -> Tensor:
	"""Returns a shared tensor of these sizes."""
	array = np.array(values, object)
	return Tensor(array.shape, dtype, bounds=sizes.hull(map(sizes.bounds, array.flat)), values=array)


def of_constant(constant: ir.TensorProtocol) -> Tensor:
	"""Returns what is known of a weight. Large ones of floats are not read."""
	tensor = Tensor(tuple(constant.shape.numpy()), constant.dtype, constant=constant)
	integral = constant.dtype in (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.BOOL)
	if not (integral or (constant.dtype.is_floating_point() and constant.size <= 2**16)):
		return tensor
	array = constant.numpy().astype(np.int64 if integral else np.float64)
	if array.size and not np.isnan(array).any():
		tensor = replace(tensor, bounds=(array.min().item(), array.max().item()))
	if array.size > MOST_VALUES:
		return tensor
	values = [
		int(n) if integral or (abs(n) <= 2**24 and n.is_integer()) else sizes.unknown(n.hex(), whole=False)
		for n in array.ravel().tolist()
	]
	return replace(tensor, values=np.array(values, object).reshape(array.shape))


def with_values(tensor: Tensor) -> Tensor:
	"""Names the elements of a small shared tensor, so that it can stand beside the batch size in a list of sizes."""
	count = sizes.product(tensor.shape)
	fixed = [size for size in tensor.shape if isinstance(size, int)]
	if tensor.values is not None or len(fixed) < tensor.rank or not sizes.at_least(MOST_VALUES, count):
		return tensor
	whole = not tensor.dtype.is_floating_point()
	low, high = tensor.bounds
	same = low == high and abs(low) <= 2**24 and low == int(low)
	values = [int(low) if same else sizes.unknown(limits=tensor.bounds, whole=whole) for _ in np.ndindex(*fixed)]
	return replace(tensor, values=np.array(values, object).reshape(fixed))


def holds_batch_size(tensor: Tensor) -> bool:
	"""Returns whether any element of a shared tensor depends on the batch size."""
	return tensor.values is not None and any(map(sizes.is_batched, tensor.values.flat))
