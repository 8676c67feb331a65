"""Rewrites an ONNX graph for a target. `order` lists the passes."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx_ir as ir

from ..errors import ExportError, summarize
from ..provenance import source
from ..spec.targets import Target
from .limits import refuse
from .order import passes_for


def lower(model: ir.Model, target: Target, opset: int, problems: Sequence[str] = ()) -> None:
    """Rewrites a float32 graph into one that `target` reads correctly at `opset`, or raises.

    `problems` are those that capture found, which are reported with the rest.
    """
    try:
        with quiet():
            passes_for(target, opset, problems)(model)
    except ir.passes.PassError as wrapper:
        error: BaseException = wrapper
        while isinstance(error, ir.passes.PassError) and error.__cause__:  # each Sequential wraps it once more
            error = error.__cause__
        if isinstance(error, ExportError):
            raise error from error.__cause__
        refuse(problems, target)  # the gaps that they left are the likely cause
        raise ExportError(
            f"the graph could not be rewritten for {target}.",
            source.of_message(model.graph, str(error)),
            summarize(error),
            remedy="Write that line with other operators, or move it out of the model.",
        ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Turns off logged warnings for the block.

    The libraries warn of each constant that they do not fold, and a user can do nothing about it.
    """
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(level)
