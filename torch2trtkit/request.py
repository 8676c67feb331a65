"""The arguments of an export, read and checked before any slow work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from .axes import read_axes, unstated_axes
from .capture.detector import is_stock_detector, read_images
from .capture.examples import Examples, read_examples
from .capture.model import random_state, unwrap
from .capture.spool import Spool
from .errors import ExportError
from .precision import QUANTIZED
from .precision.options import Metric, Precision
from .precision.pins import Pins, read_pins
from .shapes import ShapeSpace
from .verify.compare import TOLERANCES
from .verify.engine import check_tolerance
from .verify.vectors import Case

_HELD, _HELD_FOR_METRIC = 16, 256
"""The most samples that are verified, of those that are streamed."""


@dataclass(frozen=True)
class Request:
    model: nn.Module
    examples: Examples
    space: ShapeSpace
    precision: str
    pins: Pins
    opset: int | None
    tolerance: float | None
    metric: Metric | None
    spool: Spool | None
    """All the samples, where the precision may be calibrated. `examples` then has only some of them."""
    unstated: tuple[str, ...]
    """The axes whose ranges come from the samples."""

    @classmethod
    def read(
        cls,
        model: nn.Module,
        args: Any,
        path: Path,
        kwargs: Any,
        samples: Any,
        axes: Any,
        precision: Any,
        opset: Any,
        tolerance: Any,
    ) -> Request:
        metric, tolerance = (tolerance, None) if isinstance(tolerance, Metric) else (None, tolerance)
        if callable(tolerance):
            raise ExportError("`tolerance` is a function.", remedy="Pass Metric(function, at_least=...), or at_most.")
        check_tolerance(tolerance)
        chosen = precision if isinstance(precision, Precision) else Precision(precision)
        model = unwrap(model)
        pins = read_pins(model, chosen.keep_fp32)
        spool = Spool(path, _HELD_FOR_METRIC if metric else _HELD) if chosen.name in (*QUANTIZED, "best") else None
        with random_state():  # a DataLoader draws a seed
            examples = (read_images if is_stock_detector(model) else read_examples)(model, args, kwargs, samples, spool)
        shapes = [examples.shapes[0], *spool.shapes] if spool else examples.shapes
        space = read_axes(axes, examples.dtypes, shapes)
        return cls(
            model, examples, space, chosen.name, pins, opset, tolerance, metric, spool, unstated_axes(axes, space)
        )

    def tolerance_for(self, *precisions: str) -> float:
        """The tolerance for a result that has been through all these precisions."""
        return max(TOLERANCES[name] for name in precisions) if self.tolerance is None else float(self.tolerance)

    @property
    def can_calibrate(self) -> bool:
        return self.spool is not None and not self.spool.all_constant

    def require_calibration(self, *, carries_its_own: bool) -> None:
        if carries_its_own and self.precision == "fp8":
            raise ExportError("the model carries int8 quantization, which is kept.", remedy='Use precision="int8".')
        if self.precision in QUANTIZED and not (carries_its_own or self.can_calibrate):
            raise ExportError(
                f"{self.precision} is calibrated on real inputs, and "
                + ("every sample is constant." if self.spool else "there are no `samples`."),
                remedy="Pass a few hundred inputs like those that the engine will get, as a list or a DataLoader.",
            )

    def number_samples(self, cases: Sequence[Case]) -> None:
        """Names the samples that were held by their places among all."""
        for case, number in zip(cases[1:], self.spool.held() if self.spool else ()):
            case.name = f"sample {number}"
