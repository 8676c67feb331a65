"""The errors raised on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .artifact.report import Check, Report


class ExportError(Exception):
    """A refusal: what went wrong, the evidence indented below it, then what to do."""

    def __init__(self, what: str, *evidence: str | None, remedy: str | None = None) -> None:
        self.what = what
        self.evidence = [item for item in evidence if item]
        self.remedy = remedy
        indented = [f"  {line}" for item in self.evidence for line in item.splitlines()]
        super().__init__("\n".join(map(printable, [what, *indented, *(remedy or "").splitlines()])))

    def add(self, *evidence: str | None) -> None:
        ExportError.__init__(self, self.what, *self.evidence, *evidence, remedy=self.remedy)


class VerificationError(ExportError):
    """Two of PyTorch, ONNX Runtime and the engine disagree. `report` holds every comparison made."""

    report: Report
    checks: Sequence[Check] = ()
    """Those of the stage that failed."""

    def after(self, checks: Sequence[Check]) -> VerificationError:
        """Records the checks that led to this error, and returns it."""
        self.checks = checks
        return self


def printable(text: str) -> str:
    """Names come from files, and must not be able to start a line or steer a terminal."""
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in text)


def summarize(error: BaseException) -> str:
    """Another library's exception on one line."""
    first = next((line for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {first[:600]}"
