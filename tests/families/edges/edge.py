import math

import torch

from ..family import Family

LONGEST = 7


def _among(*values):
	return lambda *shape: torch.tensor(values)[torch.randint(len(values), shape)]


def _sprinkled(*values):
	return lambda *shape: torch.where(torch.rand(shape) < 0.15, _among(*values)(*shape), torch.randn(shape))


DRAWS = {
	"plain": lambda *shape: torch.randn(shape),
	"ties": _among(-2.0, -1.0, 0.0, 1.0, 1.0, 3.0),
	"negatives": lambda *shape: -0.1 - 3 * torch.rand(shape),
	"inf": _sprinkled(-math.inf, math.inf),
	"nan": _sprinkled(math.nan, math.nan, math.inf),
}


def rows(draw, n):
	return (draw(n, 6),)


def whole(x):
	"""Small integers with the signs and ties of `x`."""
	return (x * 2).nan_to_num(0, 9, -9).long()


class Edge(Family):
	"""`inputs` takes one of `DRAWS` and a length, which is that of the first axis of each argument.

	With `selects`, the members get the rows that a mask keeps, which may be none. With `blends`, the members are sums
	with weights, where PyTorch's algorithm decides which terms are 0 times inf. So its NaNs are not compared, and a NaN
	may stand for its inf.
	"""

	def __init__(self, inputs, *, selects=False, blends=False, nan=False, **members):
		super().__init__(inputs, **members)
		self.selects = selects
		self.blends = blends
		self.kinds = [kind for kind in DRAWS if nan or kind != "nan"]
		self.lengths = [0, 1, 2, 4, LONGEST] if selects else [1, 2, 4, LONGEST]

	def arguments(self, kind, length):
		if not self.selects:
			return self.inputs(DRAWS[kind], length)
		return torch.randperm(LONGEST) < length, *self.inputs(DRAWS[kind], LONGEST)

	def forward(self, *args):
		if self.selects:
			kept = args[0].nonzero()[:, 0]
			args = [x.index_select(0, kept) for x in args[1:]]
		return super().forward(*args)
