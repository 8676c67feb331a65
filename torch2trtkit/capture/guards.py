"""Reads the conditions on input sizes under which a captured graph is right.

torch records a guard for each size that tracing looked at. The ONNX file keeps none of them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._sympy.printers import PythonPrinter

from .. import source
from ..shapes import Shapes, ShapeSpace
from .float_sizes import is_float

_Places = Mapping[sympy.Symbol, tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Guard:
    text: str
    """The condition, such as "x.shape[0] == 2"."""
    places: tuple[tuple[str, int], ...]
    holds: Callable[[Shapes], bool]
    line: str | None
    by_model: bool
    """Whether the model's own code tested the size, rather than an operator inside torch."""
    equality: bool
    """Whether it equates sizes, other than to ask if a tensor is contiguous."""
    forced: bool = False
    """Whether it comes from int(), range() or the like, rather than from a test."""
    expression: Any = None
    symbols: _Places = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.line, f"the graph assumes {self.text}"]))


def read_guards(program: ExportedProgram, in_floats: Iterable[torch.fx.Node], space: ShapeSpace) -> list[Guard]:
    """The guards of a program and of its translation, which computes the sizes `in_floats` in single precision."""
    fakes = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    places: dict[sympy.Symbol, tuple[str, int]] = {}
    guards = []
    for spec, fake in zip(space.inputs, fakes, strict=True):
        for index, (declared, size) in enumerate(zip(spec.shape, fake.shape)):
            # `_expr` is the axis's own symbol; `expr` would be whatever a guard has replaced it with.
            symbol: Any = size.node._expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            if not isinstance(declared, str):
                continue
            if not symbol.is_Symbol or symbol in places:
                own = sympy.Symbol(f"input{len(places)}", integer=True)
                guards.append((sympy.Eq(own, symbol), False))
                symbol = own
            places[symbol] = (spec.name, index)
    if not places:
        return []

    environment = fakes[0].fake_mode.shape_env
    guards[:0] = [(guard.expr, _by_model(guard.sloc.framework_loc)) for guard in environment.guards]
    guards += [(check.expr, False) for checks in environment.deferred_runtime_asserts.values() for check in checks]
    lines, layouts = getattr(environment.guards, "lines", {}), getattr(environment.guards, "layouts", ())
    return [
        Guard(
            _text(expression, places),
            _used(expression, places),
            _evaluator(expression, places),
            lines.get(expression),
            by_model,
            isinstance(expression, sympy.Eq) and frozenset(expression.args) not in layouts,
            expression in getattr(environment.guards, "forced", ()),
            expression,
            places,
        )
        for expression, by_model in dict.fromkeys(guards)
        if _on_inputs(expression, places)
    ] + list(_float_sizes(in_floats, places))


def _by_model(location: Any) -> bool:
    file = getattr(location, "filename", "")
    # Dynamo, in a strict trace, and torch's own min() and max() evaluate the model's conditions on its behalf.
    if getattr(location, "name", "") == "_tensor_min_max":
        return True
    return source.is_model_code(file) or bool(re.search(r"_dynamo.(variables|symbolic_convert)", file))


def _on_inputs(expression: sympy.Basic, places: _Places) -> bool:
    """False for sizes that come from tensor values."""
    return bool(expression.free_symbols) and expression.free_symbols <= places.keys()


def _used(expression: sympy.Basic, places: _Places) -> tuple[tuple[str, int], ...]:
    return tuple(place for symbol, place in places.items() if symbol in expression.free_symbols)


def _text(expression: sympy.Basic, places: _Places) -> str:
    names = {symbol.name: f"{name}.shape[{index}]" for symbol, (name, index) in places.items()}
    code = PythonPrinter().doprint(expression).replace("torch.sym_float", "float")
    code = re.sub(r"\d+\.\d+", lambda number: repr(float(number[0])), code)
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code)


def _evaluator(expression: sympy.Basic, places: _Places) -> Callable[[Shapes], Any]:
    code = compile(PythonPrinter().doprint(expression), "<guard>", "eval")
    used = [(symbol.name, *places[symbol]) for symbol in expression.free_symbols]

    def evaluate(shapes: Shapes) -> Any:
        try:
            return eval(code, {"math": math, "torch": torch}, {s: shapes[name][index] for s, name, index in used})
        except ZeroDivisionError:
            return False

    return evaluate


def _float_sizes(nodes: Iterable[torch.fx.Node], places: _Places) -> Iterator[Guard]:
    """Python computes int(size * 0.7) in double precision and the graph in single, which differ at some sizes."""

    @cache
    def exact(node: torch.fx.Node) -> Callable[[Shapes], Any]:
        return _evaluator(node.meta["val"].node.expr, places)

    def in_single(node: Any, shapes: Shapes) -> Any:
        if not is_float(node):
            value = exact(node)(shapes) if isinstance(node, torch.fx.Node) else node
        else:
            value = node.target(*(in_single(argument, shapes) for argument in node.args))
        return np.float32(value) if isinstance(value, float) else value

    def rounded(node: Any, shapes: Shapes) -> int:
        return node.target(*(float(in_single(arg, shapes)) for arg in node.args if arg is not None))

    def guard(node: Any, expression: sympy.Basic) -> Guard:
        return Guard(
            f"that {_text(expression, places)} is the same in single precision (use integer arithmetic for sizes)",
            _used(expression, places),
            lambda shapes: rounded(node, shapes) == exact(node)(shapes),
            source.of_trace(node.meta.get("stack_trace")),
            by_model=False,
            equality=False,
        )

    for node in nodes:
        if _on_inputs(expression := node.meta["val"].node.expr, places):
            yield guard(node, expression)
