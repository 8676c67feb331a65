"""What the export functions return."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .files import Files
from .manifest import Manifest, Status
from .report import Report, table


@dataclass(frozen=True, repr=False)
class Export:
	"""A finished export.

	`status` is "verified" when the engine ran and matched, "built" when the ONNX file matched and the engine could not
	be run here, and "onnx" when no engine was asked for.
	"""

	engine_path: Path | None
	onnx_path: Path
	opset: int
	status: Status
	report: Report

	@classmethod
	def of(cls, files: Files, manifest: Manifest) -> Export:
		"""Makes the result of an export from its paths and its manifest."""
		return cls(files.engine, files.onnx, manifest.report.opset, manifest.status, manifest.report)

	def __repr__(self) -> str:
		engine = [("engine", str(self.engine_path))] if self.engine_path else []
		return table([("status", self.status), *engine, ("onnx", str(self.onnx_path)), *self.report.rows()])
