"""The rules that leave a node in float32 before any error is measured."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from ..graph import edit
from ..graph.edit import HEAVY, RECURRENT, floats
from ..graph.flow import closure
from ..spec.state import StateSpec
from .ranges import Ranges

OVERFLOW = float(np.finfo(np.float16).max)
LARGEST = OVERFLOW / 4
"""A quarter of fp16's range, to leave room for inputs that were not measured."""
SMALLEST = float(np.finfo(np.float16).tiny)

# The inputs that hold sizes or coordinates. fp16 cannot count past 2048.
_COORDINATES = {"GridSample": (1,), "NonMaxSuppression": (0,), "Range": (0, 1, 2), "Resize": (1, 2), "RoiAlign": (1,)}
# An epsilon or a mask keeps its meaning through the first set of operators, and matters at the second.
_CARRIERS = {"Add", "Cast", "Clip", "Concat", "Expand", "Identity", "Max", "Min", "Mul", "Neg", "Reshape", "Slice"}
_CARRIERS |= {"Sqrt", "Squeeze", "Sub", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"}
_BLENDING = {"Concat", "Mul", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_SENSITIVE = {"Div": 1, "Log": 0, "LogSoftmax": 0, "Pow": 0, "Reciprocal": 0, "Softmax": 0}
_ACCUMULATING = {"Add", "Sub", "Mul", "Div", "Sum", "Pow"}


def nodes_to_keep(graph: ir.Graph, ranges: Ranges | None, exact: Collection[str] = ()) -> dict[ir.Node, str]:
	"""Returns the nodes to leave in float32, each with the reason. `exact` names the outputs that hold boxes or scores.

	bfloat16 has the range of float32, and passes no `ranges`.
	"""
	kept = {node: node.metadata_props[edit.KEEP_FP32] for node in graph if edit.KEEP_FP32 in node.metadata_props}
	for node in _of_boxes(graph, [value for value in graph.outputs if value.name in exact]):
		kept.setdefault(node, "boxes and their scores")
	for node in graph:
		for peak in _peaks(node, ranges.peak) if ranges else ():
			if not _fits(peak) and not (peak < SMALLEST and ranges and _is_lost_in_a_sum(node, ranges)):
				kept.setdefault(node, f"values of magnitude {peak:.3g}")
		for peak in _peaks(node, ranges.probed) if ranges else ():
			if peak > OVERFLOW:  # with no room to spare, as the probes reach the end of their scale
				kept.setdefault(node, f"values of magnitude {peak:.3g} on a probe, for want of real samples")
		if node.op_type == "CumSum":
			kept.setdefault(node, "a running sum")
		if node.op_type in RECURRENT and edit.argument(node, 4) is not None:
			kept.setdefault(node, "a packed sequence, which TensorRT's parser pads with float32 zeros")
	for node in _guarded(graph, ranges) if ranges else ():
		kept.setdefault(node, "an epsilon or mask outside fp16's range")
	for node in (*_from_integers(graph), *_to_coordinates(graph)):
		kept.setdefault(node, "shape or index arithmetic")
	return kept


def _peaks(node: ir.Node, peak_of: Callable[[ir.Value], float]) -> Iterator[float]:
	"""Also of the sum inside a norm, which TensorRT holds in the node's type."""
	yield from map(peak_of, floats((*node.inputs, *node.outputs)))
	if node.op_type in ("ReduceL2", "ReduceLogSumExp") and floats(node.outputs):
		peak = peak_of(node.outputs[0])
		yield peak * peak if node.op_type == "ReduceL2" else math.exp(min(peak, 100))


def _fits(peak: float) -> bool:
	return peak == 0 or SMALLEST <= peak <= LARGEST


def _is_lost_in_a_sum(node: ir.Node, ranges: Ranges) -> bool:
	"""Whether a node only makes or adds a term that is far below the rounding of its sum, as a small bias does.

	An epsilon can be such a term too, but `_guarded` keeps it.
	"""
	if node.op_type not in ("Add", "Mul", *HEAVY) or not floats(node.outputs):
		return False
	result = node.outputs[0]
	if node.op_type != "Mul":
		terms = [value for value in floats(node.inputs) if not _fits(ranges.peak(value))]
		are_terms = all(_is_bias(value, node) or (node.op_type == "Add" and value.producer()) for value in terms)
		are_lost = all(ranges.peak(value) <= ranges.peak(result) * 2**-14 for value in terms)
		return are_terms and are_lost and _fits(ranges.peak(result))
	is_summed = all(user.op_type == "Add" and _is_lost_in_a_sum(user, ranges) for user in result.consumers())
	return is_summed and ranges.peak(result) < SMALLEST and not result.is_graph_output()


def _is_bias(value: ir.Value, node: ir.Node) -> bool:
	if node.op_type == "Add":
		return value.is_initializer() and any(source.op_type == "MatMul" for source in node.predecessors())
	return node.op_type in ("Conv", "ConvTranspose", "Gemm") and value is edit.argument(node, 2)


def _upstream(start: Iterable[ir.Value], within: set[ir.Node]) -> set[ir.Node]:
	"""The nodes of `within` that lead to `start` without leaving it."""
	values = closure(start, lambda value: floats(node.inputs) if (node := value.producer()) in within else ())
	return within.intersection(value.producer() for value in values)


def _guarded(graph: ir.Graph, ranges: Ranges) -> set[ir.Node]:
	"""The path from a constant such as 1e-12 or -1e9 to the division or softmax that it is there for.

	Measuring misses these: the constant may have no effect on any input that was tried.
	"""
	carriers: set[ir.Node] = set()

	def marked(value: ir.Value) -> bool:
		return value.producer() in carriers or (value.is_initializer() and not _fits(ranges.peak(value)))

	ends = {}
	for node in graph:
		if node.op_type in _CARRIERS and any(map(marked, floats(node.inputs))):
			carriers.add(node)
		elif node.op_type in _SENSITIVE and marked(value := edit.operand(node, _SENSITIVE[node.op_type])):
			ends[node] = value
	return {*ends, *_upstream(ends.values(), carriers)}


def _from_integers(graph: ir.Graph) -> Iterator[ir.Node]:
	"""Float arithmetic on sizes, positions and integer inputs, until it meets activations or a layer of weights."""
	exact: set[ir.Value] = set()
	for node in graph:
		inputs = floats(node.inputs)
		starts = node.op_type == "Range" or (node.op_type == "Cast" and edit.operand(node).dtype in edit.INTEGERS)
		continues = any(value in exact for value in inputs) and all(v in exact or v.is_initializer() for v in inputs)
		if starts or (continues and not _has_weights(node)):
			if node.op_type not in ("Sin", "Cos"):  # their results are no longer positions
				exact.update(node.outputs)
			yield node


def _has_weights(node: ir.Node) -> bool:
	"""Whether a node is a layer, unlike the outer product of positions and frequencies in a rotary embedding."""
	weights = [value.shape for value in floats(node.inputs) if value.is_initializer() and value.shape is not None]
	return node.op_type in HEAVY and any(sum(size != 1 for size in shape) > 1 for shape in weights)


def _to_coordinates(graph: ir.Graph) -> set[ir.Node]:
	"""Float arithmetic that ends as an integer, a size or a coordinate, back to the last heavy layer."""
	ends = set()
	values = []
	for node in graph:
		rounds = node.op_type in ("Ceil", "Floor", "Round") or (
			node.op_type == "Cast" and node.outputs[0].dtype in edit.INTEGERS
		)
		indices = (0,) if rounds else _COORDINATES.get(node.op_type, ())
		values += floats(edit.argument(node, index) for index in indices)
		values += floats(node.inputs if edit.COORDINATES in node.metadata_props else ())
		if indices and node.op_type != "Resize":  # whose scales stay float32 whatever its data is
			ends.add(node)
	return ends | _upstream(values, {node for node in graph if node.op_type not in HEAVY})


def _of_boxes(graph: ir.Graph, outputs: list[ir.Value]) -> list[ir.Node]:
	"""The arithmetic from the last heavy layers to `outputs`, and all that follows from it until it meets features."""
	found = _upstream(outputs, {node for node in graph if node.op_type not in HEAVY})
	neutral: set[ir.Node] = set()  # made of constants, integers and conditions, but not features of uint8 frames
	for node in graph:
		sources = {value.producer() for value in floats(node.inputs) if not value.is_initializer()}
		if not _has_weights(node) and all(source in found or source in neutral for source in sources):
			(found if sources & found else neutral).add(node)
	found |= _upstream((value for node in found for value in floats(node.inputs)), neutral)
	for node in reversed(graph):  # weights that only blend features become half early, which lets their region be half
		users = {user for value in node.outputs for user in value.consumers()}
		if node.op_type in _BLENDING and not users & found and not any(v.is_graph_output() for v in node.outputs):
			found.discard(node)
	return [node for node in graph if node in found]


def keep_state_exact(graph: ir.Graph, specs: tuple[StateSpec, ...]) -> None:
	"""Marks the way from each state to its next value for float32, where rounding errors would add up over the calls.

	A sum can also grow without bound, so what is computed from one stays in float32 up to the next layer.
	"""
	values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
	for spec in specs:
		reached = {values[spec.input]}
		downstream = []
		for node in graph:
			if node.op_type not in HEAVY and reached.intersection(floats(node.inputs)):
				reached.update(node.outputs)
				downstream.append(node)
		needed = {values[spec.output]}
		cycle = []
		for node in reversed(downstream):
			if needed.intersection(node.outputs):
				needed.update(floats(node.inputs))
				cycle.append(node)
		accumulates = spec.kind == "attribute" and any(node.op_type in _ACCUMULATING for node in cycle)
		for node in downstream if accumulates else cycle:
			node.metadata_props.setdefault(edit.KEEP_FP32, "state that later calls build on")
