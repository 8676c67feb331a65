"""Finds the outputs that are decisions: results that jump when a rounded float passes a tie.

A decision ranks floats (argmax, top-k), compares them, or rounds them to whole numbers. Its tail is the way from there
to an output, through operators in which each element follows from a few others.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum

import onnx_ir as ir

from . import edit
from .edit import BOOL, attribute, operand, predecessor
from .exactness import COMPARISONS, LOOKUPS, ROUNDINGS, moves_elements, rounded_values

ELEMENTWISE = {"Abs", "Add", "And", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "Clip"}
ELEMENTWISE |= {"Div", "Exp", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Relu", "Sigmoid", "Sign"}
ELEMENTWISE |= {"Sqrt", "Sub", "Tanh", "Where", "Xor", *COMPARISONS, *ROUNDINGS}
_LONGEST_TAIL = 200
"""In nodes. A longer one is a network of its own."""


class Kind(Enum):
	"""What a decision does with its scores."""

	RANK = "rank"
	SORT = "sort"
	"""A ranking of whole rows, in either direction. Its scores have another shape, and NaN as padding."""
	THRESHOLD = "threshold"
	SIGN = "sign"
	STEP = "step"

	@property
	def ranks(self) -> bool:
		"""Whether the decision gives places along an axis."""
		return self in (Kind.RANK, Kind.SORT)


@dataclass(frozen=True)
class Decision:
	"""A value that jumps with its scores, which are an input of `reader`."""

	kind: Kind
	result: ir.Value
	reader: ir.Node
	index: int = 0
	against: ir.Value | None = None
	"""The threshold, if it is not 0."""
	axis: int = -1
	largest: bool = True
	labels: ir.Value | None = None
	"""What a ranking gives for each place along its axis, if not the place itself."""
	softmax: ir.Node | None = None
	"""The node that made a ranking's scores. Among small probabilities, only its logits tell a near tie."""

	@property
	def scores(self) -> ir.Value:
		"""The floats that the decision is made from."""
		return operand(self.reader, self.index)


@dataclass(frozen=True)
class Tail:
	"""How one output follows from decisions."""

	output: ir.Value
	decisions: dict[ir.Value, Decision]
	"""By their results."""
	followed: frozenset[ir.Value]
	"""The values after the decisions, up to the output."""
	given: tuple[ir.Value, ...]
	"""The values from which the decisions and the followed values can be worked out."""
	graded: tuple[Decision, ...]
	"""The decisions whose scores have errors that the output would not show."""
	is_discrete: bool
	"""Whether the output holds labels, of which a neighbour is as wrong as any other, and no rounded quantities."""


def find_tails(graph: ir.Graph, outputs: Collection[str]) -> list[Tail]:
	"""Returns the tail of each of the named outputs that follows from decisions. Branches and loops are not entered."""
	rounded = rounded_values(graph)
	decisions: dict[ir.Value, Decision] = {}
	decided: set[ir.Value] = set()
	for node in graph:
		if node.domain != "":
			continue
		if (decision := _decision(node)) and decision.scores in rounded:
			decisions[decision.result] = decision
			decided.add(decision.result)
		elif decision and decision.against in rounded:
			decisions[decision.result] = Decision(decision.kind, decision.result, node, 1, decision.scores)
			decided.add(decision.result)
		elif _follows(node, decided):
			decided.update(node.outputs)
	ends = (value for value in graph.outputs if value.name in outputs and value in decided)
	return [tail for end in ends if (tail := _tail(graph, end, decisions, decided, is_rounded=end in rounded))]


def _decision(node: ir.Node) -> Decision | None:
	"""Returns the decision that a node would make if its operands were rounded floats."""
	operator = node.op_type
	result = node.outputs[-1]
	if operator in ("ArgMax", "ArgMin"):
		return _ranking(result, node, attribute(node, "axis", 0), largest=operator == "ArgMax")
	if operator == "TopK":
		return _ranking(result, node, attribute(node, "axis", -1), largest=bool(attribute(node, "largest", 1)))
	if operator == "ReduceMin":
		return _first_extreme(node)
	if operator == "ScatterElements" and result.dtype in edit.INTEGERS:
		return _stable_sort(node)
	if operator in COMPARISONS:
		return Decision(Kind.THRESHOLD, result, node, against=operand(node, 1))
	if operator == "Cast" and result.dtype == BOOL:
		return Decision(Kind.THRESHOLD, result, node)
	if operator in ROUNDINGS or (operator == "Cast" and result.dtype and result.dtype.is_integer()):
		return Decision(Kind.STEP, result, node)
	return Decision(Kind.SIGN, result, node) if operator == "Sign" else None


def _ranking(result: ir.Value, node: ir.Node, axis: int, *, largest: bool) -> Decision:
	is_best = node.op_type == "ArgMax"  # whose probability is never small
	softmax = None if is_best else predecessor(node, "Softmax")
	return Decision(Kind.RANK, result, node, axis=axis, largest=largest, softmax=softmax)


def _first_extreme(node: ir.Node) -> Decision | None:
	"""Recognises the argmax of a vector, which is written as the least place at which it equals its extreme."""
	where = predecessor(node, "Where")
	equal = predecessor(predecessor(where, "Or") or where, "Equal")  # the Or adds a test for NaN
	extreme = predecessor(equal, "ReduceMax", "ReduceMin", index=1)
	if not (where and equal and extreme) or operand(extreme) is not operand(equal):
		return None
	axes = edit.constant(edit.argument(node, 1)) if edit.argument(node, 1) else attribute(node, "axes", [-1])
	if axes is None or list(axes) != [-1]:
		return None
	return Decision(Kind.RANK, node.outputs[0], equal, largest=extreme.op_type == "ReduceMax", labels=operand(where, 1))


def _stable_sort(node: ir.Node) -> Decision | None:
	"""Recognises a sort that is written out: places are scattered to ranks, which are first counted by comparisons."""
	if (earlier := edit.behind(operand(node, 2), ("Reshape",)).producer()) and earlier.op_type == "ScatterElements":
		return (decision := _stable_sort(earlier)) and replace(decision, result=node.outputs[0])
	count = edit.behind(operand(node, 1), ("Cast",)).producer()
	if count is None or count.op_type != "ReduceSum":
		return None
	compared = edit.behind(operand(count), ("And", "Cast", "Not", "Or", *COMPARISONS)).producer()
	return Decision(Kind.SORT, node.outputs[0], compared) if compared and compared.op_type == "Unsqueeze" else None


def _follows(node: ir.Node, decided: Collection[ir.Value]) -> bool:
	"""Returns whether the node reads decisions, and does so element by element."""
	reads = {index for index, value in enumerate(node.inputs) if value in decided}
	if not reads or any(value.dtype is None for value in (*node.inputs, *node.outputs) if value):
		return False
	if node.op_type == "Clip" or (node.op_type in ("Div", "Mod") and not edit.floats(node.outputs)):
		return reads == {0}
	if node.op_type == "ScatterElements":  # as a one-hot tensor is made
		return attribute(node, "reduction", "none") == "none"
	if node.op_type in ELEMENTWISE or node.op_type in LOOKUPS or node.op_type == "Concat":
		return True
	return reads == {0} and (node.op_type == "OneHot" or moves_elements(node))


def _tail(
	graph: ir.Graph, end: ir.Value, known: dict[ir.Value, Decision], decided: set[ir.Value], *, is_rounded: bool
) -> Tail | None:
	"""Returns None if the decisions also reach the output by a way that cannot be followed."""
	decisions: dict[ir.Value, Decision] = {}
	followed: set[ir.Value] = set()
	given: dict[ir.Value, None] = {}
	pending = [end]
	while pending:
		value = pending.pop()
		if decision := known.get(value):
			decisions[value] = decision
		elif value not in decided:
			given[value] = None
		elif value not in followed and (node := value.producer()):
			followed.add(value)
			pending += filter(None, node.inputs)
	moved = _moved_by(graph, decisions)
	compared = [one for one in decisions.values() if not one.kind.ranks]
	if len(followed) > _LONGEST_TAIL or moved.intersection([*given, *(one.scores for one in compared)]):
		return None
	for one in decisions.values():
		logits = operand(one.softmax) if one.softmax else None
		given |= dict.fromkeys(filter(None, (one.result, one.scores, one.against, one.labels, logits)))
	given |= dict.fromkeys(
		value for node in graph if node.op_type == "ScatterElements" for value in followed.intersection(node.outputs)
	)
	graded = [one for one in decisions.values() if one.scores not in moved and (one.kind.ranks or not is_rounded)]
	is_discrete = not is_rounded and all(one.kind is not Kind.STEP for one in decisions.values())
	return Tail(end, decisions, frozenset(followed), tuple(given), tuple(graded), is_discrete)


def _moved_by(graph: ir.Graph, results: Iterable[ir.Value]) -> set[ir.Value]:
	"""Returns the values that jump with `results`. Sorted values do not, whatever the order that they came in."""
	moved = set(results)
	for node in graph:
		if node.op_type not in ("Shape", "Size", "TopK") and moved.intersection(node.inputs):
			moved.update(node.outputs)
	return moved
