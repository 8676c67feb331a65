"""How large a symbolic size can get within the export's profiles."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from ...spec.shapes import ShapeSpace
from ...torch_compat.symbols import ShapeEnvironment, expression_of, fake_inputs, original_expression, python_code

_MOST_POINTS = 10_000
_SELECTING = ("argwhere", "index", "masked_select", "nms", "nonzero", "unique", "where")
"""Parts of the names of operators that give at most one row for each element of an argument."""


class Bounds:
	"""The ranges of a program's symbolic sizes, from the profiles and from what each selection selects from."""

	def __init__(self, program: ExportedProgram, space: ShapeSpace) -> None:
		self._ranges: list[tuple[Any, int, int]] = []
		fakes = fake_inputs(program)
		self._environment = ShapeEnvironment(fakes[0])
		for spec, fake in zip(space.inputs, fakes, strict=True):
			for axis, size in zip(spec.shape, fake.shape):
				if isinstance(axis, str) and isinstance(size, torch.SymInt):
					sizes = [space.values(axis, n)[end] for n in range(len(space.profiles)) for end in (0, -1)]
					self._ranges.append((original_expression(size), min(sizes), max(sizes)))
		for node in program.graph.nodes:
			selects = node.meta.get("unbacked_bindings") and any(part in str(node.target) for part in _SELECTING)
			if selects and (most := self._most_selected(node)) is not None:
				self._ranges += [(symbol, 0, most) for symbol in node.meta["unbacked_bindings"]]

	def _most_selected(self, node: torch.fx.Node) -> int | None:
		values = [argument.meta.get("val") for argument in node.all_input_nodes]
		tensors = [value for value in values if isinstance(value, torch.Tensor)]
		masks = [tensor for tensor in tensors if tensor.dtype == torch.bool] if "index" in str(node.target) else []
		bounds = [self.most(tensor.numel()) for tensor in masks or (tensors[-1:] if "nms" in node.name else tensors)]
		return None if None in bounds or not bounds else max(filter(None, bounds), default=0)

	def between(self, size: Any) -> tuple[float, float]:
		"""Returns a lower and an upper bound of `size`. One that is not known is infinite."""
		if isinstance(size, int):
			return size, size
		# Tracing again gives the sizes that depend on the data new symbols.
		known = {self._environment.replaced(symbol): (low, high) for symbol, low, high in self._ranges}
		found = self._environment.bounds(expression_of(size), known)
		low, high = (int(end) if isinstance(end, sympy.Integer) else None for end in found)
		return -math.inf if low is None else low, math.inf if high is None else high

	def each(self, sizes: Sequence[Any]) -> list[tuple[int, ...]] | None:
		"""Returns every combination of values that `sizes` take, or None if those are too many or not known."""
		expressions = [expression_of(size) for size in sizes]
		known = {self._environment.replaced(symbol): range(low, high + 1) for symbol, low, high in self._ranges}
		symbols = list(set().union(*(expression.free_symbols for expression in expressions)))
		if not known.keys() >= set(symbols) or math.prod(len(known[symbol]) for symbol in symbols) > _MOST_POINTS:
			return None
		code = compile("".join(f"{python_code(one)}," for one in expressions), "<sizes>", "eval")
		points = itertools.product(*(known[symbol] for symbol in symbols))
		return list({eval(code, {"math": math, "torch": torch}, dict(zip(map(str, symbols), at))) for at in points})

	def most(self, size: Any) -> int | None:
		"""Returns an upper bound of `size`, or None if none is known."""
		high = self.between(size)[1]
		return int(high) if high < 2**62 else None
