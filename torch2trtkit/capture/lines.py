"""Notes the model line behind each graph node and each guard while torch.export traces.

Left to itself torch keeps only frames called `forward` for a node, and only its own innermost frame for a guard.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

from .. import source


class NodeLines(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # inside torch.cond and the like
            return func(*args, **(kwargs or {}))
        mode = get_proxy_mode()
        nodes: Any = mode.tracer.graph.nodes if mode else ()
        before = len(nodes)
        result = func(*args, **(kwargs or {}))
        if len(nodes) > before and (frames := source.model_stack(hooks=__file__)):
            for _, node in zip(range(len(nodes) - before), reversed(nodes)):
                node.meta["stack_trace"] = source.format_trace(frames)
        return result


class GuardLines(list[Any]):
    """Takes the place of torch's list of guards."""

    def __init__(self, guards: list[Any]) -> None:
        super().__init__(guards)
        self.lines: dict[sympy.Basic, str | None] = {}

    @classmethod
    def attach(cls, fake: Any) -> None:
        environment = fake.fake_mode.shape_env
        environment.guards = cls(environment.guards)

    def append(self, guard: Any) -> None:
        self.lines.setdefault(guard.expr, source.describe(source.model_stack(hooks=__file__)))
        super().append(guard)
