"""A captured program to ONNX. It goes on past an operator that it cannot write, so that all are reported at once."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.onnx._internal.exporter import _core, _decomp, _errors, _registration

from ..errors import ExportError, summarize
from ..operators import extend
from ..operators.rewrites import decompositions
from ..operators.rewrites.rules import Context
from ..operators.translations import TRANSLATIONS
from ..provenance import source
from ..spec.targets import EXPORTER_OPSET
from .folding import fold

_GAP = "torch2trtkit.untranslated"


def translate(program: ExportedProgram, context: Context) -> tuple[ir.Model, ExportedProgram]:
    """Also returns the decomposed program. The graph has gaps if `context` has problems afterwards."""
    with _with_kept_registry(), _with_rewrites(program, context), _with_gaps(program, context.problems):
        try:
            translated = torch.onnx.export(
                program,
                opset_version=max(context.opset, EXPORTER_OPSET),
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
        except Exception as error:
            raise _failure(error, context.problems) from error
    assert translated is not None and translated.exported_program is not None
    return translated.model, translated.exported_program


_read_registry = cache(_registration.ONNXRegistry.from_torchlib)


def _with_kept_registry() -> AbstractContextManager[Any]:
    """torch parses the source of all its translations for each export, which takes longer than a small model does."""

    def registry(opset_version: int) -> Any:
        own = copy.copy(_read_registry(opset_version))
        own.functions = {target: list(functions) for target, functions in own.functions.items()}
        return own

    return mock.patch.object(_registration.ONNXRegistry, "from_torchlib", staticmethod(registry))


@contextmanager
def _with_rewrites(program: ExportedProgram, context: Context) -> Iterator[None]:
    torchs = _decomp.create_onnx_friendly_decomposition_table

    def table(translated: Any) -> Any:
        return decompositions(program, context, _cached(torchs, frozenset(translated)), extend.rules())

    with mock.patch.object(_decomp, "create_onnx_friendly_decomposition_table", table):
        yield


@lru_cache(maxsize=4)
def _cached(make: Any, translated: frozenset[Any]) -> Any:
    return make(translated)


@contextmanager
def _with_gaps(program: ExportedProgram, problems: list[str]) -> Iterator[None]:
    lower = _core._handle_call_function_node_with_lowering

    def lower_or_skip(model: ir.Model, node: torch.fx.Node, values: dict[str, Any], **options: Any) -> None:
        try:
            lower(model, node, values, **options)
        except Exception as error:
            if (folded := fold(node, program, options["graph_like"])) is not None:
                values[node.name] = folded
                return
            where = source.of_meta(node.meta)
            absent = isinstance(error, _errors.DispatchError)
            if not any(problem.startswith(f"{where}\n") for problem in problems):
                why = "has no ONNX form" if absent else f"cannot be translated: {summarize(_cause(error))}"
                problems.append(f"{where}\n  {getattr(node.target, 'overloadpacket', node.target)} {why}")
            values[node.name] = _gap(node, values, options["graph_like"])

    with mock.patch.object(_core, "_handle_call_function_node_with_lowering", lower_or_skip):
        yield


def _gap(node: torch.fx.Node, values: dict[str, Any], graph: ir.Graph) -> Any:
    """Reads what the node does, so that the problems before it are not dropped as dead code."""
    inputs = [value for part in node.all_input_nodes if isinstance(value := values.get(part.name), ir.Value)]
    result: Any = node.meta.get("val")
    several = isinstance(result, list | tuple)
    gap = ir.Node(_GAP, "Gap", inputs, num_outputs=len(result) if several else 1, version=1)
    graph.append(gap)
    for value, part in zip(gap.outputs, result if several else [result]):
        _core._set_shape_type(value, part, complex_to_float=True)
    return gap.outputs if several else gap.outputs[0]


def _cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _cause(error.__cause__)


def _failure(error: BaseException, problems: list[str]) -> ExportError:
    node = None
    while True:
        # torch's errors do not carry the node that they are about, but the frames that raised them do.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            found = (frame.f_locals.get(name) for name in ("node", "n"))
            node = next((value for value in found if isinstance(value, torch.fx.Node) and value.op != "output"), node)
        if error.__cause__ is None:
            break
        error = error.__cause__
    return ExportError(
        f"{node.target if node else 'the model'} cannot be translated to ONNX.",
        source.of_meta(node.meta) if node else None,
        summarize(error),
        *problems,
        remedy="Write that line with other operators, or move it out of the model.",
    )
