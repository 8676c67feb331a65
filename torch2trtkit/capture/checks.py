"""Lets a trace pass the model's checks on values: statements that can only raise, warn or print.

A trace has no values, so each test in such a statement is answered with a guess. If the statement then raises, the
model is traced again with the next combination of answers. The engine has no such check.
"""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch.export import ExportedProgram

from ..errors import ExportError
from ..provenance import source
from ..provenance.handlers import catching_frame
from ..provenance.statements import UNKNOWN, always_raises, is_report, line_of, source_of, value_of
from ..torch_compat.size_patches import value_tests_answered_by
from ..torch_compat.symbols import GuardOnDataDependentSymNode
from .idle_blocks import has_other_effects, idle_block

_MOST_TESTS = 4
"""In one statement."""


def _only_reports(block: list[ast.stmt]) -> bool:
	return all(
		isinstance(statement, ast.Assert | ast.Pass)
		or (isinstance(statement, ast.If) and all(always_raises(b) or _only_reports(b) for b in _sides(statement)))
		or (isinstance(statement, ast.Expr) and is_report(statement.value))
		for statement in block
	)


def _sides(statement: ast.If) -> tuple[list[ast.stmt], list[ast.stmt]]:
	return statement.body, statement.orelse


def _is_check(node: ast.Assert | ast.If) -> bool:
	return _only_reports([node]) or (isinstance(node, ast.If) and any(map(always_raises, _sides(node))))


def _raised(statement: ast.stmt, frame: FrameType) -> Iterator[Any]:
	"""The types of the exceptions that a check may raise."""
	for node in ast.walk(statement):
		if isinstance(node, ast.Assert):
			yield AssertionError
		elif isinstance(node, ast.Raise):
			yield value_of(getattr(node.exc, "func", node.exc), frame) if node.exc else UNKNOWN


@dataclass
class _Check:
	statement: ast.Assert | ast.If
	file: str
	line: str
	tests: list[int] = field(default_factory=list)
	"""By their places in the bytecode."""
	attempt: int = 0
	"""Each bit reverses the first guess for one of them."""

	def answer(self, place: int) -> bool:
		if place not in self.tests:
			self.tests.append(place)
		test = self.statement.test
		negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
		guess = isinstance(self.statement, ast.Assert) != negated
		return guess != bool(self.attempt >> self.tests.index(place) & 1)


class Checks:
	"""Answers the tests in one model's checks on values, and remembers the answers from trace to trace."""

	def __init__(self) -> None:
		self._checks: dict[tuple[str, int], _Check] = {}
		self._idle: dict[tuple[str, range], str] = {}

	@property
	def notes(self) -> list[str]:
		"""Returns a note for each check that the engine leaves out."""
		return [f"the engine does not make this check on values: {check.line}" for check in self._checks.values()]

	def answered(self) -> AbstractContextManager[Any]:
		"""Returns the context in which a trace gets a guess for each test in a check."""
		return value_tests_answered_by(self._answer)

	def _answer(self) -> bool | None:
		frames = list(traceback.walk_stack(sys._getframe()))
		depth = next((n for n, (f, _) in enumerate(frames) if source.is_model_code(f.f_code.co_filename)), None)
		if depth is None or not _asks_directly(frames[depth - 1][0]):
			return None
		frame, line = frames[depth]
		file = frame.f_code.co_filename
		for statement in source_of(frame).at(line):
			if isinstance(statement, ast.Assert | ast.If) and line <= (statement.test.end_lineno or 0):
				if isinstance(statement, ast.If) and (lines := idle_block(statement, frame)):
					self._idle[file, lines] = line_of(frame, statement.lineno)
					return True
				if not _is_check(statement) or any(map(catching_frame, _raised(statement, frame))):
					continue
				where = line_of(frame, statement.lineno)
				check = self._checks.setdefault((file, statement.lineno), _Check(statement, file, where))
				return check.answer(frame.f_lasti)
		return None

	def require_idle(self, program: ExportedProgram) -> None:
		"""Raises if a block that was taken to only skip work does more than that."""
		for place, line in self._idle.items():
			if has_other_effects(program, *place):
				raise ExportError(
					"the model branches on a tensor's value, around a call that changes or keeps other tensors.",
					line,
					remedy="Make that change outside the branch.",
				)

	def reconsider(self, error: BaseException) -> bool:
		"""Moves a check on to its next answers if it raised `error`, and returns whether to trace again."""
		if isinstance(error, GuardOnDataDependentSymNode):
			return False
		places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
		for check in reversed(self._checks.values()):
			lines = range(check.statement.lineno, (check.statement.end_lineno or 0) + 1)
			raised = any(file == check.file and line in lines for file, line in places)
			if raised and check.attempt + 1 < 2 ** min(len(check.tests), _MOST_TESTS):
				check.attempt += 1
				return True
		return False


def _asks_directly(callee: Any) -> bool:
	"""Whether the model's line wants a truth value itself, rather than some operator that it calls."""
	function = callee.f_locals.get("func") if callee.f_code.co_name == "__torch_function__" else None
	return getattr(function, "__name__", callee.f_code.co_name) in ("__bool__", "is_nonzero")
