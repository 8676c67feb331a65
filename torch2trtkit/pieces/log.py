"""Says which parts of a model stay in PyTorch, and why."""

import logging
from collections.abc import Iterable

from torch import fx

from ..provenance import source

logger = logging.getLogger("torch2trtkit")


def stays(nodes: Iterable[fx.Node], why: str, level: int = logging.WARNING) -> None:
	"""Logs one line with the model's first and last line among `nodes`."""
	traces = (source.of_trace(node.meta.get("stack_trace")) for node in nodes if node.op != "placeholder")
	places = [trace.partition(" in ")[0] for trace in traces if trace] or ["a piece"]
	where = " to ".join(dict.fromkeys([places[0], places[-1]]))
	logger.log(level, "torch2trtkit: %s stays in PyTorch: %s", where, " ".join(why.split()))
