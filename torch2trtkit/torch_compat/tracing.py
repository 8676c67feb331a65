"""The settings of torch.export, and the state of the trace that is running."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
import torch._dynamo.config as dynamo_config
import torch._meta_registrations
import torch.fx.experimental._config as shape_config
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

__all__ = ["is_fake"]


@contextmanager
def sizes_kept_dynamic() -> Iterator[None]:
	"""Stops torch from assuming that no size is 1, and from baking in whether a pooled size is odd."""
	with (
		mock.patch.object(torch._meta_registrations, "pooling_output_shape_pad_lr", _pooled_size),
		# Without this torch records no guard for a test of whether a size is 1.
		shape_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
	):
		yield


def _pooled_size(size: Any, kernel: Any, before: Any, after: Any, stride: Any, dilation: Any, ceil_mode: bool) -> Any:
	"""torch's own tests a remainder, and whether the last window would start in the padding."""
	reach = dilation * (kernel - 1)
	extra = torch.sym_min(stride - 1, reach - after) if ceil_mode else 0
	return (size + before + after + extra - reach - 1) // stride + 1


def zero_allowed(traced: Collection[int]) -> AbstractContextManager[Any]:
	"""Stops torch from assuming that a dynamic size is not 0, if it is traced at one of these values.

	torch's symbols are positive, so sympy decides `size == 0` by itself, and there is no guard.
	"""
	create = symbolic_shapes.ShapeEnv.create_symbol
	make = symbolic_shapes.make_symbol

	def not_negative(*args: Any, positive: bool | None, **options: Any) -> Any:
		return make(*args, nonnegative=positive, **options)

	def create_symbol(environment: Any, value: Any, *args: Any, **options: Any) -> Any:
		with mock.patch.object(symbolic_shapes, "make_symbol", not_negative if value in traced else make):
			return create(environment, value, *args, **options)

	return mock.patch.object(symbolic_shapes.ShapeEnv, "create_symbol", create_symbol) if traced else nullcontext()


def asserts_kept() -> AbstractContextManager[Any]:
	"""Stops Dynamo from dropping an `assert` on values, as it would even where the model catches the error."""
	return dynamo_config.patch(rewrite_assert_with_torch_assert=False)


def is_plain_fake(value: Any) -> bool:
	"""Returns whether `value` stands in a trace for a dense tensor of no subclass."""
	return type(value) is FakeTensor and value.layout == torch.strided and not value.is_nested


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
