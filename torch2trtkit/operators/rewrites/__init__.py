"""Operators that a target lacks, or that torch translates wrongly, written in other torch operators.

They run inside the exporter's own decomposition. So they see symbolic sizes, they apply to what other operators
decompose into, and their nodes keep the model's line.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram

from ...errors import ExportError, summarize
from ...provenance import causes, source
from ...torch_compat.pytree import tree_map_only
from . import (  # noqa: F401  (each registers its rules)
	arithmetic,
	bits,
	convolution,
	distances,
	division,
	linalg,
	masks,
	nans,
	odd_types,
	plain,
	pooling,
	ranges,
	reductions,
	regions,
	resample,
	scans,
	scatter,
	selection,
	spectral,
	splits,
	statistics,
	suppression,
	tails,
	triangles,
	unique,
)
from .complex_numbers import COMPLEX_RULES, is_complex
from .rules import RULES, Context, Refusal, Rule, aten

Table = dict[Any, Callable[..., Any]]
_rewritten: ContextVar[set[str]] = ContextVar("rewritten")


@contextmanager
def recording() -> Iterator[set[str]]:
	"""Yields a set that gets the name of each operator that a rule rewrites in the block."""
	token = _rewritten.set(set())
	try:
		yield _rewritten.get()
	finally:
		_rewritten.reset(token)


_ALONG_AN_AXIS = (
	*(aten.cummax.default, aten.cummin.default, aten.index_add.default, aten.index_reduce.default),
	*(aten.kthvalue.default, aten.median.dim, aten.mode.default, aten.nanmedian.dim, aten.scatter_reduce.two),
)
"""The operators whose rules need an axis, where PyTorch takes a scalar too."""


def decompositions(program: ExportedProgram, context: Context, torchs: Table, more: Mapping[Any, Rule]) -> Table:
	"""Returns torch's table of decompositions with the rules on top, and `more` on top of those."""
	context.beyond_finite = nans.before_tests(program) | nans.masked_pools(program)
	rules = RULES | {op: partial(_also_on_a_scalar, RULES[op]) for op in _ALONG_AN_AXIS}
	if is_complex([node.meta.get("val") for node in program.graph.nodes]):
		rules |= {op: partial(_by_type, rule, rules.get(op)) for op, rule in COMPLEX_RULES.items()}
	rules = {op: partial(_owning_up, rule) for op, rule in rules.items()} | dict(more)
	return torchs | {op: partial(_apply, rule, context, op, torchs.get(op)) for op, rule in rules.items()}


def _also_on_a_scalar(rule: Rule, context: Context, x: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
	if x.ndim:
		return rule(context, x, *args, **kwargs)
	result = rule(context, *tree_map_only(torch.Tensor, torch.atleast_1d, (x, *args)), **kwargs)
	return tree_map_only(torch.Tensor, lambda part: part.reshape(()), result)


def _by_type(for_complex: Any, for_real: Rule | None, context: Context, /, *args: Any, **kwargs: Any) -> Any:
	if is_complex((args, kwargs)):
		return for_complex(*args, **kwargs)
	return for_real and for_real(context, *args, **kwargs)


def _owning_up(rule: Rule, context: Context, /, *args: Any, **kwargs: Any) -> Any:
	"""Calls one of our own rules, and turns an exception that it did not foresee into a refusal that says so."""
	try:
		return rule(context, *args, **kwargs)
	except (Refusal, ExportError):
		raise
	except Exception as error:
		if source.of_exception(error):  # the rule called an operator that the user translates
			raise
		raise Refusal(f"could not be rewritten. {causes.OUR_FAULT} {summarize(error)}") from error


def _apply(rule: Rule, context: Context, op: Any, fallback: Any, /, *args: Any, **kwargs: Any) -> Any:
	try:
		result = None if op in context.left_alone else rule(context, *args, **kwargs)
	except Refusal as refusal:
		context.refuse(op, str(refusal))
		return NotImplemented
	if result is None:
		return NotImplemented if fallback is None else fallback(*args, **kwargs)
	_rewritten.get(set()).add(op.overloadpacket.__name__.lstrip("_"))
	# The model may take a view of the result, and the operator's own result would be contiguous.
	return tree_map_only(torch.Tensor, partial(torch.clone, memory_format=torch.contiguous_format), result)
