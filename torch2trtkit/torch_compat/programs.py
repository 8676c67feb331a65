"""The insides of the module that `ExportedProgram.module()` returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.export._unlift import _StatefulGraphModule
from torch.fx._pytree import tree_flatten_spec

from .tracing import running_modules

GUARDS = "_guards_fn"
"""The child that tests the inputs against those that the program was exported for."""
ASSERT_SCALAR = torch.ops.aten._assert_scalar.default
ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default


def is_program(module: nn.Module) -> bool:
    """Returns whether `module` came from `ExportedProgram.module()`."""
    return isinstance(module, _StatefulGraphModule)


def flat_inputs(module: Any, args: Any, kwargs: Any) -> list[Any]:
    """Returns the arguments of a call in the order of the graph's inputs."""
    return tree_flatten_spec((args, kwargs), module._in_spec)


def guards_of(guards: nn.Module, require: Callable[[Any, str], None]) -> Callable[..., None]:
    """Returns a function of the graph's inputs that calls `require` with each of the program's guards and its text."""
    function = inspect.getclosurevars(guards.forward).nonlocals["func"]
    own = SimpleNamespace(**{**vars(torch), "_assert": require})
    # Under its first name, it would pass for torch's own test of guards that are already known.
    code = function.__code__.replace(co_filename=__file__, co_name="guards")
    return FunctionType(code, {**function.__globals__, "torch": own})


@contextmanager
def inside_modules(stack: Mapping[str, tuple[str, Any]] | None) -> Iterator[None]:
    """Tells the running trace that the block lies in these modules of a program, which themselves are not called."""
    running: Any = running_modules()
    added = {}
    if running:
        outer = [*running.values()][-1][0]
        added = {f"{outer}/{key}": (f"{outer}.{path}", kind) for key, (path, kind) in (stack or {}).items() if path}
        running.update(added)
    try:
        yield
    finally:
        for key in added:
            del running[key]
