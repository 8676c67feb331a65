"""Rewrites an ONNX graph for a target. `order` lists the passes."""

import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx_ir as ir

from ..errors import ExportError, summarize
from ..provenance import source
from ..spec.targets import Target
from .limits import refuse


def lower(model: ir.Model, target: Target, opset: int, problems: Sequence[str] = ()) -> None:
	"""Rewrites a float32 graph into one that `target` reads correctly at `opset`, or raises.

	`problems` are those that capture found, which are reported with the rest.
	"""
	from .order import passes_for  # and so onnxscript, which the passes that a loaded export uses do without

	try:
		with quiet():
			passes_for(target, opset, problems)(model)
	except ir.passes.PassError as wrapper:
		error: BaseException = wrapper
		while isinstance(error, ir.passes.PassError) and error.__cause__:  # each Sequential wraps it once more
			error = error.__cause__
		if isinstance(error, ExportError):
			raise error from error.__cause__
		refuse(problems, target)  # the gaps that they left are the likely cause
		raise ExportError(
			f"torch2trtkit failed to rewrite the graph for {target}. The fault is in torch2trtkit, not in the model.",
			_line_at_work(error) or source.of_message(model.graph, str(error)),
			summarize(error),
			remedy="Please report it. Meanwhile, write that line with other operators, or move it out of the model.",
		) from error


def _line_at_work(error: BaseException) -> str | None:
	"""Returns the model line of the node that the innermost frame with one was working on."""
	frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
	nodes = [node for frame in frames if isinstance(node := frame.f_locals.get("node"), ir.Node)]
	return source.of_node(nodes[-1]) if nodes else None


@contextmanager
def quiet(up_to: int = logging.WARNING) -> Iterator[None]:
	"""Turns off logged warnings for the block, or all messages `up_to` a level.

	The libraries warn of each constant that they do not fold, and a user can do nothing about it.
	"""
	level = logging.root.manager.disable
	logging.disable(max(level, up_to))
	try:
		yield
	finally:
		logging.disable(level)
