"""Runs torch.export on a flat view of the model, and translates the program to ONNX."""

from __future__ import annotations

import contextlib
import io
import logging
import operator
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
import torch.fx.experimental._config as shape_config
from torch import nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .. import nesting, source
from ..errors import ExportError, summarize
from ..shapes import ShapeSpace, TensorSpec
from ..signature import Signature
from .examples import Tensors, dtype_name
from .guards import Guard, read_guards
from .lines import GuardLines, NodeLines
from .translations import TRANSLATIONS


@dataclass(frozen=True)
class Trace:
    model: ir.Model
    result: nesting.Layout
    outputs: tuple[TensorSpec, ...]
    guards: list[Guard]


class _Flat(nn.Module):
    """Tensors in, tensors out. Learns the layout of the model's result, unless `result` is set beforehand."""

    def __init__(self, model: nn.Module, signature: Signature, space: ShapeSpace, learned: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.signature = model, signature
        self.names = [spec.name for spec in space.inputs]
        self.ties = [space.places(axis) for axis in space.axes]
        self.result = learned.get("result")
        self.learn = learned.update  # torch.export undoes what forward stores on a module
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = dict(zip(self.names, tensors))
        for (name, index), *others in self.ties:
            for other, other_index in others:
                torch._check(inputs[name].shape[index] == inputs[other].shape[other_index])
        if self.result is None:
            with NodeLines(GuardLines.attach(tensors[0])):
                value = self.signature.call(self.model, inputs)
        else:  # a strict trace, in which Dynamo keeps whole stacks
            value = self.signature.call(self.model, inputs)
        result = self.result or nesting.describe(value, "output", set(self.names), root=True)
        outputs = nesting.flatten(result, value, "output", {})
        if self.result is None:
            self.learn(result=result, dtypes={name: dtype_name(name, tensor) for name, tensor in outputs.items()})
        return tuple(outputs.values())


class Tracer:
    """Captures one model. A strict trace reuses what an earlier, non-strict one learned about the result."""

    def __init__(self, model: nn.Module, signature: Signature, space: ShapeSpace, opset: int) -> None:
        self._model, self._signature, self._space, self._opset = model, signature, space, opset
        self._learned: dict[str, Any] = {}

    @property
    def knows_result(self) -> bool:
        return bool(self._learned)

    def trace(self, inputs: Tensors, *, strict: bool) -> Trace:
        if not strict:
            self._learned.clear()
        flat = _Flat(self._model, self._signature, self._space, self._learned)
        dynamic = tuple(
            {index: torch.export.Dim.AUTO for index, size in enumerate(spec.shape) if isinstance(size, str)}
            for spec in self._space.inputs
        )
        # Without backed_size_oblivious torch assumes that no size is 1, and records no guard for a test of that.
        with _quiet(), _floored_pooling(), shape_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            try:
                program = torch.export.export(flat, tuple(inputs.values()), dynamic_shapes=(dynamic,), strict=strict)
            except ExportError:
                raise
            except Exception as error:
                raise _capture_error(error) from error
            if not self._learned["dtypes"]:
                raise ExportError("the model returns no tensor.", remedy="Return the tensors that the engine is for.")
            try:
                translated = torch.onnx.export(
                    program,
                    opset_version=self._opset,
                    custom_translation_table=TRANSLATIONS,
                    optimize=False,
                    verbose=False,
                )
            except Exception as error:
                raise _translation_error(error) from error
        assert translated is not None and translated.exported_program is not None
        outputs = tuple(
            TensorSpec(name, dtype, tuple(size if isinstance(size, int) else None for size in value.shape or ()))
            for (name, dtype), value in zip(
                self._learned["dtypes"].items(), translated.model.graph.outputs, strict=True
            )
        )
        guards = read_guards(program, translated.exported_program, self._space)
        return Trace(translated.model, self._learned["result"], outputs, guards)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """torch prints whole graphs and advice on its own API when capture fails; the error raised says what matters."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _floored_pooling() -> contextlib.AbstractContextManager[Any]:
    """torch 2.11 tests a remainder to get the size of a pooling's result, and so bakes in whether a size is odd."""
    return mock.patch.object(torch._meta_registrations, "div_rtn", operator.floordiv, create=True)


def _capture_error(error: Exception) -> ExportError:
    if isinstance(error, GuardOnDataDependentSymNode):
        return ExportError(
            "the model uses a tensor's value in Python, to branch or as a size, and an engine cannot follow that.",
            source.of_exception(error),
            remedy="Compute both sides and choose with torch.where, or move that line out of the model.",
        )
    return ExportError(
        "torch.export cannot capture the model.",
        source.of_exception(error),
        summarize(error),
        remedy="Write that line with torch operators on tensors, or move it out of the model.",
    )


def _translation_error(error: BaseException) -> ExportError:
    node = None
    while True:
        # torch's errors do not carry the node that they are about, but the frames that raised them do.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            found = (frame.f_locals.get(name) for name in ("node", "n"))
            node = next((value for value in found if isinstance(value, torch.fx.Node)), node)
        if error.__cause__ is None:
            break
        error = error.__cause__
    return ExportError(
        f"{node.target if node else 'the model'} cannot be translated to ONNX.",
        source.of_trace(node.meta.get("stack_trace")) if node else None,
        summarize(error),
        remedy="Write that line with other operators, or move it out of the model.",
    )
