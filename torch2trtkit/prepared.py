"""What the stages before precision hand on."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from .manifest import Manifest
from .precision.ranges import Ranges
from .request import Request
from .targets import Target
from .verify.metric import Scorer
from .verify.vectors import Case


@dataclass(frozen=True)
class Prepared:
    """A float32 graph for the target that has matched PyTorch. Each precision starts from a copy."""

    request: Request
    target: Target
    graph: ir.Model
    manifest: Manifest
    cases: list[Case]
    own: str
    """The lowest precision in the model itself, whose rounding errors the reference has."""
    ranges: Ranges
    """Measured unless the export is fp32."""
    scorer: Scorer | None
