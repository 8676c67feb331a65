"""The insides of an exported program, and of the module that runs it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.export._unlift import _StatefulGraphModule
from torch.fx._pytree import tree_flatten_spec
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .tracing import running_modules

GUARDS = "_guards_fn"
"""The child that tests the inputs against those that the program was exported for."""
ASSERT_SCALAR = torch.ops.aten._assert_scalar.default
ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default


def graphs_of(module: nn.Module) -> list[torch.fx.Graph]:
	"""Returns the graph of a program's module, and those inside it, such as the sides of a `cond`."""
	return [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]


def all_nodes(module: nn.Module) -> list[Any]:
	"""Returns the nodes of all those graphs."""
	return [node for graph in graphs_of(module) for node in graph.nodes]


def weights_of(program: torch.export.ExportedProgram) -> dict[str, Any]:
	"""Returns the program's weights and constants by the names of their nodes."""
	stored = {**program.state_dict, **program.constants}
	return {spec.arg.name: stored[spec.target] for spec in program.graph_signature.input_specs if spec.target in stored}


def is_program(module: nn.Module) -> bool:
	"""Returns whether `module` came from `ExportedProgram.module()`."""
	return isinstance(module, _StatefulGraphModule)


def module_of(program: torch.export.ExportedProgram) -> nn.Module:
	"""Returns a module that runs `program`. Unlike torch's, it takes each argument by position or by keyword."""
	module: Any = program.module()
	declared = inspect.signature(module.forward)
	keywords = module._in_spec.child(1).context

	def as_exported(_: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
		given = declared.bind(*args, **kwargs).arguments
		return tuple(given[name] for name in given if name not in keywords), {name: given[name] for name in keywords}

	module.register_forward_pre_hook(as_exported, prepend=True, with_kwargs=True)
	return module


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
def inside_modules(program: nn.Module, stack: Mapping[str, tuple[str, Any]] | None) -> Iterator[None]:
	"""Tells the running trace that the block lies in these modules of `program`, which themselves are not called."""
	running: Any = running_modules()
	added = {}
	if running is not None:
		tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
		outer = tracer.path_of_module(program)
		added = {f"{outer}/{key}": (f"{outer}.{path}".rstrip("."), kind) for key, (path, kind) in (stack or {}).items()}
		running.update(added)
	try:
		yield
	finally:
		for key in added:
			del running[key]
