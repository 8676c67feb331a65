"""One call from a PyTorch model to a verified TensorRT engine.

Names are imported on first use, so the command line and the build worker never load torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
	from .artifact.result import Export
	from .backend.options import BuildOptions
	from .checkpoint import resave_checkpoint
	from .errors import ExportError, VerificationError
	from .operators.extend import register_translation
	from .pipeline.export import export_engine, export_onnx
	from .pipeline.from_onnx import build_engine
	from .pipeline.load import load_engine, load_onnx
	from .pipeline.reverify import verify_engine
	from .spec.axes import Axis
	from .spec.options import Metric, Precision
	from .tools.explain import explain
	from .tools.validate import validate

_HOMES = {
	"Axis": ".spec.axes",
	"BuildOptions": ".backend.options",
	"Export": ".artifact.result",
	"ExportError": ".errors",
	"Metric": ".spec.options",
	"Precision": ".spec.options",
	"VerificationError": ".errors",
	"build_engine": ".pipeline.from_onnx",
	"explain": ".tools.explain",
	"export_engine": ".pipeline.export",
	"export_onnx": ".pipeline.export",
	"load_engine": ".pipeline.load",
	"load_onnx": ".pipeline.load",
	"register_translation": ".operators.extend",
	"resave_checkpoint": ".checkpoint",
	"validate": ".tools.validate",
	"verify_engine": ".pipeline.reverify",
}

__all__ = [
	"Axis",
	"BuildOptions",
	"Export",
	"ExportError",
	"Metric",
	"Precision",
	"VerificationError",
	"build_engine",
	"explain",
	"export_engine",
	"export_onnx",
	"load_engine",
	"load_onnx",
	"register_translation",
	"resave_checkpoint",
	"validate",
	"verify_engine",
]


def __getattr__(name: str) -> Any:
	if name not in _HOMES:
		raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
	try:
		return getattr(importlib.import_module(_HOMES[name], __name__), name)
	except ModuleNotFoundError as error:
		raise ImportError(f"{name} needs {error.name}. Install all of torch2trtkit, not runtime-only.") from error


def __dir__() -> list[str]:
	return sorted({*globals(), *__all__})
