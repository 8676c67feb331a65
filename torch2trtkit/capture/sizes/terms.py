"""A captured program as terms: what each result is computed from, with sizes as formulas on the inputs' axes."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from ...torch_compat.operators import arguments_by_name, schema_of
from ...torch_compat.programs import graphs_of, weights_of
from ...torch_compat.pytree import tree_leaves
from ...torch_compat.symbols import expression_of
from .formulas import Formula, apply, from_sympy, number
from .guards import Places

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ARITHMETIC = {
	operator.add: "+",
	operator.mul: "*",
	operator.floordiv: "//",
	operator.mod: "%",
	torch.sym_max: "max",
	torch.sym_min: "min",
}


@dataclass(frozen=True, eq=False)
class Term:
	"""An operator's result, or an "input", a "weight" or a "graph" that an operator such as `cond` runs."""

	op: Any
	args: dict[str, Any]
	"""Terms, formulas, constants and lists of them. An operator's go by the names in its schema."""
	shape: tuple[Formula, ...] | None = None
	"""None for what is not one tensor. A size that comes from the data is a variable of no axis."""
	dtype: torch.dtype | None = None
	varies: bool = True
	"""Whether it depends on the values of the inputs, and not just on their sizes."""
	value: Any = None
	"""A weight's tensor, or a graph's module."""

	@property
	def name(self) -> str:
		"""Returns the operator's name without its overload, if it is torch's own."""
		return self.op.overloadpacket.__name__ if getattr(self.op, "namespace", "") == "aten" else ""

	def operands(self) -> list[Any]:
		"""Returns the arguments, with lists opened."""
		return tree_leaves(self.args)


def read_terms(program: ExportedProgram, places: Places) -> list[Any]:
	"""Returns a term or a constant for each of the program's results."""
	if not all(map(_writes_are_plain, graphs_of(program.graph_module))):
		program = program.run_decompositions({})  # which makes it functional
	return _read(program.graph_module, weights_of(program), dict(places))


def is_from_data(shape: Iterable[Formula] | None) -> bool:
	"""Returns whether the values of the inputs set one of these sizes."""
	return any(isinstance(name, str) for length in shape or () for name in length.sizes)


def _writes_are_plain(graph: Graph) -> bool:
	"""Whether each operator that works in place changes a whole new tensor, which is then read only as its result."""
	order = {node: position for position, node in enumerate(graph.nodes)}
	sharing: dict[Node, list[Node]] = {}
	whole: set[Node] = set()
	for node in order:
		schema = schema_of(node.target)
		first = node.args[0] if node.args and isinstance(node.args[0], Node) else None
		if schema and schema.is_mutable:
			written = [bool(arg.alias_info and arg.alias_info.is_write) for arg in schema.arguments]
			if first is None or first not in whole or any(written[1:]):
				return False
			if any(order[user] > order[node] for alias in sharing[first] for user in alias.users):
				return False
		is_view = schema is None or any(result.alias_info for result in schema.returns)
		sharing[node] = sharing[first] if is_view and first else []
		sharing[node].append(node)
		if schema and (schema.is_mutable or not is_view):
			whole.add(node)
	return True


def _read(module: GraphModule, weights: dict[str, Any], known: dict[Any, Any]) -> list[Any]:
	def convert(size: Any) -> Formula:
		return from_sympy(expression_of(size), known) if isinstance(size, _SYMBOLIC) else number(size)

	terms: dict[Node, Any] = {}
	inputs = itertools.count()
	for node in module.graph.nodes:
		result: Any = node.meta.get("val")
		args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), terms.__getitem__)
		if node.target is torch.ops.aten.slice.Tensor:
			_note_length(result, _by_name(node.target, args, kwargs), known)
		is_tensor = isinstance(result, torch.Tensor)
		form: dict[str, Any] = {"shape": tuple(map(convert, result.shape)), "dtype": result.dtype} if is_tensor else {}
		if node.op == "output":
			return tree_leaves(args)
		position = next(inputs) if node.op == "placeholder" and node.name not in weights else None
		if isinstance(result, _SYMBOLIC) and expression_of(result).free_symbols <= known.keys():
			terms[node] = _size(node, args) or convert(result)
		elif node.name in weights:
			terms[node] = Term("weight", {}, **form, varies=False, value=weights[node.name])
		elif node.op == "placeholder":
			terms[node] = Term("input", {"position": position}, **form)
		elif node.op == "get_attr":
			inner = operator.attrgetter(node.target)(module)
			if isinstance(inner, GraphModule):
				terms[node] = Term("graph", {"results": _read(inner, {}, known)}, varies=False, value=inner)
			else:
				terms[node] = Term("weight", {}, **form, varies=False, value=inner)
		else:
			named = _without_unread_values(node, _by_name(node.target, args, kwargs))
			varies = any(isinstance(part, Term) and part.varies for part in tree_leaves(named))
			terms[node] = Term(node.target, named, **form, varies=varies)
	raise AssertionError("a graph ends with its output")


def _without_unread_values(node: Node, args: dict[str, Any]) -> dict[str, Any]:
	"""Puts zeros in place of an operand that gives only its dtype or shape, as in `grid.type_as(x)`."""
	name = Term(node.target, args).name
	key = "other" if name in ("type_as", "expand_as", "view_as", "reshape_as") else "self"
	if key == "self" and not (name.startswith("new_") or name.endswith("_like")):
		return args
	if not isinstance(like := args.get(key), Term) or like.shape is None:
		return args
	shape = () if name == "type_as" or name.startswith("new_") else like.shape
	if is_from_data(shape):
		return args
	zeros = {"size": list(shape), "dtype": like.dtype, "layout": None, "device": node.meta["val"].device}
	return args | {key: Term(torch.ops.aten.zeros.default, zeros | {"pin_memory": None}, shape, like.dtype, False)}


def _note_length(result: Any, args: dict[str, Any], known: dict[Any, Any]) -> None:
	"""torch 2.11 gives a slice of a dynamic axis a new symbol, as if the data set its length."""
	symbol = expression_of(result.shape[args["dim"]])
	if not symbol.is_Symbol or symbol in known or args["step"] != 1:
		return
	whole = args["self"].shape[args["dim"]]
	ends = (args["start"] or 0, whole if args["end"] is None else args["end"])
	if not any(isinstance(end, Term) for end in ends):
		start, end = (
			apply("where", apply("<", n, 0), apply("max", apply("+", n, whole), 0), apply("min", n, whole))
			for n in ends
		)
		known[symbol] = apply("max", apply("+", end, apply("*", -1, start)), 0)


def _size(node: Node, args: Any) -> Formula | None:
	"""What the graph computes. torch's own account is simplified by guards, and may hold only where they do."""
	if not isinstance(node.meta["val"], torch.SymInt) or not all(isinstance(arg, Formula | int) for arg in args):
		return None
	if node.target is operator.sub:
		return apply("+", args[0], apply("*", -1, args[1]))
	return apply(_ARITHMETIC[node.target], *args) if node.target in _ARITHMETIC else None


def _by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
	if schema_of(op) is None:
		return {"args": list(args), "kwargs": dict(kwargs)}
	return arguments_by_name(op, args, kwargs)
