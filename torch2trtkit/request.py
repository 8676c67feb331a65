"""The arguments of an export, read and checked before any slow work."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from .axes import read_axes, unstated_axes
from .capture.detector import is_stock_detector, read_images
from .capture.examples import Examples, read_examples
from .capture.model import random_state, unwrap
from .precision.options import Precision
from .precision.pins import read_pins
from .settings import Settings, read_tolerance, spool_for
from .shapes import ShapeSpace


@dataclass(frozen=True)
class Request(Settings):
    model: nn.Module
    examples: Examples
    space: ShapeSpace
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
        tolerance, metric = read_tolerance(tolerance)
        chosen = precision if isinstance(precision, Precision) else Precision(precision)
        model = unwrap(model)
        pins = read_pins(model, chosen.keep_fp32)
        spool = spool_for(chosen.name, metric, path)
        with random_state():  # a DataLoader draws a seed
            examples = (read_images if is_stock_detector(model) else read_examples)(model, args, kwargs, samples, spool)
        shapes = [examples.shapes[0], *spool.shapes] if spool else examples.shapes
        space = read_axes(axes, examples.dtypes, shapes)
        return cls(
            chosen.name, pins, opset, tolerance, metric, spool, model, examples, space, unstated_axes(axes, space)
        )
