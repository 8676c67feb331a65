"""Transforms, complex numbers, matrices and layers."""

import torch
import torch.nn.functional as F
from torch import fft, linalg, nn

from .edge import Edge, rows, whole


def real(z):
	"""A complex number is finite only if both parts are. What the other part is then depends on the algorithm."""
	parts = torch.view_as_real(z)
	return parts + 0 * parts.sum(-1, keepdim=True)


def transforms():
	window = torch.hamming_window(4)

	def there_and_back(x):
		return torch.istft(torch.stft(x, 4, 2, window=window, return_complex=True), 4, 2, window=window)

	return Edge(
		rows,
		blends=True,
		real=lambda x: (real(fft.rfft(x, dim=0)), fft.irfft(fft.rfft(x), 6)),
		cut_or_filled=lambda x: real(fft.fft(torch.complex(x, x.flip(1)), 3, 0)),
		short=there_and_back,
		moments=lambda x: (x[:1].expand(2, 6).cov(), torch.stack([x[0], x[-1].flip(0)]).corrcoef()),
	)


def complex_numbers():
	def of(function):
		return lambda x: real(function(torch.complex(x[:, :3], x[:, 3:])))

	def written(z):
		y = torch.zeros_like(z)
		y[:, 0] = z[:, 1]
		y[:, 1:] = z[:, :2]
		y[:, 2].fill_(1)
		y[:, 1].fill_(z[0, 0])
		y[:, torch.tensor([0])] = z[:, 2:]
		return y

	def made(z):
		ones = z.new_ones(3) + torch.ones(3, dtype=z.dtype) + torch.ones_like(z)
		return z.real.to(z.dtype) + ones - z.new_zeros(3) - torch.zeros(3, dtype=z.dtype)

	index = torch.tensor([2, 0])
	return Edge(
		rows,
		blends=True,
		products=of(lambda z: z * z.flip(1).conj() + z[...].conj_physical() ** 3),
		matrices=of(lambda z: z @ z.mT + torch.einsum("ik,jk->ij", z, z)),
		quotient=of(lambda z: z / (z + 0.5)),
		reciprocal=of(lambda z: (z + 0.5).reciprocal()),
		exponential=of(torch.exp),
		logarithm=of(torch.log),
		root=of(torch.sqrt),
		sign=of(torch.sgn),
		lengths=lambda x: ((z := torch.complex(x, x.flip(1))).abs(), linalg.vector_norm(z, dim=0)),
		reduced=of(lambda z: z.sum(0) + z.mean(0) + z.sum() + z.mean() + z.cumsum(0)),
		moved=of(lambda z: F.pad(z[None].expand(2, -1, 3).repeat(1, 1, 2).roll(1, 2), (1, 0))),
		taken=of(lambda z: z[:, index] + z.index_select(1, index) + z.gather(1, index.expand(z.shape[0], 2))),
		chosen=of(lambda z: torch.where(z.real > 0, z, 0) + torch.where(z.imag > 0, 1, z).where(z.real < 1, -z)),
		written=of(written),
		made=of(made),
	)


def matrices():
	def inputs(draw, n):
		"""The matrices stay regular, as PyTorch raises otherwise."""
		return draw(n, 2, 2).tanh() + 3 * torch.eye(2).flip(0), draw(n, 2, 2)

	def positive(m):
		return m @ m.mT

	return Edge(
		inputs,
		blends=True,
		inverse=lambda m, b: (m.inverse(), tuple(linalg.inv_ex(m))),
		solve=lambda m, b: (linalg.solve(m, b), tuple(linalg.solve_ex(m, b))),
		determinant=lambda m, b: (b.tanh().round().det(), tuple(m.slogdet()), positive(m).logdet()),
		cholesky=lambda m, b: (linalg.cholesky(positive(m)), tuple(linalg.cholesky_ex(positive(m)))),
		from_a_factor=lambda m, b: (b.cholesky_solve(m.flip(1).tril()), m.flip(1).tril().cholesky_inverse()),
		triangular=lambda m, b: linalg.solve_triangular(m.flip(1), b, upper=True),
		pairs=lambda m, b: F.pdist(b[:, 0]),
	)


def layers():
	table = torch.randn(19, 3)
	lstm = nn.LSTM(4, 2)

	def bags(x, mode):
		return F.embedding_bag(whole(x[:, 0]) + 9, table, torch.tensor([0, 0, 1]), mode=mode, padding_idx=9)

	def attended(x, mask):
		return F.scaled_dot_product_attention(*[x.tanh()[None]] * 3, mask)

	return Edge(
		lambda draw, n: (draw(n, 4),),
		parts=[lstm],
		limited=lambda x: F.embedding(whole(x) + 9, table.clone(), max_norm=1.0),
		bags=lambda x: (bags(x, "mean"), bags(x, "max")),
		adapted=lambda x: F.batch_norm(x.tanh().T, x.new_zeros(x.shape[0]), x.new_ones(x.shape[0]), training=True),
		recurrent=lambda x: lstm(x.tanh()),
		masked=lambda x: attended(x, x[:, :1] > x[:, 1]),
		biased=lambda x: attended(x, torch.where(x[:, :1] > x[:, 1], 0, -torch.inf)),
	)
