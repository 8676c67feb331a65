"""The entry point that `torch.compile(model, backend="torch2trtkit")` finds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import fx

from .exporter import Exporter
from .graphs import partition
from .piece import Piece
from .screening import screen


def compile_graph(
	module: fx.GraphModule, example_inputs: Any, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
	"""Returns a function that computes one of Dynamo's graphs. Each piece is exported when a call first reaches it.

	`options` may hold `precision`, `tolerance` and `build`. `mode` is for torch's own backend, and has no effect.
	"""
	return in_pieces(Exporter.read(options or {}), module)


def in_pieces(exporter: Exporter, module: fx.GraphModule, _: Any = None) -> Callable[..., Any]:
	"""Returns a function that computes `module` with the pieces that `exporter` makes."""
	return partition(module, screen(module.graph), partial(Piece, exporter))
