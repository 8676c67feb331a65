"""Notes the line behind each guard while torch traces, and why the size was looked at.

Left to itself torch keeps only its own innermost frame for a guard. It also takes each guard for a fact from then on,
and records nothing when the model tests what an operator has already asked.
"""

import enum
import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import traceback as fx_traceback

from ...provenance import source
from ...spec import signature
from ...spec.shapes import ShapeSpace
from ...torch_compat.eager import write_count
from ...torch_compat.symbols import ShapeEnvironment, expression_of, original_expression, traced_value
from ...torch_compat.tracing import running_modules
from .formulas import from_sympy, negation
from .solver import is_possible

OnForced = Callable[[Iterable[FrameType]], None]
VIEW_OR_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")
_ABOUT_STRIDES = re.compile(
	r"contiguous|stride|memory_format|channels_last|dense|_perm|reshape|view|should_fold|backend"
)
"""Parts of the names of the functions in which torch chooses a layout or a kernel."""
_SIZING = re.compile(r"item__|chunk|diag|fft|interpolate|narrow|pad|pool|range|roll|select|slice|split|stft|unfold")
"""Parts of the names of the operators whose C++ tests a size to shape its result. Others do so to choose a kernel."""
_METAS = re.compile(r"_meta_registrations|fake_impls")
"""The files that size results in Python, and call C++ only about layouts and kernels."""
_STRIDE_TESTS = ("_compute_stride", "_is_contiguous_with_hinted_checks", "_scatter_meta_output", "is_contiguous")
"""The functions in which even an equality only lays out a view, or the result of a write into one."""
_ASK_FOR_LAYOUT = ("_log_softmax", "_softmax", "meta_copy_")
"""The functions whose own calls of C++ compare sizes only to learn whether a tensor is contiguous."""
_RECHECKING = ("<string>", "_")
"""The file and the name of the function in which a program that is traced again tests all its guards."""
_FORMULAS = re.compile(r"\b(_decomp|rewrites)\b")
"""The folders in which operators are written in terms of others."""


class Kind(enum.Enum):
	"""What it means that a guard is false at some sizes."""

	BRANCH = enum.auto()
	"""The model takes another path. Another trace, at those sizes, gives the graph for them."""
	OPERATOR = enum.auto()
	"""The same for an operator, which sizes or computes its result otherwise."""
	REQUIREMENT = enum.auto()
	"""An operator needs it, and fails at those sizes unless it can broadcast."""
	BAKED = enum.auto()
	"""A size became a Python number, or the graph rounds it differently."""
	LAYOUT = enum.auto()
	"""An operator would choose other strides or another kernel, for the same result."""
	PROVEN = enum.auto()
	"""A branch whose other sides the graph is known to serve."""


class Entry(NamedTuple):
	"""A guard as torch states it."""

	expression: sympy.Basic
	kind: Kind
	line: str | None


class GuardLog:
	"""Logs each guard of a trace with its kind and its model line.

	It takes the place of the evaluator in the shape environment of `inputs`, which are fake tensors.
	"""

	def __init__(self, inputs: Sequence[Any], space: ShapeSpace, on_forced: OnForced) -> None:
		self.entries: list[Entry] = []
		self.shapes = [symbols_of(tensor) for tensor in inputs]
		"""Of the inputs, before a guard has put a number in place of a symbol."""
		places = {
			symbol: (spec.name, index)
			for spec, shape in zip(space.inputs, self.shapes)
			for index, symbol in enumerate(shape)
		}
		self.always = cache(lambda condition: not is_possible(negation(from_sympy(condition, places)), space))
		"""Tells whether a sympy condition is proven for every size in the ranges."""
		self._environment = ShapeEnvironment(inputs[0])
		self._evaluate = self._environment.evaluator
		self._on_forced = on_forced
		self._seen: set[tuple[sympy.Basic, Kind]] = set()
		self._layouts: set[frozenset[sympy.Basic]] = set()
		"""The two sides of each equality by which an operator may choose between a view and a copy."""
		self._copying: set[sympy.Basic] = set()
		"""The guards by which the running call chooses between a view and a copy."""
		self._copies: list[tuple[set[sympy.Basic], list[tuple[torch.Tensor, int]]]] = []
		"""For each earlier such call, those guards, and its source and result with their counts of writes."""
		self._operator: str | None = None
		self._environment.evaluator = self

	@contextmanager
	def in_operator(self, name: str, first: Any) -> Iterator[None]:
		"""Ascribes the block's guards to the model's call of the torch function `name`.

		`first` is that call's first argument.
		"""
		outer = self._operator
		self._operator = name
		if name in VIEW_OR_COPY and isinstance(first, torch.Tensor):
			self._note_layout(first)
		start = len(self.entries)
		try:
			yield
		except Exception:  # if the model catches this, the guards have chosen its path
			self.entries[start:] = [entry._replace(kind=Kind.BRANCH) for entry in self.entries[start:]]
			raise
		finally:
			self._operator = outer

	def note_view_or_copy(self, *values: Any) -> None:
		"""Notes the source and the result of a call that has chosen between a view and a copy."""
		self._copies.append((self._copying, [(v, write_count(v)) for v in values if torch.is_tensor(v)]))
		self._copying = set()

	def guard_copies(self, *, only_written: bool = False) -> None:
		"""Turns the conditions that chose between a view and a copy into branches, each side of which is traced.

		Strides tell the two apart, and so does a later write into the source or the result.
		"""
		counted = set()
		for guards, tensors in self._copies:
			if not only_written:
				counted |= guards
			elif any(tensor.is_inference() or write_count(tensor) != count for tensor, count in tensors):
				counted |= {guard for guard in guards if 0 not in guard.args}  # nothing shows in an empty tensor
		for entry in list(self.entries):
			if entry.expression in counted and (entry.expression, Kind.OPERATOR) not in self._seen:
				self._seen.add((entry.expression, Kind.OPERATOR))
				self.entries.append(entry._replace(kind=Kind.OPERATOR))

	def _note_layout(self, tensor: torch.Tensor) -> None:
		if tensor.layout == torch.strided and not tensor.is_nested:
			sizes = [expression_of(size) for size in tensor.shape]
			for axis, stride in enumerate(map(expression_of, tensor.stride())):
				self._layouts.add(frozenset((stride, sympy.Mul(*sizes[axis + 1 :]))))
			for size in tensor.shape:  # a size of 1 can allow a view, which torch does not ask while it traces
				if isinstance(size, torch.SymInt) and (value := traced_value(size)) is not None:
					self._add((sympy.Eq if value == 1 else sympy.Ne)(expression_of(size), 1), Kind.LAYOUT)

	def __call__(self, expression: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
		"""Takes the place of torch's `evaluate_expr`. `hint` is the value at the traced sizes."""
		if not expression.free_symbols or self._environment.suppresses_guards():
			return self._evaluate(expression, hint, *args, **kwargs)
		stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
		if isinstance(hint, bool):
			stated = expression if hint else sympy.Not(expression)
			if any((frame.f_code.co_filename, frame.f_code.co_name) == _RECHECKING for frame in stack):
				return sympy.sympify(hint)
			if self._is_by_model(stack):
				self._add(stated, Kind.BRANCH)
			elif _tests_strides(stack):
				self._add(stated, Kind.LAYOUT)
				return sympy.sympify(hint)
			elif not isinstance(stated, sympy.Eq):
				if self._is_about_strides(stated, stack):
					self._add(stated, Kind.LAYOUT)
					return sympy.sympify(hint)  # torch must not take it for a fact
				if self._operator is None and _FORMULAS.search(_asking_file(stack)):
					self._add(stated, Kind.OPERATOR)
		start = self._environment.guard_count()
		result = self._evaluate(expression, hint, *args, **kwargs)
		for guard in self._environment.guards(start):
			self._add(guard, kind := self._kind(guard, stack))
			if kind is Kind.BAKED and source.model_stack():
				self._on_forced(stack)
		return result

	def _add(self, expression: sympy.Basic, kind: Kind) -> None:
		if kind is Kind.LAYOUT and self._operator in VIEW_OR_COPY:
			self._copying.add(expression)
		if (expression, kind) in self._seen:
			return
		self._seen.add((expression, kind))
		meta = fx_traceback.get_current_meta()
		if frames := source.model_stack():
			module = source.innermost_module(running_modules())
			line = source.in_module(source.describe(frames), module)
		else:  # the captured program is being decomposed
			line = source.of_meta(meta) if meta.get("stack_trace") else None
		self.entries.append(Entry(expression, kind, line))

	def _kind(self, expression: sympy.Basic, stack: list[FrameType]) -> Kind:
		if any(frame.f_code.co_name in ("guard_int", "guard_float") for frame in stack):
			return Kind.BAKED
		if self._is_by_model(stack):
			return Kind.BRANCH
		if not isinstance(expression, sympy.Eq) or 1 in expression.args:
			return Kind.OPERATOR
		if frozenset(expression.args) in self._layouts:
			return Kind.OPERATOR if self._environment.has_replaced(expression) else Kind.LAYOUT
		return Kind.OPERATOR if self._operator == "contiguous" else Kind.REQUIREMENT

	def _is_by_model(self, stack: list[FrameType]) -> bool:
		if self._operator in (None, "is_contiguous"):
			# The signature chooses between a fresh cache and a filled one, on the model's behalf.
			return bool(source.model_stack()) or _asking_file(stack) == signature.__file__
		files = (frame.f_code.co_filename for frame in _inside_operator(stack))
		return any(source.is_model_code(file) and not file.startswith("<") for file in files)

	def _is_about_strides(self, expression: sympy.Basic, stack: list[FrameType]) -> bool:
		asking = _asking_file(stack)
		if self._operator in VIEW_OR_COPY:
			return True
		if not (asking or any(frame.f_code.co_name == "expect_true" for frame in stack)):
			# What C++ asks for another reason while it decomposes an operator, it has asked when the model called that.
			is_helper = _METAS.search(_asking_file(stack, "guard_bool"))
			if is_helper or not _SIZING.search(self._operator or ""):
				return True
		# To an operator a size of 1 means only more freedom in its strides. A formula that stands for one may differ.
		if _is_over_one(expression) and (self._operator or not _FORMULAS.search(asking)):
			return True
		return any(_ABOUT_STRIDES.search(frame.f_code.co_name) for frame in _inside_operator(stack))


def is_certain(traced: torch.Tensor, condition: torch.SymBool) -> bool:
	"""Returns whether a condition on the sizes of the trace that has made `traced` holds over their whole ranges."""
	log = ShapeEnvironment(traced).evaluator
	return isinstance(log, GuardLog) and log.always(expression_of(condition))


def symbols_of(tensor: torch.Tensor) -> list[Any]:
	"""Returns the symbol or the number of each axis of an input."""
	return [original_expression(size) for size in tensor.shape]


def _is_over_one(expression: Any) -> bool:
	if not expression.is_Relational:
		return False
	test = expression.reversed if expression.lhs.is_number else expression
	return (test.rel_op, test.rhs) in (("!=", 1), (">", 1), (">=", 2))


def _tests_strides(stack: list[FrameType]) -> bool:
	names = [name for frame in stack if (name := frame.f_code.co_name) != "_special_op_to_decompose_cia"]
	asked = (name == "guard_bool" and caller in _ASK_FOR_LAYOUT for name, caller in itertools.pairwise(names))
	return any(asked) or any(name in _STRIDE_TESTS for name in names)


def _asking_file(stack: list[FrameType], through: str = "__bool__") -> str:
	"""That of the Python code which wants a truth value. Empty if C++ does."""
	pairs = itertools.pairwise(stack)
	return next((caller.f_code.co_filename for frame, caller in pairs if frame.f_code.co_name == through), "")


def _inside_operator(stack: list[FrameType]) -> Iterator[FrameType]:
	for frame in stack:
		if frame.f_code.co_name in ("__torch_function__", "run_node", "_export"):
			return
		yield frame
