"""Shows from their structure that two traces compute the same, at every size on one side of a branch.

They must apply the same operators to the same operands, after those that do nothing at these sizes are dropped.
Parts that follow from sizes and weights alone, such as a cached grid, may instead be computed at each of the sizes.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from ...spec.shapes import ShapeSpace, Sizes
from ...torch_compat.operators import schema_of
from ...torch_compat.pytree import tree_map
from .formulas import Formula, Undecided, all_of, apply, conjuncts, evaluate, negation, number
from .solver import allowed, box_of, every_point, is_possible, on_axes, search
from .terms import Term, is_from_data

_MOST_POINTS = 2**13
_MOST_ELEMENTS = 2**30
_ROUNDING = 1e-6
"""The share of their largest element by which two ways to compute a constant may differ."""
_KEEPING_ORDER = {
	*("_unsafe_view", "flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"),
	*("alias", "clone", "contiguous", "detach", "lift_fresh_copy"),
}
_CASTS = ("_to_copy", "to", "type_as")


def serves(general: Sequence[Any], special: Sequence[Any], region: Formula, space: ShapeSpace) -> bool:
	"""Returns whether the results `general` are shown to equal `special` at all sizes that meet `region`."""
	try:
		return _Comparison(region, space).same(list(general), list(special), may_compute=True)
	except Undecided:
		return False


class _Comparison:
	def __init__(self, region: Formula, space: ShapeSpace) -> None:
		self._region = region
		self._space = space
		self._always = cache(lambda condition: not is_possible(all_of([region, negation(condition)]), space))
		self._elements = 0

	def same(self, first: Any, second: Any, may_compute: bool) -> bool:
		"""Keeps its own stack, as a network can be deeper than Python's."""
		pending = [(first, second)]
		seen = set()
		while pending:
			a, b = pending.pop()
			if isinstance(a, Term) and isinstance(b, Term):
				if (a, b) in seen:
					continue
				seen.add((a, b))
				if may_compute and not (a.varies or b.varies):
					if not (self.same(a, b, may_compute=False) or self._computes_same(a, b)):
						return False
				elif (operands := self._operands(a, b)) is None:
					return False
				else:
					pending += operands
			elif isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
				pending += [(a[key], b[key]) for key in a]
			elif isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
				pending += zip(a, b)
			elif not self._equal(a, b):
				return False
		return True

	def _equal(self, a: Any, b: Any) -> bool:
		if not (isinstance(a, Formula) or isinstance(b, Formula)):
			return type(a) is type(b) and (a == b or repr(a) == repr(b) == "nan")
		if not (isinstance(a, Formula | int | float) and isinstance(b, Formula | int | float)):
			return False
		a, b = apply("==", a, b).args
		return a == b or self._always(apply("==", a, b))

	def _same_form(self, a: Term, b: Term) -> bool:
		if a.dtype != b.dtype or a.shape is None or b.shape is None:
			return (a.dtype, a.shape) == (b.dtype, b.shape)
		pairs = zip(a.shape, b.shape)
		return len(a.shape) == len(b.shape) and all(
			(is_from_data([m]) and is_from_data([n])) or self._equal(m, n) for m, n in pairs
		)

	def _operands(self, a: Term, b: Term) -> list[tuple[Any, Any]] | None:
		"""The pairs that are left to compare, or None if the terms differ."""
		if not self._same_form(a, b) or a.name == "as_strided":  # which would see a copy's other strides
			return None
		if is_from_data(a.shape):  # equal shapes then follow only from equal steps
			return [(a.args, b.args)] if a.op == b.op else None
		a = self._core(a)
		b = self._core(b)
		if a.op != b.op or not self._same_form(a, b):
			return None
		if a.op == "weight":
			return [] if a.value is b.value or torch.equal(a.value, b.value) else None
		if a.name == "scaled_dot_product_attention" and a.args["key"].shape and self._equal(a.args["key"].shape[-2], 1):
			return [(a.args | {"is_causal": False}, b.args | {"is_causal": False})]  # which hides no only key
		return [(a.args, b.args)]

	def _core(self, term: Term) -> Term:
		"""The earliest term that has the same elements in the same order."""
		while isinstance(inner := self._source(term), Term) and not is_from_data(inner.shape):
			term = inner
		return term

	def _source(self, term: Term) -> Any:
		args = term.args
		inner = next(iter(args.values()), None)
		if term.name == "cat":
			parts = [part for part in args["tensors"] if not self._equal(apply("*", 1, *part.shape), 0)]
			return parts[0] if len(parts) == 1 and parts[0].dtype == term.dtype else None
		if term.name == "slice_scatter":
			return args["src"] if self._is_whole(args, term.shape or ()) and args["src"].dtype == term.dtype else None
		if not (term.name and isinstance(inner, Term) and inner.shape is not None and inner.dtype == term.dtype):
			return None
		return inner if term.name in (*_KEEPING_ORDER, *_CASTS) or self._does_nothing(term, inner.shape) else None

	def _is_whole(self, args: dict[str, Any], shape: tuple[Formula, ...]) -> bool:
		"""Whether the arguments of a slice take all of its axis."""
		if isinstance(end := args["end"], Term) or args["step"] != 1 or not self._equal(args["start"] or 0, 0):
			return False
		return end is None or self._always(apply(">=", end, shape[args["dim"]]))

	def _does_nothing(self, term: Term, shape: tuple[Formula, ...]) -> bool:
		name = term.name
		args = term.args

		def all_are(values: Iterable[Any], wanted: int) -> bool:
			return all(self._equal(value, wanted) for value in values)

		def has_shape(wanted: Sequence[Any]) -> bool:
			"""Counted from the last axis."""
			own = [*[number(1)] * len(wanted), *shape]
			return all(new == -1 or self._equal(new, old) for new, old in zip(wanted[::-1], own[::-1]))

		if name in ("pad", "constant_pad_nd", "roll"):
			return all_are(args["shifts" if name == "roll" else "pad"], 0)
		if name == "repeat":
			return all_are(args["repeats"], 1)
		if name == "expand":
			return has_shape(args["size"])
		if name == "slice":
			return self._is_whole(args, shape)
		if name in ("transpose", "permute"):
			order = [axis % len(shape) for axis in args["dims"]] if name == "permute" else list(range(len(shape)))
			if name == "transpose" and order:
				order[args["dim0"]], order[args["dim1"]] = order[args["dim1"]], order[args["dim0"]]
			longer = [axis for axis in order if not self._equal(shape[axis], 1)]
			return longer == sorted(longer)
		if "upsample" in name or name.startswith("adaptive_avg_pool"):
			is_scaled = any(value is not None for key, value in args.items() if key.startswith("scale"))
			return not is_scaled and has_shape(args["output_size"])
		if name in ("add", "sub", "mul", "div") and isinstance(args["other"], Formula | int | float):
			neutral = int(name in ("mul", "div"))
			return args.get("rounding_mode") is None and self._always(apply("==", args["other"], neutral))
		return name == "dropout" and not args["train"]

	def _computes_same(self, a: Term, b: Term) -> bool:
		if not self._same_form(a, b):
			return False
		steps = _in_order(a, b)
		formulas = {part for step in steps for part in step.operands() if isinstance(part, Formula)}
		on_space = {formula: on_axes(formula, self._space) for formula in formulas}
		for sizes in self._points(frozenset().union(*(formula.sizes for formula in on_space.values()))):
			values: dict[Any, Any] = {key: np.asarray(evaluate(part, sizes)).item() for key, part in on_space.items()}
			try:
				for step in steps:
					values[step] = _run(step, values)
					self._elements += values[step].numel() if step.shape and step.op != "weight" else 0
				scale = float(values[b].nan_to_num(0, 0, 0).abs().max()) if values[b].is_floating_point() else 0
				torch.testing.assert_close(values[a], values[b], rtol=0, atol=_ROUNDING * scale, equal_nan=True)
			except Exception:  # they differ, or one cannot be computed at these sizes
				return False
			if self._elements > _MOST_ELEMENTS:
				raise Undecided
		return True

	def _points(self, axes: frozenset[str]) -> Iterator[Sizes]:
		"""Every combination of the sizes of `axes` in the region."""
		region = on_axes(self._region, self._space)
		for profile in range(len(self._space.profiles)):
			box = box_of(self._space, profile)
			own = all_of(part for part in conjuncts(region) if part.sizes <= axes)
			narrowed = {axis: allowed(own, axis, box[axis]) for axis in axes}
			if math.prod(map(len, narrowed.values())) > _MOST_POINTS**2:
				raise Undecided
			for count, sizes in enumerate(every_point(own, narrowed) if all(map(len, narrowed.values())) else ()):
				if count == _MOST_POINTS:
					raise Undecided
				if search(region, box | {axis: range(n, n + 1) for axis, n in sizes.items()}) is not None:
					yield sizes


def _in_order(*results: Term) -> list[Term]:
	"""The terms that `results` are computed from, each after its operands."""
	done: dict[Term, None] = {}
	pending = list(results)
	while pending:
		term = pending[-1]
		operands = () if term.op == "graph" else term.operands()
		if waiting := [part for part in operands if isinstance(part, Term) and part not in done]:
			pending += waiting
		else:
			done[pending.pop()] = None
	return list(done)


def _run(term: Term, values: dict[Any, Any]) -> Any:
	if term.op in ("weight", "graph"):
		return term.value
	if torch.Tag.nondeterministic_seeded in getattr(term.op, "tags", ()):
		raise Undecided
	args = tree_map(lambda part: values[part] if isinstance(part, Term | Formula) else part, term.args)
	with torch.no_grad():
		if (schema := schema_of(term.op)) is None:
			return term.op(*args["args"], **args["kwargs"])
		if schema.is_mutable:
			written = next(iter(args))
			args[written] = args[written].clone()
		named = {argument.name for argument in schema.arguments if argument.kwarg_only}
		return term.op(*(args[name] for name in args if name not in named), **{name: args[name] for name in named})
