"""Runs the graph of an exported program step by step."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Interpreter, Node

from ...errors import ExportError
from ...provenance import source
from ...torch_compat import programs
from ...torch_compat.operators import arguments_by_name, schema_of
from ...torch_compat.symbols import GuardOnDataDependentSymNode, assume
from .frames import Line, Lines, call_at, lines_of_program
from .operators import call_operator
from .training import refuse_training

_GUARDS = (Line("the exported program", 1, "its guards", ""),)


def check(module: nn.Module, path: str) -> None:
	"""Raises if the program was exported in training mode. `path` is its place in the model."""
	for node in programs.all_nodes(module):
		if node.op == "call_function" and schema_of(node.target):
			inner = [*node.meta.get("nn_module_stack", {}).values()][-1:]
			place = ".".join(filter(None, [path, *(name for name, _ in inner)]))
			arguments = arguments_by_name(node.target, node.args, node.kwargs)
			refuse_training(node.target.__name__.partition(".")[0], arguments, _lines(node), place)


def run(module: GraphModule, /, *args: Any, **kwargs: Any) -> Any:
	"""Computes what `module.forward` does."""
	outputs = _Steps(module, module).run(*programs.flat_inputs(module, args, kwargs), enable_io_processing=False)
	return module.graph.process_outputs(outputs)


def _lines(node: Node) -> Lines:
	return lines_of_program(node.meta.get("stack_trace") or "")


class _Steps(Interpreter):
	def __init__(self, module: GraphModule, program: GraphModule) -> None:
		super().__init__(module)
		self._program = program
		self.extra_traceback = False

	def run_node(self, n: Node) -> Any:
		args, kwargs = self.fetch_args_kwargs_from_env(n)
		if n.op == "call_module" and n.target == programs.GUARDS:
			return call_at(_GUARDS, programs.guards_of(self.fetch_attr(programs.GUARDS), _require), *args)
		if n.op != "call_function":
			return getattr(self, n.op)(n.target, args, kwargs)
		if n.target is programs.ASSERT_METADATA:
			return None
		if n.target is programs.ASSERT_SCALAR:
			return call_at(_lines(n) or _GUARDS, _require, *args)
		name = getattr(n.target, "__name__", "")
		if name == "wrap_with_set_grad_enabled":
			return _Steps(args[1], self._program).run(*args[2:])
		if name == "wrap_with_autocast":
			with torch.autocast(*args[:4]):
				return _Steps(args[4], self._program).run(*args[5:])
		with programs.inside_modules(self._program, n.meta.get("nn_module_stack")):
			return call_at(_lines(n), partial(call_operator, n.target, args, kwargs))


def _require(condition: Any, text: str) -> None:
	"""A condition on sizes becomes a branch, whose other side is this refusal. One on values is taken as given."""
	try:
		holds = bool(condition)
	except GuardOnDataDependentSymNode:
		assume(condition)
		return
	if not holds:
		raise ExportError(
			"the inputs, or the range of their shapes, go beyond what the program was exported for.",
			f"it needs {text.removeprefix('Guard failed: ')}",
			source.describe([frame for frame in source.model_stack() if frame.function != _GUARDS[0].function]),
			remedy="Narrow `dynamic_axes` and `samples`, or run torch.export.export with wider `dynamic_shapes`.",
		)
