"""Models that have no Python left: TorchScript modules and exported programs.

For the analysis and the trace, their graphs are run step by step in Python, under frames that have the original file
and line. Whatever is proven of a Python model is so proven of them. The reference is computed by torch itself.
"""

from functools import partial
from typing import cast

import torch
from torch import nn
from torch.fx import GraphModule

from ...torch_compat.modules import child_table
from ...torch_compat.programs import is_program
from . import program
from .script_module import Made, Mirror, mirror


def mirror_scripts(model: nn.Module) -> None:
	"""Replaces each TorchScript module inside `model` by its `Mirror`."""
	made: Made = {}
	for path, module in list(model.named_modules()):
		children = {} if isinstance(module, torch.jit.ScriptModule) else child_table(module)
		for name, child in list(children.items()):
			if isinstance(child, torch.jit.ScriptModule):
				children[name] = mirror(child, made, f"{path}.{name}" if path else name)


def check_programs(model: nn.Module) -> None:
	"""Raises if a program inside `model` was exported in training mode."""
	for path, module in model.named_modules():
		if is_program(module):
			program.check(module, path)


def is_saved(module: nn.Module) -> bool:
	"""Returns whether a module runs a graph instead of Python."""
	return isinstance(module, Mirror) or is_program(module)


def run_stepwise(model: nn.Module, notes: list[str]) -> None:
	"""Makes the saved models inside a borrowed `model` run in Python. Their checks on values are added to `notes`."""
	for module in model.modules():
		if isinstance(module, Mirror):
			module.run_stepwise(notes)
		elif is_program(module):
			vars(module)["forward"] = partial(program.run, cast(GraphModule, module))
