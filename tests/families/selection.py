"""Masks, orders, scans and scatters."""

import torch

from .family import Family


def put(x, index, values):
	y = x.clone()
	y[index] = values
	return y


def masks():
	return Family(
		lambda n: (torch.randn(n, 3, 4),),
		read=lambda x: (x[x > 0], x[x[..., 0] > 0], x.masked_select(x[0] > 0)),
		read_a_later_axis=lambda x: x[:, x[0, :, 0] >= x[0, 0, 0]],
		places=lambda x: ((x > 0.5).nonzero(), torch.where(x[:, 0] > 0)),
		reduced=lambda x: x[x > 0].sum(),
		write_a_number=lambda x: (put(x, x < 0, 0), put(x, x[:, 0, 0] > 0, 1.5)),
		write_a_row=lambda x: put(x, x[..., 0] > 0, x[0, 0]),
		write_what_was_read=lambda x: put(x, x > 0, x[x > 0] * 2),
		scattered=lambda x: x.masked_scatter(x > 0, -x),
	)


def orders():
	return Family(
		lambda n: (torch.randn(n // 4, n * 3), torch.randint(5, (n // 4, n * 3))),
		sort=lambda x, k: x.sort(1, descending=True),
		stable=lambda x, k: (k.sort(dim=1, stable=True), k.argsort(dim=0, descending=True, stable=True)),
		dynamic_k=lambda x, k: x.topk(x.shape[1] // 2, largest=False),
		unique=lambda x, k: (k.unique(return_counts=True), k.flatten().unique_consecutive()),
	)


def statistics():
	quantiles = {"quantile": lambda x: (x.quantile(0.3, 1), x.quantile(torch.tensor([0.1, 0.95])))}
	return Family(
		lambda n: (torch.randn(n // 4, n * 2 + 1),),
		kth=lambda x: x.kthvalue(3),
		median=lambda x: (x.median(), x.median(1, keepdim=True)),
		**(quantiles if torch.__version__ >= "2.14" else {}),  # 2.11 cannot trace them on dynamic sizes
		search=lambda x: torch.searchsorted(x.sigmoid().cumsum(1), x[:, :5].abs() * 4, right=True),
		buckets=lambda x: torch.bucketize(x, torch.linspace(-2, 2, 50), out_int32=True),
	)


def tallies():
	return Family(
		lambda n: (torch.randn(n * 2, 2), torch.randint(5, (n * 2,))),
		bins=lambda x, k: (k.bincount(minlength=7), k.bincount(x[:, 0])),
		median_of_the_numbers=lambda x, k: torch.where(x > x.median(0).values, torch.nan, x).nanmedian(0),
		first_extreme=lambda x, k: (k.argmax(), k[:, None].min(0, keepdim=True), x.argmin()),
		listed=lambda x, k: x[: k[:2].tolist()[1] + 1],
	)


def scans():
	return Family(
		lambda n: (torch.randn(n // 4, n),),
		product=lambda x: (x.cumprod(1), x.relu().cumprod(0)),
		extremes=lambda x: (x.cummax(1), x.relu().cummin(-1)),
		log_sum=lambda x: x.logcumsumexp(1),
	)


def scatter_inputs(n):
	return torch.randn(6, 3), torch.randint(5, (n * 2, 3)), torch.randn(n * 2, 3)


def scatter_reductions():
	def reduced(how):
		return lambda x, i, v: [x.scatter_reduce(0, i, v, how, include_self=own) for own in (True, False)]

	return Family(scatter_inputs, **{how: reduced(how) for how in ("sum", "prod", "mean", "amax", "amin")})


def scatters():
	return Family(
		scatter_inputs,
		add=lambda x, i, v: x.T.scatter_add(1, i.T, v.T),
		narrow_index=lambda x, i, v: x.scatter_add(0, i[:, :2], v),
		index_add=lambda x, i, v: x.index_add(0, i[:, 0], v, alpha=2),
		index_reduce=lambda x, i, v: x.index_reduce(0, i[:, 0], v, "amax", include_self=False),
		accumulate=lambda x, i, v: x.index_put((i[:, 0], i[:, 1] % 3), v[:, 0], accumulate=True),
		counts=lambda x, i, v: i.new_zeros(6).scatter_add(0, i[:, 0], torch.ones_like(i[:, 0])),
	)
