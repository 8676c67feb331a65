"""Finds the exceptions that a model catches. A `try` is a branch, and a trace may take the wrong side of it."""

import ast
import contextlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from ..torch_compat.pytree import tree_leaves
from . import source
from .statements import UNKNOWN, always_raises, line_of, model_frames, source_of, value_of

Place = tuple[str, int, type]
"""The file and line at which the model met an exception, and its type."""
_TRACED_TYPES = re.compile(r"Sym(Int|Float|Bool)|FakeTensor|FunctionalTensor")
_EVERYDAY = (AttributeError, GeneratorExit, ImportError, KeyError, StopIteration)
_FACTORING = ("cholesky", "inverse", "linalg_cholesky", "linalg_inv", "linalg_lu_factor", "linalg_solve")
_INDEXING = ("__getitem__", "__setitem__", "embedding", "gather", "index_select", "one_hot", "take")


@contextlib.contextmanager
def traced_by(tracer: Callable[[FrameType, str, Any], Any] | None) -> Iterator[None]:
	"""Sets Python's trace function for a while. A debugger's is put back afterwards."""
	previous = sys.gettrace()
	sys.settrace(tracer)
	try:
		yield
	finally:
		sys.settrace(previous)


class Caught:
	"""The exceptions that one call of the model met, and those that it would catch for other values."""

	def __init__(self) -> None:
		self.errors: dict[Place, BaseException] = {}
		"""But for the kinds that are everyday Python, such as a cache's KeyError."""
		self.on_values: list[str] = []
		"""The lines that raise for some values, where the model would go on."""
		self.on_types: list[str] = []
		"""The lines that compare the exact type of a dynamic size, which in a trace is not `int`."""

	def watching(self) -> contextlib.AbstractContextManager[None]:
		"""Returns the context to call the model in, which records its exceptions and its tests of a size's type."""
		return traced_by(self._on_call)

	def _on_call(self, frame: FrameType, event: str, details: Any) -> Any:
		if not source.is_model_code(frame.f_code.co_filename):
			return None
		frame.f_trace_lines = {"type", "int"} <= {*frame.f_code.co_names}
		return self._on_event

	def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
		if event == "line" and _compares_a_sizes_type(frame):
			self.on_types.append(line_of(frame, frame.f_lineno))
		if event == "exception" and not any(details[1] is error for error in self.errors.values()):
			kind, error, trace = details
			is_traced = any(isinstance(text, str) and _TRACED_TYPES.search(text) for text in error.args)
			if is_traced or not issubclass(kind, _EVERYDAY):
				self.errors.setdefault((frame.f_code.co_filename, frame.f_lineno, kind), error.with_traceback(trace))
		return self._on_event

	def note_call(self, name: str, args: Any) -> None:
		"""Notes the model's line if the torch function `name` raises for some values, and the model would go on."""
		if (kind := _error_on_values(name, args)) and catching_frame(kind):
			self.on_values.append(source.running_line() or name)


def _compares_a_sizes_type(frame: FrameType) -> bool:
	tests = (node for node in source_of(frame).at(frame.f_lineno) if isinstance(node, ast.Compare))
	calls = (side for test in tests for side in (test.left, *test.comparators) if isinstance(side, ast.Call))
	values = (value_of(call.args[0], frame) for call in calls if ast.unparse(call.func) == "type" and call.args)
	return any(type(value) is torch.SymInt for value in values)


def _error_on_values(name: str, args: Any) -> type | None:
	"""The exception that the torch function `name` raises for some values of its tensors, if any."""
	if name in _FACTORING:
		return torch.linalg.LinAlgError
	if name in _INDEXING:
		indices = args[:1] if name in ("embedding", "one_hot") else args[1:2] if name.startswith("__") else args[1:]
		parts = tree_leaves(indices)
		if any(isinstance(part, torch.Tensor) and part.dtype in (torch.int32, torch.int64) for part in parts):
			return RuntimeError if name in ("gather", "one_hot") else IndexError
	return None


def catching_frame(kind: Any) -> FrameType | None:
	"""Returns the running frame of the model that would go on after an exception of type `kind`, if any.

	`kind` may be `UNKNOWN`.
	"""
	for frame in model_frames():
		if getattr(frame.f_code, "co_exceptiontable", None) == b"":  # which saves parsing its file
			continue
		file = source_of(frame)
		statements = [node for node in file.at(frame.f_lineno) if isinstance(node, ast.stmt)]
		for node, child in file.around(statements[-1]) if statements else ():
			if child in getattr(node, "body", ()) and _catches(node, kind, frame):
				return frame
	return None


def _catches(node: ast.AST, kind: Any, frame: FrameType) -> bool:
	if isinstance(node, ast.With):
		return any(_suppresses(item.context_expr, kind, frame) for item in node.items)
	handlers = getattr(node, "handlers", ())
	return any(_covers(handler.type, kind, frame) and not always_raises(handler.body) for handler in handlers)


def _covers(caught: ast.expr | None, kind: Any, frame: FrameType) -> bool:
	try:
		return caught is None or issubclass(kind, value_of(caught, frame))
	except TypeError:  # either is unknown
		return True


def _suppresses(manager: ast.expr, kind: Any, frame: FrameType) -> bool:
	maker = value_of(manager.func if isinstance(manager, ast.Call) else manager, frame)
	if maker is contextlib.suppress and isinstance(manager, ast.Call):
		return any(_covers(caught, kind, frame) for caught in manager.args)
	if isinstance(maker, contextlib.suppress):
		return True
	function: Any = inspect.unwrap(getattr(maker, "__exit__", maker)) if maker is not UNKNOWN else None
	if not hasattr(function, "__code__") or not source.is_model_code(function.__code__.co_filename):
		return False
	try:
		nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
	except (OSError, SyntaxError):
		return False
	if function.__name__ == "__exit__":
		results = (node.value for node in nodes if isinstance(node, ast.Return) and node.value)
		return any(not isinstance(result, ast.Constant) or result.value for result in results)
	yielding = (n for n in nodes if isinstance(n, ast.Try) and any(isinstance(p, ast.Yield) for p in ast.walk(n)))
	return any(_catches(node, kind, frame) for node in yielding)
