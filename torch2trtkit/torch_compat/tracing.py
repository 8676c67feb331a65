"""The settings of torch.export, and the state of the trace that is running."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
import torch._dynamo.config as dynamo_config
import torch._meta_registrations
import torch.fx.experimental._config as shape_config
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

__all__ = ["asserts_kept", "is_fake", "node_of", "running_modules", "sizes_kept_dynamic", "traced_nodes"]


@contextmanager
def sizes_kept_dynamic() -> Iterator[None]:
    """Stops torch from assuming that no size is 1, and from baking in whether a pooled size is odd."""
    with (
        # torch 2.11 tests a remainder to get the size of a pooling's result.
        mock.patch.object(torch._meta_registrations, "div_rtn", operator.floordiv, create=True),
        # Without this torch records no guard for a test of whether a size is 1.
        shape_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
    ):
        yield


def asserts_kept() -> AbstractContextManager[Any]:
    """Stops Dynamo from dropping an `assert` on values, as it would even where the model catches the error."""
    return dynamo_config.patch(rewrite_assert_with_torch_assert=False)


def traced_nodes() -> Any:
    """Returns a live view of the nodes of the graph that is being traced. It is empty outside a trace."""
    mode = get_proxy_mode()
    return mode.tracer.graph.nodes if mode else ()


def node_of(tensor: torch.Tensor) -> torch.fx.Node | None:
    """Returns the node that has made a tensor in the running trace, if any."""
    mode: Any = get_proxy_mode()
    traced = mode and get_proxy_slot(tensor, mode.tracer, None)
    return traced.proxy.node if traced else None


def running_modules() -> Mapping[str, tuple[str, Any]] | None:
    """Returns the running trace's record of the modules that it is inside, with the path and class of each."""
    mode = get_proxy_mode()
    return getattr(mode and mode.tracer, "module_stack", None)
