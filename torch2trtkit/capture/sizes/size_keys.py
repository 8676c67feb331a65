"""Dynamic sizes as keys of dicts and sets, and in strings. Python gives a trace no guard for either.

A lookup is made a branch: the key is compared with each one that the container has. A string that is more than a
message gets the traced number, and so bakes the size in.
"""

import ast
import re
from collections.abc import Callable, Iterator, KeysView, Mapping, Set
from contextlib import contextmanager
from numbers import Number
from types import FrameType
from typing import Any

import torch

from ...provenance import source
from ...provenance.statements import UNKNOWN, Source, always_raises, is_report, source_of, value_of
from ...torch_compat.size_patches import sizes_hashed_by, sizes_written_as_numbers
from ...torch_compat.symbols import expression_of, original_expression, trace_id

_BY_KEY = ("add", "discard", "get", "pop", "remove", "setdefault")
_PASSING_TEXT_ON = (ast.Attribute, ast.BinOp, ast.FormattedValue, ast.IfExp, ast.List, ast.Tuple, ast.keyword)
_TAKES_A_MESSAGE = re.compile(r"assert|check|debug|error|exception|info|log|print|warn|record_function|nvtx", re.I)


class SizeKeys:
	"""Follows the keys of one model over all its traces."""

	def __init__(self) -> None:
		self._hashed: dict[int, torch.SymInt] = {}
		self._caches: dict[int, Any] = {}
		self._containers: dict[int, Any] = {}
		self._keys: dict[tuple[int, int], Any] = {}
		"""Those that the containers had when the last trace ended."""
		self._from_trials: set[tuple[int, int]] = set()
		"""The keys that a cache got between traces, from this package's own calls of the model."""

	@contextmanager
	def followed(self) -> Iterator[None]:
		"""Lets the model hash sizes and write them into strings."""
		self._from_trials |= self._current_keys().keys() - self._keys.keys()
		try:
			with sizes_hashed_by(self._hash), sizes_written_as_numbers(self._needs_the_number):
				yield
		finally:
			self._keys |= self._current_keys()

	def _current_keys(self) -> dict[Any, Any]:
		return {(place, id(key)): key for place, container in self._containers.items() for key in container}

	def _keys_of(self, container: Any, is_store: bool) -> list[Any] | None:
		"""None for a store that no lookup came before, as a cache's does. A later lookup of a number would miss it."""
		if is_store and id(container) not in self._containers:
			return None
		self._containers[id(container)] = container
		return [key for key in container if (id(container), id(key)) not in self._from_trials]

	def _hash(self, size: torch.SymInt, frame: FrameType) -> int | None:
		"""Equals a key's hash only if the size is that key, so that no later call finds what this trace stores."""
		if _is_in_model(frame):
			equal = _equal_key(size, frame, self._keys_of)
			if equal is UNKNOWN and _only_checks(frame):
				equal = size
			if equal is UNKNOWN:
				raise TypeError("a dynamic size can be a key only in a lookup, or in a cache")
			if not isinstance(equal, torch.SymInt):
				return hash(equal)
			self._hashed[id(size)] = size  # torch reads the model's dicts afterwards
			size = equal
		elif id(size) not in self._hashed:
			return None
		return hash((trace_id(size), original_expression(size)))

	def _needs_the_number(self, frame: FrameType) -> bool:
		return _is_in_model(frame) and not self._is_harmless(frame)

	def _is_harmless(self, frame: FrameType) -> bool:
		"""Whether the text that a line makes is a message, or the key of a cache that was empty before the trace."""
		file = source_of(frame)
		texts = [node for node in file.at(frame.f_lineno) if _makes_text(node)]

		def is_harmless(node: ast.AST, hops: int) -> bool:
			if _is_message(node, file) or self._is_cache_key(node, file, frame):
				return True
			uses = file.uses(node) if hops else None
			return uses is not None and all(is_harmless(use, hops - 1) for use in uses)

		return all(is_harmless(text, 2) for text in texts) if texts else any(map(is_report, file.at(frame.f_lineno)))

	def _is_cache_key(self, node: ast.AST, file: Source, frame: FrameType) -> bool:
		lookups = (lookup for parent, child in file.around(node) if (lookup := _lookup(parent)) and lookup[1] is child)
		cache = next((value_of(container, frame) for container, _ in lookups), None)
		if isinstance(cache, dict) and not cache:
			self._caches[id(cache)] = cache
		return id(cache) in self._caches


def _is_in_model(frame: FrameType) -> bool:
	return source.is_model_code(frame.f_code.co_filename) and bool(source.model_stack())


def _only_checks(frame: FrameType) -> bool:
	"""Whether the line is a test that can only raise, such as `assert len(set(lengths)) == 1`."""
	return any(
		isinstance(node, ast.Assert) or (isinstance(node, ast.If) and always_raises(node.body) and not node.orelse)
		for node in source_of(frame).at(frame.f_lineno)
	)


def _lookup(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
	"""The container and the key, if `node` has the form of a lookup."""
	if isinstance(node, ast.Subscript):
		return node.value, node.slice
	if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
		return node.comparators[0], node.left
	if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _BY_KEY and node.args:
		return node.func.value, node.args[0]
	return None


def _is_store(lookup: ast.AST) -> bool:
	if isinstance(lookup, ast.Subscript):
		return isinstance(lookup.ctx, ast.Store)
	return isinstance(lookup, ast.Call) and getattr(lookup.func, "attr", "") == "add"


def _equal_key(size: torch.SymInt, frame: FrameType, keys_of: Callable[[Any, bool], list[Any] | None]) -> Any:
	"""Compares the keys of a line's lookups with those of their containers, which gives guards.

	Returns what stands for `size` in a key that is equal, `size` if there is none, and `UNKNOWN` if that is not clear.
	"""
	result = UNKNOWN
	for node in source_of(frame).at(frame.f_lineno):
		if isinstance(node, ast.Call) and hasattr(value_of(node.func, frame), "cache_info"):
			result = size if result is UNKNOWN else result  # the function computes what its cache would have held
		if not (lookup := _lookup(node)):
			continue
		container = value_of(lookup[0], frame)
		if container is not UNKNOWN and not isinstance(container, Mapping | Set | KeysView):
			continue
		key = value_of(lookup[1], frame)
		if key is not UNKNOWN and not any(isinstance(part, torch.SymInt) for part in _parts(key)):
			continue
		if key is UNKNOWN or container is UNKNOWN or (others := keys_of(container, _is_store(node))) is None:
			return UNKNOWN
		result = size if result is UNKNOWN else result
		for other in others:
			if (pairs := _paired(key, other)) and all(own == its for own, its in pairs):
				result = next((its for own, its in pairs if expression_of(own) == expression_of(size)), result)
				break
	return result


def _parts(key: Any) -> list[Any]:
	return [part for item in key for part in _parts(item)] if isinstance(key, tuple) else [key]


def _paired(key: Any, other: Any) -> list[tuple[torch.SymInt, Any]] | None:
	"""Each size in `key` with its counterpart in `other`. None if they differ at all sizes."""
	if isinstance(key, tuple):
		if not isinstance(other, tuple) or len(key) != len(other):
			return None
		parts = list(map(_paired, key, other))
		return None if any(part is None for part in parts) else [pair for part in parts for pair in part or ()]
	if isinstance(other, torch.SymInt):
		if not isinstance(key, torch.SymInt):
			return [(other, key)] if isinstance(key, int) else None
		return [(key, other)] if trace_id(key) == trace_id(other) else None
	if isinstance(key, torch.SymInt):
		return [(key, int(other))] if isinstance(other, Number) and other % 1 == 0 else None  # type: ignore
	return [] if key is other or (key == other) is True else None


def _makes_text(node: ast.AST) -> bool:
	if isinstance(node, ast.Call):
		return ast.unparse(node.func).rpartition(".")[2] in ("format", "join", "repr", "str")
	return isinstance(node, ast.JoinedStr) or (
		isinstance(node, ast.BinOp) and isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
	)


def _is_message(node: ast.AST, file: Source) -> bool:
	for parent, child in file.around(node):
		if isinstance(parent, ast.Call) and not _makes_text(parent):
			if _TAKES_A_MESSAGE.search(ast.unparse(parent.func)):
				return True
		elif isinstance(parent, ast.Assert):
			return child is parent.msg
		elif isinstance(parent, ast.Raise):
			return True
		if not (isinstance(parent, _PASSING_TEXT_ON) or _makes_text(parent)):
			break
	return False
