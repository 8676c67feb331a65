"""What a command has to say."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..result import Export

MISMATCH, REFUSED, FAULT, INTERRUPTED = 1, 2, 70, 130


class Outcome(NamedTuple):
    text: str
    data: dict[str, Any]
    """For --json."""
    status: int = 0

    @classmethod
    def of(cls, export: Export) -> Outcome:
        from dataclasses import asdict

        paths = {"engine": export.engine_path and str(export.engine_path), "onnx": str(export.onnx_path)}
        return cls(str(export), {"status": export.status, **paths, "report": asdict(export.report)})
