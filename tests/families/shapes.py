"""Sizes that a model computes, and operators that take them."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from .family import Family, images


def sizes():
	return Family(
		images,
		floor_of_a_negative=lambda x: x[:, :, : -(-x.shape[2] // 3)] * ((3 - x.shape[3]) // 4),
		modulo_of_a_negative=lambda x: F.pad(x, (0, -x.shape[3] % 8, 0, (7 - x.shape[2]) % 4)),
		ceil=lambda x: F.interpolate(x, size=(math.ceil(x.shape[2] * 0.7), math.floor(x.shape[3] / 1.5))),
		round=lambda x: x[..., : round(x.shape[3] * 0.45)].sum(3),
		root=lambda x: x / math.sqrt(x.shape[2]) * x.numel() ** -0.5,
		least=lambda x: x[:, :, : min(x.shape[2], 11)].mean(2),
		roll=lambda x: x.roll((x.shape[2] // 2, -1), (2, 3)),
		halves=lambda x: torch.split(x, [x.shape[3] // 2, x.shape[3] - x.shape[3] // 2], 3),
	)


def sizes_as_arguments():
	def pyramid(x):
		height, width = x.shape[2:]
		return F.max_pool2d(x, (math.ceil(height / 2), math.ceil(width / 3)), (height // 2, width // 3))

	return Family(
		images,
		global_pools=lambda x: (F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, kernel_size=x.size()[2:])),
		pyramid=pyramid,
		strips=lambda x: F.avg_pool2d(x, (x.shape[2], 4), 3, (0, 1), ceil_mode=True),
		divisor=lambda x: F.avg_pool2d(x, 2, divisor_override=3),
		diagonal=lambda x: (x @ x.mT + torch.eye(x.shape[2])).diagonal(0, 2, 3),
		taken=lambda x: x.take_along_dim(x[:, :1].argmax(3, keepdim=True), 3),
		copied=lambda x: torch.empty_like(x).copy_(x[0, 0, :, :1]),
	)


def sizes_through_python():
	table = torch.randn(1, 2, 7, 7)

	def letterbox(x):
		ratio = min(8 / x.shape[2], 8 / x.shape[3])
		height, width = (int(size * ratio + 0.5) for size in x.shape[2:])
		return F.pad(F.interpolate(x, (height, width), mode="bilinear"), (0, 8 - width, 0, 8 - height))

	def cached(x):
		cache = {}
		return x + cache.setdefault(x.shape[2:], torch.arange(x.shape[3]))

	def stretched(x, mode):
		return x + F.interpolate(table, scale_factor=[(size + 0.1) / 7 for size in x.shape[2:]], mode=mode)

	return Family(
		images,
		divmod=lambda x: x[:, :, : sum(divmod(x.shape[2], 4))],
		ceil=lambda x: F.pad(x, (0, int(np.ceil(x.shape[3] / 8)) * 8 - x.shape[3])),
		product=lambda x: x.view(len(x), int(np.prod(x.shape[1:]))) / np.sqrt(x.shape[2]),
		rows=lambda x: x[range(len(x)), x[:, :, 0, 0].argmax(1)],
		as_a_tensor=lambda x: torch.Tensor([*x.shape]),
		letterbox=letterbox,
		cached=cached,
		stretched=lambda x: (stretched(x, "bicubic"), stretched(x, "bilinear")),
	)


def arrangements():
	def diagonals(x):
		y = (x @ x.T).fill_diagonal_(0)
		y.diagonal(-1).add_(x[1:, 0])
		return y

	return Family(
		lambda n: (torch.randn(n, n + 5),),
		columns=lambda x: torch.column_stack([x[:, 0], x]),
		diagonals=diagonals,
		pairs=lambda x: (x[tuple(torch.triu_indices(*x.shape, 1))], F.pdist(x)),
		unravelled=lambda x: (torch.unravel_index(x.argmax(), x.shape), x.take(x[0].argsort())),
		from_a_place=lambda x: x.data.narrow(1, x[0, :4].argmax(), 3),
		squeezed=lambda x: (x.squeeze(1), F.max_pool1d(x[:, :25], 13).squeeze(1)),
		moments=lambda x: (x.cov(), x.corrcoef(), x.amax(), x.fmax(x.log())),
	)
