"""Refuses a graph that was recorded in training mode, which eval() can no longer change."""

from collections.abc import Mapping
from typing import Any

from ...errors import ExportError
from ...provenance import source
from .frames import Lines, describe


def refuse_training(operator: str, arguments: Mapping[str, Any], lines: Lines, module: str) -> None:
	"""Raises if an operator's arguments, given by name, fix it in training mode."""
	tracks = arguments.get("running_mean") is not None
	normalizes = tracks and any(arguments.get(name) is True for name in ("training", "use_input_stats"))
	drops = arguments.get("train") is True and bool(arguments.get("p") or arguments.get("dropout"))
	if normalizes or drops:
		raise ExportError(
			f"the model was recorded in training mode, and its {operator} stays so after eval().",
			source.in_module(describe(lines), module),
			remedy="Call model.eval() before torch.export.export or torch.jit.trace, and save it again.",
		)
