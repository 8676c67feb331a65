"""One call from a PyTorch model to a verified TensorRT engine.

Names are imported on first use, so the command line and the build worker never load torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .axes import Axis
    from .backend.options import BuildOptions
    from .checkpoint import resave_checkpoint
    from .errors import ExportError, VerificationError
    from .export import export_engine, export_onnx
    from .extend import register_translation
    from .from_onnx import build_engine
    from .precision.options import Metric, Precision
    from .result import Export
    from .runtime.engine import load_engine
    from .runtime.onnx import load_onnx
    from .verify.engine import verify_engine

_HOMES = {
    "Axis": ".axes",
    "BuildOptions": ".backend.options",
    "Export": ".result",
    "ExportError": ".errors",
    "Metric": ".precision.options",
    "Precision": ".precision.options",
    "VerificationError": ".errors",
    "build_engine": ".from_onnx",
    "export_engine": ".export",
    "export_onnx": ".export",
    "load_engine": ".runtime.engine",
    "load_onnx": ".runtime.onnx",
    "register_translation": ".extend",
    "resave_checkpoint": ".checkpoint",
    "verify_engine": ".verify.engine",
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
    "export_engine",
    "export_onnx",
    "load_engine",
    "load_onnx",
    "register_translation",
    "resave_checkpoint",
    "verify_engine",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
