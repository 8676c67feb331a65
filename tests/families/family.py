from inspect import isfunction, signature

import torch
from torch import nn


def makers(*modules):
	"""By name, their functions that need no argument. Each makes a family."""
	functions = filter(isfunction, (value for module in modules for value in vars(module).values()))
	return {f.__name__: f for f in functions if all(p.default is not p.empty for p in signature(f).parameters.values())}


def images(n):
	return (torch.randn(n // 4, 2, n, n + 5),)


class Family(nn.Module):
	"""`inputs` makes the arguments for a size, which is about 10 as a rule. `parts` are the members' modules."""

	def __init__(self, inputs, parts=(), **members):
		super().__init__()
		self.inputs = inputs
		self.members = members
		self.parts = nn.ModuleList(parts)
		self.eval()

	def forward(self, *args):
		return {name: member(*args) for name, member in self.members.items()}
