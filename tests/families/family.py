import torch
from torch import nn


def images(n):
	return (torch.randn(n // 4, 2, n, n + 5),)


class Family(nn.Module):
	"""`inputs` makes the arguments for a size, which is about 10 as a rule."""

	def __init__(self, inputs, members, **parts):
		super().__init__()
		self.inputs = inputs
		self.members = members
		for name, part in parts.items():
			setattr(self, name, part)
		self.eval()

	def forward(self, *args):
		return {name: member(*args) for name, member in self.members.items()}
