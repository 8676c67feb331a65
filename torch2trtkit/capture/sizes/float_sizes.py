"""Sizes that the model computes through floats, such as int(h * 0.7).

Python has double precision and the graph single, and they differ at some sizes. So where such a size follows from one
other, it is written in integers: a ratio, and a correction at each size where Python's rounding departs from that.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ...graph import edit
from ...operators.rewrites.bounds import Bounds
from ...provenance import source
from ...torch_compat.symbols import expression_of, free_unbacked_symbols
from .formulas import Formula, apply, number

_MOST_SIZES = 100_000
_MOST_CORRECTIONS = 64
_LARGEST_DENOMINATOR = 10_000
_OPERATIONS = {"add": "+", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "int": "trunc"}


def is_float(node: Any) -> bool:
	"""Returns whether `node` is a graph node that gives a symbolic float."""
	return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.SymFloat)


def rounding_nodes(program: ExportedProgram) -> Iterator[Node]:
	"""Yields the nodes that make a size of a float."""
	for node in program.graph.nodes:
		if isinstance(node.meta.get("val"), torch.SymInt) and any(map(is_float, node.args)):
			yield node


def rounded_formula(node: Any, convert: Callable[[Any], Formula], precision: str) -> Formula:
	"""Returns the size that a rounding node gives if each step towards it has `precision`, "float" or "float32"."""

	def step(part: Any, is_last: bool = False) -> Formula:
		if not isinstance(part, Node):
			return apply(precision, part) if isinstance(part, float) else number(part)
		if not (is_last or is_float(part)):
			return convert(expression_of(part.meta["val"]))
		name = getattr(part.target, "__name__", "").removeprefix("_").removeprefix("sym_")
		args = [step(arg) for arg in part.args if arg is not None]
		if name in ("neg", "sub"):
			name = "+"
			args = [*args[:-1], apply("*", -1, args[-1])]
		result = apply(_OPERATIONS.get(name, name), *args)
		return result if is_last else apply(precision, result)

	return step(node, is_last=True)


def write_in_integers(model: ir.Model, program: ExportedProgram, bounds: Bounds) -> set[Node]:
	"""Rewrites sizes that come through floats in exact integer arithmetic, and returns the nodes that it could."""
	values = ir.convenience.create_value_mapping(model.graph)
	done = set()
	for node in rounding_nodes(program):
		origins = _origins(node)
		if len(origins) != 1 or not isinstance((origin := origins.pop()).meta["val"], torch.SymInt):
			continue
		low, high = bounds.between(origin.meta["val"])
		if not (low >= 0 and 0 < high - low < _MOST_SIZES and {node.name, origin.name} <= values.keys()):
			continue
		if (fit := _fit(node, origin, range(int(low), int(high) + 1))) and (last := values[node.name].producer()):
			values[node.name] = _write(edit.Builder(last), values[origin.name], *fit)
			edit.replace(last, [values[node.name]])
			done.add(node)
	return done


def inexact_counts(program: ExportedProgram, exact: set[Node]) -> Iterator[str]:
	"""Yields a problem for each size that comes through floats from a count in the data, unless it is `exact`."""
	for node in rounding_nodes(program):
		counts = (origin.meta["val"] for origin in _origins(node))
		if node not in exact and any(isinstance(n, torch.SymInt) and free_unbacked_symbols(n) for n in counts):
			why = "a size that the data sets is scaled by a float, which the engine would round differently"
			yield f"{source.of_meta(node.meta)}\n  {why}; use integer arithmetic, as in count * 7 // 10"


def _origins(node: Node) -> set[Node]:
	return {origin for part in node.all_input_nodes for origin in (_origins(part) if is_float(part) else [part])}


def _value(node: Any, origin: Node, size: int) -> Any:
	if not isinstance(node, Node):
		return node
	assert node is origin or callable(node.target)
	return size if node is origin else node.target(*(_value(part, origin, size) for part in node.args))  # type: ignore[operator]


def _fit(node: Node, origin: Node, sizes: range) -> tuple[Fraction, int, dict[int, int]] | None:
	"""The slope, the offset to its numerator, and the corrections by size."""
	try:
		exact = {size: _value(node, origin, size) for size in sizes}
		first, last = (_value(node.args[0], origin, size) for size in (sizes[0], sizes[-1]))
	except (ArithmeticError, ValueError):
		return None
	slope = Fraction((last - first) / (sizes[-1] - sizes[0])).limit_denominator(_LARGEST_DENOMINATOR)
	p = slope.numerator
	q = slope.denominator
	# Each size allows q offsets in a row, and the best choice is the first of some such row.
	starts = Counter(result * q - size * p for size, result in exact.items())
	offset = max(sorted(starts)[-8:], key=lambda n: sum(count for start, count in starts.items() if 0 <= n - start < q))
	corrections = {size: miss for size, result in exact.items() if (miss := result - (size * p + offset) // q)}
	fits = all(0 <= size * p + offset < 2**31 for size in (sizes[0], sizes[-1]))
	return (slope, offset, corrections) if fits and len(corrections) <= _MOST_CORRECTIONS else None


def _write(op: edit.Builder, size: ir.Value, slope: Fraction, offset: int, corrections: Mapping[int, int]) -> ir.Value:
	scaled = op("Add", op("Mul", size, slope.numerator), offset)
	result = op("Div", scaled, slope.denominator)
	for at, miss in corrections.items():
		apart = op("Max", op("Sub", size, at), op("Sub", at, size))
		here = op("Sub", op.constant(1), op("Min", apart, 1))
		result = op("Add", result, op("Mul", here, miss))
	return result
