"""Reads the conditions on input sizes under which a captured graph is right.

torch records a guard for each size that tracing looked at. The ONNX file keeps none of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import sympy
import torch
from torch.export import ExportedProgram

from ...provenance import source
from ...spec.shapes import Shapes, ShapeSpace
from ...torch_compat.programs import all_nodes
from ...torch_compat.symbols import ShapeEnvironment, expression_of, fake_inputs, python_code
from ..lines import squeezed_axes
from .float_sizes import rounded_formula
from .formulas import Formula, Undecided, apply, conjuncts, evaluate, from_sympy
from .guard_log import VIEW_OR_COPY, Entry, GuardLog, Kind, symbols_of

Places = Mapping[sympy.Symbol, tuple[str, int]]
"""The input and the position of each of torch's symbols."""


@dataclass(frozen=True, eq=False)
class Guard:
	"""A condition on sizes that a trace relied on."""

	text: str
	"""The condition, such as "x.shape[0] == 2"."""
	condition: Formula
	places: tuple[tuple[str, int], ...]
	holds: Callable[[Shapes], bool]
	line: str | None
	kind: Kind

	@classmethod
	def of(cls, condition: Formula, text: str, line: str | None, kind: Kind) -> Guard:
		"""Returns the guard for a condition on (input, position) pairs."""
		return cls(text, condition, tuple(sorted(condition.sizes)), partial(_holds, condition), line, kind)

	@property
	def by_model(self) -> bool:
		"""Returns whether the model takes another path where this is false."""
		return self.kind in (Kind.BRANCH, Kind.PROVEN)

	@property
	def equality(self) -> bool:
		"""Returns whether it equates sizes, after which torch uses one for the other."""
		return any(part.op == "==" for part in conjuncts(self.condition))

	def __str__(self) -> str:
		return "\n".join(filter(None, [self.line, f"the graph assumes {self.text}"]))


def _holds(condition: Formula, shapes: Shapes) -> bool:
	try:
		return bool(evaluate(condition, {(name, index): shapes[name][index] for name, index in condition.sizes}))
	except Undecided:
		return False


class GuardReader:
	"""Reads a program's guards. Decomposing the program adds to them."""

	def __init__(self, program: ExportedProgram, space: ShapeSpace) -> None:
		fakes = fake_inputs(program)
		self.places: dict[sympy.Symbol, tuple[str, int]] = {}
		self._environment = ShapeEnvironment(fakes[0])
		self._read: dict[tuple[sympy.Basic, Kind], Guard] = {}
		log = self._environment.evaluator
		self._logged = log.entries if isinstance(log, GuardLog) else []
		shapes = log.shapes if isinstance(log, GuardLog) else map(symbols_of, fakes)
		fixed = []
		for spec, shape in zip(space.inputs, shapes, strict=True):
			for index, (declared, symbol) in enumerate(zip(spec.shape, shape)):
				if not isinstance(declared, str):
					continue
				if not symbol.is_Symbol or symbol in self.places:
					own = sympy.Symbol(f"input{len(self.places)}", integer=True)
					kind = Kind.BRANCH if symbol in (0, 1) else Kind.REQUIREMENT
					fixed.append(Entry(sympy.Eq(own, symbol), kind, None))
					symbol = own
				self.places[symbol] = (spec.name, index)
		if not isinstance(log, GuardLog):
			fixed += _views_at_one(program)
		self._unrecorded = [*_squeezes(program), *fixed] if self.places else []

	def guards(self) -> list[Guard]:
		"""Returns the guards on the inputs' sizes so far. One that was read before is the same object."""
		if not self.places:
			return []
		logged = {entry.expression for entry in self._logged}
		others = (guard for guard in self._environment.guards() if guard not in logged)
		for expression, kind, line in (
			*(Entry(guard, _kind(guard), None) for guard in others),
			*self._logged,
			*self._unrecorded,
			*(Entry(check, Kind.REQUIREMENT, None) for check in self._environment.runtime_asserts()),
		):
			if self._on_inputs(expression) and (key := (expression, kind)) not in self._read:
				condition = from_sympy(expression, self.places)
				self._read[key] = Guard.of(condition, self._text(expression), line, kind)
		return list(self._read.values())

	def rounding_guards(self, nodes: Iterable[torch.fx.Node]) -> Iterator[Guard]:
		"""Yields for each of `nodes` the guard that it rounds to the same size in single and in double precision."""
		convert = partial(from_sympy, names=self.places)
		for node in nodes:
			if self._on_inputs(expression := expression_of(node.meta["val"])):
				yield Guard.of(
					apply("==", *(rounded_formula(node, convert, precision) for precision in ("float32", "float"))),
					f"that {self._text(expression)} is the same in single precision (use integer arithmetic for sizes)",
					source.of_trace(node.meta.get("stack_trace")),
					Kind.BAKED,
				)

	def _on_inputs(self, expression: sympy.Basic) -> bool:
		"""False for sizes that come from tensor values."""
		return bool(expression.free_symbols) and expression.free_symbols <= self.places.keys()

	def _text(self, expression: sympy.Basic) -> str:
		names = {symbol.name: f"{name}.shape[{index}]" for symbol, (name, index) in self.places.items()}
		code = python_code(expression).replace("torch.sym_float", "float")
		code = re.sub(r"\d+\.\d+", lambda number: repr(float(number[0])), code)
		return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code)


def _squeezes(program: ExportedProgram) -> Iterator[Entry]:
	"""torch takes it that a dynamic axis is not 1 and stays, and records no guard for that."""
	for node in all_nodes(program.graph_module):
		if str(node.target).startswith(("aten.squeeze.", "aten.squeeze_.", "aten.squeeze_copy.")):
			for _, size in squeezed_axes(node.args[0].meta["val"], *node.args[1:], **node.kwargs):
				yield Entry(sympy.Ne(expression_of(size), 1), Kind.BRANCH, source.of_meta(node.meta))


def _views_at_one(program: ExportedProgram) -> Iterator[Entry]:
	"""A size of 1 can turn a reshape's copy into a view, which shows if the model writes. torch records no guard."""
	nodes = (node for node in all_nodes(program.graph_module) if str(node.target).startswith("aten."))
	calls = [(node, str(node.target).split(".")[1]) for node in nodes]
	if any(name.endswith("_") or name == "as_strided" or "out" in node.kwargs for node, name in calls):
		for node, name in calls:
			for size in node.args[0].meta["val"].shape if name in VIEW_OR_COPY else ():
				yield Entry(sympy.Ne(expression_of(size), 1), Kind.BRANCH, source.of_meta(node.meta))


def _kind(expression: sympy.Basic) -> Kind:
	"""Of a guard that no log saw, as in a strict trace."""
	return Kind.REQUIREMENT if isinstance(expression, sympy.Eq) and 1 not in expression.args else Kind.BRANCH
