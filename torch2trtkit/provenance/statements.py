"""Reads the source of the model's running lines, for what a trace cannot see: handlers, and where a value goes."""

import ast
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

from . import source

UNKNOWN: Any = object()
_REPORTING = re.compile(r"print|(\w+\.)*(warn\w*|_?log(ger|ging)?\.(debug|info|error|critical))")
_HARMLESS_CALLS = re.compile(r"(?s)(.*\.)?(dict|float|frozenset|int|keys|len|list|max|min|set|size|str|tuple)")


class Source:
	"""The syntax tree of a file."""

	def __init__(self, text: str) -> None:
		try:
			tree = ast.parse(text)
		except SyntaxError:
			tree = ast.parse("")
		self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
		self._lines: dict[int, list[ast.AST]] = {}
		for node in self._parents:
			if isinstance(node, ast.expr | ast.stmt):
				for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
					self._lines.setdefault(line, []).append(node)

	def at(self, line: int) -> list[ast.AST]:
		"""Returns the statements and expressions that reach over a line, the outermost first."""
		return self._lines.get(line, [])

	def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
		"""Yields the nodes that hold `node`, from the innermost up to its function, each with its child on the way."""
		while (parent := self._parents.get(node)) is not None:
			yield parent, node
			if isinstance(parent, ast.FunctionDef | ast.Lambda):
				return
			node = parent

	def uses(self, node: ast.AST) -> list[ast.AST] | None:
		"""Returns the reads of the local variable that `node` is assigned to, or None if it is not assigned to one."""
		holders = [node, *(parent for parent, _ in self.around(node))]
		statement = next((holder for holder in holders if isinstance(holder, ast.stmt)), None)
		if not (isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(holders[-1], ast.FunctionDef)):
			return None
		target, *others = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
		body = list(ast.walk(holders[-1]))
		if others or not isinstance(target, ast.Name):
			return None
		if any(isinstance(part, ast.Global | ast.Nonlocal) and target.id in part.names for part in body):
			return None
		return [n for n in body if isinstance(n, ast.Name) and n.id == target.id and isinstance(n.ctx, ast.Load)]


_parsed = lru_cache(maxsize=32)(Source)


def source_of(frame: FrameType) -> Source:
	"""Returns the syntax tree of the file that a frame runs. It is empty if Python has not kept the text."""
	return _parsed("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))


def model_frames() -> list[FrameType]:
	"""Returns the model's running frames, the innermost first."""
	stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
	return [frame for frame in stack if source.is_model_code(frame.f_code.co_filename)][: len(source.model_stack())]


def line_of(frame: FrameType, line: int) -> str:
	"""Returns a line of a frame's function, as errors give it."""
	return str(source.Frame(frame.f_code.co_filename, line, frame.f_code.co_name))


def is_report(node: ast.AST) -> bool:
	"""Returns whether `node` is a call that prints, warns or logs."""
	return isinstance(node, ast.Call) and bool(_REPORTING.fullmatch(ast.unparse(node.func)))


def always_raises(block: list[ast.stmt]) -> bool:
	"""Returns whether the only way out of a block is an exception."""
	leaves = (ast.Break, ast.Continue, ast.Return)
	has_way_out = any(isinstance(node, leaves) for statement in block for node in ast.walk(statement))
	return bool(block) and isinstance(block[-1], ast.Raise) and not has_way_out


def value_of(node: ast.expr, frame: FrameType) -> Any:
	"""Evaluates an expression of a frame once more. `UNKNOWN` if that fails or might change something."""
	for part in ast.walk(node):
		is_call = isinstance(part, ast.Call) and not _HARMLESS_CALLS.fullmatch(ast.unparse(part.func))
		if is_call or isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom):
			return UNKNOWN
	try:
		return eval(compile(ast.Expression(node), "<frozen expression>", "eval"), {**frame.f_globals, **frame.f_locals})
	except Exception:
		return UNKNOWN
