"""A file's inputs and outputs, and its notes on the shapes between them."""

import math
import re
from dataclasses import replace

import onnx_ir as ir

from ..errors import ExportError
from ..graph.edit import INT64, constant, infer_shapes
from ..provenance import source
from ..spec.axes import Axis
from ..spec.shapes import DTYPES, Shape, ShapeSpace, TensorSpec
from ..spec.size_limits import MOST_ELEMENTS, SMALLER

_DTYPES = (*DTYPES, "int8", "int16")


def first_few(names: list[str | None]) -> str:
	"""Lists the first three names for a message, and counts the rest."""
	return ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")


def true_inputs(graph: ir.Graph) -> list[ir.Value]:
	"""Returns the graph's inputs, without the weights that some exporters list among them."""
	return [value for value in graph.inputs if value.name not in graph.initializers]


def declared_shape(value: ir.Value) -> Shape | None:
	"""Returns the shape that the file states for a value, or None if it does not even state the rank.

	A dynamic size is its name, or None if it has no real one.
	"""

	def size(dim: int | ir.SymbolicDim) -> int | str | None:
		if isinstance(dim, int):
			return dim if dim > 0 else None
		return dim.value if dim.value and not re.fullmatch(r"\W*|-?\d+|None|(?i:unknown)", dim.value) else None

	return None if value.shape is None else tuple(map(size, value.shape))


def dtype_of(value: ir.Value) -> str:
	"""Returns the numpy name of an input's or output's dtype. Raises if an engine cannot take or return it."""
	if not isinstance(value.type, ir.TensorType):
		kind = "of no stated type" if value.type is None else "a sequence, a map or an optional"
	elif value.type.dtype == ir.DataType.UNDEFINED:
		kind = "of no stated type"
	elif (name := value.type.dtype.numpy().name) in _DTYPES:
		return name
	else:
		kind = value.type.dtype.name
	raise ExportError(f"{value.name} is {kind}, but inputs and outputs must be tensors of {', '.join(_DTYPES)}.")


def mend_interface(model: ir.Model) -> list[str]:
	"""Cleans up the graph's lists of inputs and outputs, and returns a line for the report about each change.

	Weights leave the inputs, each output is listed once, and sizes such as -1 become dynamic.
	"""
	graph = model.graph
	repairs = []
	inputs = true_inputs(graph)
	if listed := [value for value in graph.inputs if value not in inputs]:
		repairs.append(f"weights that were also listed as inputs are constants: {first_few([v.name for v in listed])}")
		for value in listed:
			graph.inputs.remove(value)
	if passed := [value.name for value in graph.outputs if value in inputs]:
		raise ExportError(
			f"{first_few(passed)} is both an input and an output, and in an engine each name is one tensor."
		)
	if len(once := list(dict.fromkeys(graph.outputs))) < len(graph.outputs):
		repairs.append("an output that was listed twice is listed once")
		graph.outputs[:] = once
	odd = []
	for value in inputs:
		if (shape := declared_shape(value)) is not None and value.shape is not None:
			written = [dim if isinstance(dim, int) else dim.value for dim in value.shape]
			odd += [value.name] if written != list(shape) else []
			value.shape = ir.Shape(shape)
	if odd:
		repairs.append(f'sizes given as -1, 0 or "?" are dynamic, each on its own: {first_few(odd)}')
	return repairs


def renew_shapes(model: ir.Model) -> list[str]:
	"""Infers every shape and type anew from the inputs. Returns a line for the report if the file's were wrong."""
	values = [value for node in model.graph.all_nodes() for value in node.outputs]
	noted = {value: (value.type, declared_shape(value)) for value in values}
	for value in values:
		value.type = value.shape = None
	infer_shapes(model)
	names = {size for value in model.graph.inputs for size in declared_shape(value) or () if isinstance(size, str)}

	def contradicts(stated: Shape | None, found: Shape | None) -> bool:
		if stated is None or found is None:
			return False
		unequal = (b for a, b in zip(stated, found) if isinstance(a, int) and a != b)
		return len(stated) != len(found) or any(isinstance(size, int) or size in names for size in unequal)

	stale = []
	for value, (kind, shape) in noted.items():
		value.type = value.type or kind
		if (kind and kind != value.type) or contradicts(shape, declared_shape(value)):
			stale.append(value.name)
	return [f"notes on shapes or types that the graph contradicts are dropped: {first_few(stale)}"] if stale else []


def set_inputs(model: ir.Model, inputs: tuple[TensorSpec, ...]) -> None:
	"""Gives the graph's inputs these shapes, and infers all the other shapes anew."""
	for value, spec in zip(model.graph.inputs, inputs, strict=True):
		value.shape = ir.Shape(spec.shape)
	for node in model.graph.all_nodes():
		for value in node.outputs:
			value.shape = None
	infer_shapes(model)


def _at(model: ir.Model, space: ShapeSpace, profile: int, corner: str) -> ir.Graph:
	shapes = space.shapes(space.corner(profile, corner))
	set_inputs(copy := model.clone(), tuple(replace(spec, shape=shapes[spec.name]) for spec in space.inputs))
	return copy.graph


def size_range(model: ir.Model, space: ShapeSpace, value: ir.Value, name: str) -> list[int | Axis]:
	"""Returns each size of the value, which is `name` in `model`, as a number or as its range over the profiles."""
	if (shape := value.shape) is not None and shape.is_static():
		return list(shape.numpy())
	ends = (_at(model, space, n, corner) for n in range(len(space.profiles)) for corner in ("opt", "min", "max"))
	seen = [ir.convenience.create_value_mapping(graph)[name].shape for graph in ends]
	is_inner = not all(isinstance(size, int) or str(size) in space.axes for size in shape or ())
	if not (shape and all(s and s.is_static() for s in seen)) or (is_inner and any(map(_may_shrink, model.graph))):
		raise ExportError("has a size whose range is not known")
	axes = zip(shape, zip(*filter(None, seen)))
	return [size if isinstance(size, int) else Axis(min(n), n[0], max(n), str(size)) for size, n in axes]


def _may_shrink(node: ir.Node) -> bool:
	"""Returns whether a size may fall here as the inputs grow, and so peak between their ends."""
	if node.op_type in ("Pad", "Range", "Slice", "Split"):
		return any(value and constant(value) is None for value in node.inputs[node.op_type != "Range" : 2])
	return node.op_type in ("Mod", "Neg", "Sub") and node.outputs[0].dtype == INT64


def check_sizes(model: ir.Model, space: ShapeSpace) -> None:
	"""Raises if shape inference finds a tensor with too many elements for TensorRT at a profile's max."""
	for profile in range(len(space.profiles)):
		for node in _at(model, space, profile, "max").all_nodes():
			for shape in (value.shape for value in node.outputs if value.shape is not None):
				if math.prod(size for size in shape if isinstance(size, int)) > MOST_ELEMENTS:
					raise ExportError(
						f"a tensor would reach {shape}, which is over the limit of 2**31 - 1 elements.",
						source.of_node(node),
						remedy=SMALLER,
					)
