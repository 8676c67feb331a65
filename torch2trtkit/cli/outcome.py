"""What a command has to say."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
	from ..artifact.result import Export

MISMATCH = 1
REFUSED = 2
FAULT = 70
INTERRUPTED = 130


class Outcome(NamedTuple):
	"""The result of a command: its text, the same as data for --json, and the exit status."""

	text: str
	data: dict[str, Any]
	status: int = 0

	@classmethod
	def of(cls, export: Export) -> Outcome:
		"""Makes the outcome of a command that has finished an export."""
		from dataclasses import asdict

		paths = {"engine": export.engine_path and str(export.engine_path), "onnx": str(export.onnx_path)}
		return cls(str(export), {"status": export.status, **paths, "report": asdict(export.report)})
