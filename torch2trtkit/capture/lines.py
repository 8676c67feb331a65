"""Notes the model line behind each graph node and each guard while torch.export traces.

Left to itself torch keeps only frames called `forward` for a node, and only its own innermost frame for a guard.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.overrides import TorchFunctionMode

from .. import source

OnForced = Callable[[Iterable[FrameType]], None]
_VIEW_OR_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")


class NodeLines(TorchFunctionMode):
    def __init__(self, guards: GuardLines) -> None:
        super().__init__()
        self._guards = guards

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # inside torch.cond and the like
            return func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _VIEW_OR_COPY and args and isinstance(args[0], torch.Tensor):
            self._guards.note_layout(args[0])
        mode = get_proxy_mode()
        nodes: Any = mode.tracer.graph.nodes if mode else ()
        before = len(nodes)
        result = func(*args, **(kwargs or {}))
        if len(nodes) > before and (frames := source.model_stack()):
            for _, node in zip(range(len(nodes) - before), reversed(nodes)):
                node.meta["stack_trace"] = source.format_trace(frames)
        return result


class GuardLines(list[Any]):
    """Takes the place of torch's list of guards."""

    def __init__(self, guards: list[Any], on_forced: OnForced) -> None:
        super().__init__(guards)
        self._on_forced = on_forced
        self.lines: dict[sympy.Basic, str | None] = {}
        self.forced: set[sympy.Basic] = set()
        """The guards by which a size became a Python number."""
        self.layouts: set[frozenset[sympy.Basic]] = set()
        """The two sides of each equality by which an operator may choose between a view and a copy."""

    @classmethod
    def attach(cls, fake: Any, on_forced: OnForced) -> GuardLines:
        environment = fake.fake_mode.shape_env
        environment.guards = guards = cls(environment.guards, on_forced)
        return guards

    def note_layout(self, tensor: torch.Tensor) -> None:
        if tensor.layout == torch.strided and not tensor.is_nested:
            sizes, strides = (list(map(_expression, numbers)) for numbers in (tensor.shape, tensor.stride()))
            for axis, stride in enumerate(strides):
                self.layouts.add(frozenset((stride, sympy.Mul(*sizes[axis + 1 :]))))

    def append(self, guard: Any) -> None:
        mode, meta = get_proxy_mode(), fx_traceback.get_current_meta()
        if frames := source.model_stack():
            module = source.innermost_module(getattr(mode and mode.tracer, "module_stack", None))
            line = source.in_module(source.describe(frames), module)
        else:  # the captured program is being decomposed
            line = source.of_meta(meta) if meta.get("stack_trace") else None
        self.lines.setdefault(guard.expr, line)
        stack = [frame for frame, _ in traceback.walk_stack(None)]
        if any(frame.f_code.co_name in ("guard_int", "guard_float") for frame in stack):
            self.forced.add(guard.expr)
            self._on_forced(stack if frames else ())
        super().append(guard)


def line_behind(tensor: torch.Tensor) -> str | None:
    """Of a tensor in the running trace."""
    mode: Any = get_proxy_mode()
    traced = mode and get_proxy_slot(tensor, mode.tracer, None)
    return source.of_meta(traced.proxy.node.meta) if traced else None


def _expression(number: Any) -> sympy.Basic:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)
