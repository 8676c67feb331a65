"""Orders, masks, tallies and scatters."""

import torch

from ..selection import put
from .edge import Edge, whole


def numbers(draw, n):
	return draw(n, 3), whole(draw(n, 3))


def orders():
	return Edge(
		numbers,
		selects=True,
		sort=lambda x, k: (x.sort(0).values, k.sort(dim=0, descending=True, stable=True)),
		search=lambda x, k: torch.searchsorted(x[:, 0].sort().values, torch.tensor([-1, 1, torch.inf])),
		buckets=lambda x, k: torch.bucketize(x, torch.linspace(-2, 2, 41), right=True),
		among=lambda x, k: torch.isin(torch.arange(-2, 3), k[:, 0]),
		running=lambda x, k: (x.cumprod(0), x.logcumsumexp(0), k.cumsum(0)),
	)


def extremes():
	"""These take no empty selection: PyTorch raises, or torch.export refuses the line."""
	return Edge(
		numbers,
		top_k=lambda x, k: (x.topk((x.shape[0] + 1) // 2, 0, sorted=True).values, k.topk(2, largest=False).values),
		first=lambda x, k: (x.argmax(), k.argmin(0), k.max(0), x[:, 0].min(0), x.max(0)),
		running_extremes=lambda x, k: (x.cummax(0), k.cummin(0)),
		distances=lambda x, k: [torch.cdist(x, x.clamp(-1, 1).flip(1), order) for order in (0, 1, 2, torch.inf)],
		kth=lambda x, k: (x.kthvalue(1, 0).values, x.median(0).values, k.mode(0).values),
		quantile=lambda x, k: [x[0].quantile(0.5, interpolation=how) for how in ("linear", "lower")],
		histogram=lambda x, k: (x.histc(4, -2, 2), x.tanh().histc(3)),
	)


def selections():
	return Edge(
		numbers,
		selects=True,
		read=lambda x, k: (x[x > 0], x.masked_select(k > 0), k.nonzero()),
		write=lambda x, k: (put(x, k > 0, 0), put(x, k > 0, -x[k > 0]), x.masked_scatter(k > 0, x)),
		repeated=lambda x, k: x.repeat_interleave(k[:, 0].clamp(min=0), 0),
	)


def tallies():
	return Edge(
		numbers,
		selects=True,
		unique=lambda x, k: x[:, 0].unique(return_inverse=True, return_counts=True),
		rows=lambda x, k: k[:, :2].unique(dim=0),
		runs=lambda x, k: k[:, 0].unique_consecutive(return_counts=True),
		bins=lambda x, k: (k[:, 0].abs().bincount(), k[:, 0].abs().bincount(x[:, 0], 2).float()),
		histogram=lambda x, k: x.histc(4, -2, 2),
	)


def scatters():
	base = torch.arange(-6.0, 6).view(4, 3)
	return Edge(
		lambda draw, n: (draw(n, 3), whole(draw(n, 3)) % 4),
		selects=True,
		mean=lambda v, i: base.scatter_reduce(0, i, v, "mean"),
		greatest=lambda v, i: base.scatter_reduce(0, i, v, "amax", include_self=False),
		narrow=lambda v, i: base.scatter_add(0, i[:, :2], v[:, :2]),
		int32=lambda v, i: base.index_reduce(0, i[:, 0].int(), v, "prod"),
		rows=lambda v, i: base.index_add(0, i[:, 0], v),
		from_the_end=lambda v, i: base.index_put((i[:, 0] - 4, i[:, 1] % 3 - 1), v[:, 0], accumulate=True),
	)
