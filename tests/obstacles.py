"""A model with three lines that no engine can hold."""

import torch
from torch import nn


def stack(channels):
	return nn.Sequential(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3, padding=1))


class Obstructed(nn.Module):
	def __init__(self):
		super().__init__()
		self.first = stack(3)
		self.second = stack(16)

	def forward(self, x):
		x = self.first(x)
		while x.abs().max() > 1:
			x = x / 2
		x = x + torch.linalg.svdvals(x.flatten(2)).mean()
		if x.sum() > 0:
			x = x * 2
		return self.second(x)
