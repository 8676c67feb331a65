"""The forms of Einsum that TensorRT refuses."""

import re
import string
from collections import Counter
from functools import reduce

import onnx_ir as ir

from ..graph import edit
from ..graph.edit import INTEGERS, Builder, attribute, operand

Term = list[str]
"""The labels of one operand or of the result. Each is a letter or the ellipsis."""
_ELLIPSIS = "..."


def lower_case(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Renames the letters if any is a capital."""
	return _rewritten(node, op) if any(map(str.isupper, attribute(node, "equation"))) else None


def take_diagonals(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Takes the diagonal first wherever an operand has a letter twice."""
	return _rewritten(node, op) if any(len(set(term)) < len(term) for term in _terms(node)[0]) else None


def multiply_and_sum(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Writes an Einsum of integers as the sum of a broadcast product, which is exact."""
	if operand(node).dtype not in INTEGERS:
		return None
	terms, kept = _spelled_terms(node)
	operands = [_diagonals(node, op, index, term) for index, term in enumerate(terms)]
	order = list(dict.fromkeys([*kept, *(label for _, term in operands for label in term)]))
	product = reduce(lambda a, b: op("Mul", a, b), (_arranged(op, value, term, order) for value, term in operands))
	summed = list(range(len(kept), len(order)))
	return op.reduce("ReduceSum", product, summed, keepdims=0) if summed else op("Identity", product)


def in_pairs(node: ir.Node, op: Builder) -> ir.Value | None:
	"""Names the axes of an ellipsis, drops those that broadcast, and multiplies two operands at a time."""
	is_plain = (
		len(node.inputs) <= 2 and _ELLIPSIS not in attribute(node, "equation") and not any(_broadcast_labels(node))
	)
	return None if is_plain else _rewritten(node, op)


def _broadcast_labels(node: ir.Node) -> list[set[str]]:
	sizes = [dict(zip(term, operand(node, n).shape or ())) for n, term in enumerate(_spelled_terms(node)[0])]
	long = {label for own in sizes for label, size in own.items() if size != 1}
	return [{label for label in long if own.get(label) == 1} for own in sizes]


def _rewritten(node: ir.Node, op: Builder) -> ir.Value:
	terms, result = _spelled_terms(node)
	labels = list(dict.fromkeys(label for term in terms for label in term))
	if len(labels) > len(string.ascii_lowercase):
		raise edit.refusal(node, "has more than 26 axes")
	letters = dict(zip(labels, string.ascii_lowercase))
	result = [letters[label] for label in result]
	values = []
	for index, dropped in enumerate(_broadcast_labels(node)):
		value, term = _diagonals(node, op, index, terms[index])
		values.append(_with_axes(op, "Squeeze", value, sorted(map(term.index, dropped))))
		terms[index] = [letters[label] for label in term if label not in dropped]
	while len(terms) > 2:
		needed = {label for term in (*terms[2:], result) for label in term}
		kept = [label for label in dict.fromkeys(terms[0] + terms[1]) if label in needed]
		values[:2] = [op("Einsum", *values[:2], equation=_equation(terms[:2], kept))]
		terms[:2] = [kept]
	return op("Einsum", *values, equation=_equation(terms, result))


def _spelled_terms(node: ir.Node) -> tuple[list[Term], Term]:
	terms, result = _terms(node)
	widths = [edit.rank(node, index) - len(term) + 1 if _ELLIPSIS in term else 0 for index, term in enumerate(terms)]
	return list(map(_spelled, terms, widths)), _spelled(result, max(widths))


def _terms(node: ir.Node) -> tuple[list[Term], Term]:
	"""With no arrow, the result has the ellipsis and then the letters that occur once, sorted."""
	left, arrow, right = attribute(node, "equation").partition("->")
	*terms, result = (re.findall(r"\.\.\.|\w", text) for text in (*left.split(","), right))
	if not arrow:
		counts = Counter(label for term in terms for label in term)
		result = sorted(label for label, count in counts.items() if count == 1 or label == _ELLIPSIS)
	return terms, result


def _equation(terms: list[Term], result: Term) -> str:
	return f"{','.join(map(''.join, terms))}->{''.join(result)}"


def _spelled(term: Term, width: int) -> Term:
	"""With a number for each of the ellipsis's axes, counted from its end as broadcasting does."""
	return [part for label in term for part in (map(str, range(width, 0, -1)) if label == _ELLIPSIS else [label])]


def _diagonals(node: ir.Node, op: Builder, index: int, term: Term) -> tuple[ir.Value, Term]:
	"""The operand and its labels, with one last axis in the place of each two that share a letter."""
	value = operand(node, index)
	while twice := next((label for label in term if term.count(label) > 1), None):
		pair = [axis for axis, label in enumerate(term) if label == twice][:2]
		others = [axis for axis in range(len(term)) if axis not in pair]
		size = op.size(value, pair[0])
		merged = op("Reshape", op("Transpose", value, perm=others + pair), [0] * len(others) + [-1])
		value = op("Gather", merged, op("Mul", op.places(size), op("Add", size, 1)), axis=len(others))
		term = [*term, twice]
		for _ in pair:
			term.remove(twice)
	return value, term


def _arranged(op: Builder, value: ir.Value, term: Term, order: Term) -> ir.Value:
	"""With an axis for each label of `order`, of size 1 where the operand has none."""
	if len(term) > 1:
		value = op("Transpose", value, perm=[term.index(label) for label in order if label in term])
	return _with_axes(op, "Unsqueeze", value, [axis for axis, label in enumerate(order) if label not in term])


def _with_axes(op: Builder, op_type: str, value: ir.Value, axes: list[int]) -> ir.Value:
	if not axes:
		return value
	return op(op_type, value, axes) if op.opset >= 13 else op(op_type, value, axes=axes)
