"""Finds the blocks of a graph that may have other forms, and cuts one out at the usual shapes."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from ..graph.edit import HEAVY, argument, constant, floats, operand, subgraphs
from ..passes.tidy import tidy
from .convolutions import cuts_patches
from .match import TO_FIRST, TO_LAST, before, made_by, norm

Block = list[ir.Node]
Known = np.ndarray | tuple[int, ...]
Usual = Mapping[ir.Value, Known]
"""What values are at the usual shapes: an array if that follows from the shapes, and otherwise a shape."""

_LONGEST = 200


def find_blocks(graph: ir.Graph) -> list[Block]:
	"""Returns the innermost residual blocks with a matrix product, and the convolutions that cut patches."""
	places = {node: place for place, node in enumerate(graph)}
	blocks = []
	taken: set[ir.Node] = set()

	def take(nodes: set[ir.Node]) -> None:
		if not nodes & taken and not any(map(subgraphs, nodes)):
			taken.update(nodes)
			blocks.append(sorted(nodes, key=places.__getitem__))

	for node in graph:
		for skip in floats(node.inputs) if node.op_type == "Add" else ():
			nodes = _between(skip, node, places)
			if any(inner.op_type == "MatMul" for inner in nodes):
				last = _past_norm(node.outputs[0], places).producer() if norm(skip) else node
				take(_between(skip, last or node, places))
	for node in filter(cuts_patches, graph):
		found = norm(before(operand(node), TO_FIRST) or operand(node))
		start = (before(found.x, TO_LAST) or found.x) if found else operand(node)
		end = _past_views(node.outputs[0])
		end = _past_views(_past_norm(end, places))
		take(_between(start, end.producer() or node, places) - taken)
	return [block for block in blocks if block]


def _between(start: ir.Value, end: ir.Node, places: Mapping[ir.Node, int]) -> set[ir.Node]:
	"""Returns the nodes on the ways from `start` to `end`, or none if there are too many."""
	after: set[ir.Node] = set()
	pending = [] if start.is_initializer() else list(start.consumers())
	while pending and len(after) <= _LONGEST:
		if (node := pending.pop()) not in after and places.get(node, math.inf) <= places[end]:
			after.add(node)
			pending += node.successors()
	found = {end} & after if not pending else set()
	for node in sorted(after, key=places.__getitem__, reverse=True):
		if found.intersection(node.successors()):
			found.add(node)
	return found


def _past_views(value: ir.Value) -> ir.Value:
	users = value.consumers()
	is_view = len(users) == 1 and users[0].op_type in ("Reshape", "Transpose")
	return _past_views(users[0].outputs[0]) if is_view else value


def _past_norm(value: ir.Value, places: Mapping[ir.Node, int]) -> ir.Value:
	"""Returns the result of the norm of `value`, or `value` if it has none."""
	end = step = value
	for _ in range(10):  # the parts of a norm
		if users := [user for user in step.consumers() if user in places]:
			step = min(users, key=places.__getitem__).outputs[0]
			end = step if (found := norm(step)) and found.x is value else end
	return end


def inputs_of(block: Block) -> list[ir.Value]:
	"""Returns the values, other than constants, that the block reads from outside."""
	values = (value for node in block for value in node.inputs if value and not value.is_initializer())
	return [value for value in dict.fromkeys(values) if value.producer() not in block]


def at_usual_shapes(model: ir.Model, blocks: Iterable[Block], shapes: Mapping[str, Sequence[int]]) -> Usual:
	"""Works out the blocks' inputs and their layers' results for the graph's input `shapes`, where it can."""
	values = [v for block in blocks for v in (*inputs_of(block), *(n.outputs[0] for n in block if n.op_type in HEAVY))]
	seen = values = list(dict.fromkeys(values))
	if not all(value.shape is not None and value.shape.is_static() for value in (*values, *model.graph.inputs)):
		fixed = model.clone()
		named = ir.convenience.create_value_mapping(fixed.graph)
		fixed.graph.outputs.clear()
		for value in values:
			fixed.graph.append(node := ir.node("Identity", [named[str(value.name)]]))
			fixed.graph.outputs.append(node.outputs[0])
		for value in fixed.graph.inputs:
			value.shape = ir.Shape(shapes[str(value.name)])
		_infer(fixed)
		seen = list(fixed.graph.outputs)
	usual: dict[ir.Value, Known] = {}
	for value, known in zip(values, seen):
		while (copy := made_by(known, "Identity")) is not None:
			known = operand(copy)
		if (array := constant(known)) is not None:
			usual[value] = array
		elif known.shape is not None and known.shape.is_static():
			usual[value] = known.shape.numpy()
	return usual


def _infer(model: ir.Model) -> None:
	for node in model.graph:
		for value in node.outputs:
			value.shape = value.shape if value.shape is not None and value.shape.is_static() else None
	optimizer.fold_constants(model, onnx_shape_inference=True, output_size_limit=2**20)


def products(block: Block, usual: Usual) -> int:
	"""Counts the multiplications by weights in one run of the block."""
	count = 0
	for node in block:
		shape = usual.get(node.outputs[0])
		weight = constant(argument(node, 1)) if node.op_type in HEAVY else None
		if weight is not None and isinstance(shape, tuple):
			count += math.prod(shape) * weight.size // max(shape[1 if node.op_type == "Conv" else -1], 1)
	return count


def digest(block: Block, usual: Usual) -> str:
	"""Returns a digest of the block's structure and shapes, which leaves out names and weights."""
	numbers = {value: n for n, value in enumerate([*inputs_of(block), *(v for node in block for v in node.outputs)])}

	def describe(value: ir.Value | None) -> object:
		if value is None:
			return None
		known = usual.get(value, constant(value))
		if isinstance(known, np.ndarray):
			known = known.shape if floats([value]) else known.tolist()
		return numbers.get(value), str(value.dtype), known

	parts = [(n.op_type, sorted(map(str, n.attributes.items())), list(map(describe, n.inputs))) for n in block]
	return hashlib.sha256(repr(parts).encode()).hexdigest()


def cut(model: ir.Model, block: Block) -> ir.Model:
	"""Returns a copy of the block as a model, whose inputs are those of `inputs_of`."""
	results = [value for node in block for value in node.outputs]
	outputs = [v for v in floats(results) if v.is_graph_output() or not set(block).issuperset(v.consumers())]
	weights = dict.fromkeys(value for node in block for value in node.inputs if value and value.is_initializer())
	view = ir.GraphView(
		inputs_of(block),
		outputs,
		nodes=block,
		initializers=list(weights),
		opset_imports=model.opset_imports,
		name="block",
	)
	return ir.Model(view.clone(), ir_version=model.ir_version)


def fix_shapes(piece: ir.Model, inputs: Sequence[Known]) -> None:
	"""Gives each input of a piece its usual shape, or makes it the constant that it is there."""
	for value, known in zip(list(piece.graph.inputs), inputs):
		value.shape = ir.Shape(known if isinstance(known, tuple) else known.shape)
		if isinstance(known, np.ndarray):
			piece.graph.inputs.remove(value)
			value.const_value = ir.tensor(known)
			piece.graph.register_initializer(value)
	_infer(piece)
	tidy(piece)
