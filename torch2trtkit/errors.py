"""The errors raised on purpose."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
	from collections.abc import Sequence

	from .artifact.report import Check, Report


class ExportError(Exception):
	"""Raised when an export, a build or a load is refused.

	The message says what went wrong, gives the evidence indented below that, and ends with what to do.
	"""

	parts: Sequence[ExportError] = ()
	"""An error for each operator, if it lists operators."""

	def __init__(self, what: str, *evidence: str | None, remedy: str | None = None) -> None:
		self.what = what
		self.evidence = [item for item in evidence if item]
		self.remedy = remedy
		indented = [f"  {line}" for item in self.evidence for line in item.splitlines()]
		super().__init__("\n".join(map(printable, [what, *indented, *(remedy or "").splitlines()])))

	@property
	def line(self) -> str | None:
		"""Returns the first line of the user's code that the message names, if any."""
		found = re.search(r"(?m)^[^:\n]+:\d+ in .*", "\n".join(self.evidence))
		return found[0] if found else None

	@property
	def cause(self) -> str:
		"""Returns what went wrong, without the line and the remedy."""
		return self.parts[0].what if len(self.parts) == 1 else self.what

	def add(self, *evidence: str | None) -> None:
		"""Appends more evidence to the message."""
		ExportError.__init__(self, self.what, *self.evidence, *evidence, remedy=self.remedy)


class VerificationError(ExportError):
	"""Raised when two of PyTorch, ONNX Runtime and the engine disagree. `report` holds every comparison made."""

	report: Report
	checks: Sequence[Check] = ()
	"""The checks of the stage that failed."""

	def after(self, checks: Sequence[Check]) -> VerificationError:
		"""Records the checks that led to this error, and returns it."""
		self.checks = checks
		return self


def printable(text: str) -> str:
	"""Returns `text` with its unprintable characters escaped, except for tabs.

	Names come from files, and must not be able to start a line or steer a terminal.
	"""
	return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in text)


def summarize(error: BaseException) -> str:
	"""Returns an exception's type and the first line of its message."""
	first = next((line for line in str(error).splitlines() if line.strip()), "")
	return f"{type(error).__name__}: {first[:600]}"
