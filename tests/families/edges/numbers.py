"""Arithmetic, reductions and sizes."""

import torch
import torch.nn.functional as F
from torch import special

from .edge import Edge, rows, whole


def pair(draw, n):
	return draw(n, 6), draw(n, 6)


def elementwise():
	return Edge(
		pair,
		selects=True,
		angles=lambda x, y: (x.atan2(y), x.hypot(y), torch.complex(x, y).angle()),
		signs=lambda x, y: (x.signbit(), x.copysign(y), x.trunc()),
		near_zero=lambda x, y: (x.clamp(min=-1).log1p(), x.expm1()),
		log_sums=lambda x, y: (x.logaddexp(y), x.logaddexp2(y), F.logsigmoid(x)),
		tails=lambda x, y: (x.erfc(), special.erfcx(x), special.log_ndtr(x)),
		open_clamps=lambda x, y: (x.clamp(min=0), x.clamp(max=1), x.clamp(-0.5, 1), x.clip(0, 1.5)),
	)


def divisions():
	return Edge(
		pair,
		selects=True,
		floor=lambda x, y: (x // y, x // 0.1, x // -2, 1.5 // y),
		trunc=lambda x, y: x.div(y, rounding_mode="trunc"),
		remainder=lambda x, y: (x % y, x * 1.5 % 0.3, x % -1, x * 1e9 % 60),
		fmod=lambda x, y: x.fmod(-0.1),
	)


def integers():
	def inputs(draw, n):
		a, b = (whole(x).int() for x in pair(draw, n))
		ends = torch.where(a == 9, 2**31 - 1, torch.where(a == -9, -(2**31), a))
		return ends, torch.where(b.abs() < 2, 3, b)

	return Edge(
		inputs,
		selects=True,
		division=lambda a, b: (a // b, a // 3, a.div(b, rounding_mode="trunc"), a % b, a.fmod(b), 7 % b),
		small=lambda a, b: ((b * 64).to(torch.int8) // -3).int(),
		logic=lambda a, b: (a & b, a | 5, a ^ b, ~a, a & 7),
		shifts=lambda a, b: (a >> b.abs(), b << 2),
		with_floats=lambda a, b: (1.0 - b, (half := b.shape[0] / 2) * b, b + half, b / (half + 1)),
		products=lambda a, b: (b.T @ b, b @ b.sum(0).int()),
		as_they_are=lambda a, b: (a.floor(), a.isnan(), a.isfinite(), b.softmax(1, torch.float32)),
		shuffled=lambda a, b: F.pixel_shuffle(a[:, :4, None, None], 2),
	)


def odd_types():
	def inputs(draw, n):
		return draw(n, 4), whole(draw(n, 4)), whole(draw(n, 2, 4, 4))

	kernel = torch.arange(-8, 8).view(2, 2, 2, 2) * 2**21 + 1  # too wide for float32
	return Edge(
		inputs,
		mixed=lambda x, k, z: (x.divide(k), k.greater(0.5), k.abs() ** x, torch.stack([k, x]), k.angle()),
		flags=lambda x, k, z: ((x > 0).clamp_max(k > 0), (x > 0).heaviside(k > 0), (x > 0).isclose(k > 0)),
		added=lambda x, k, z: (k.addmm(k, z[0, 0], beta=2), k.addr(k[:, 0], k[0]), k[0].addbmm(z[0], z[0])),
		layers=lambda x, k, z: (F.linear(k, z[0, 0], k[0]), F.bilinear(k, k, z[0])),
		convolved=lambda x, k, z: (F.conv2d(z, kernel, padding=1), F.conv_transpose2d(z, kernel, stride=2)),
		pooled=lambda x, k, z: (F.avg_pool2d(z, 3, 2, 1, True, False), F.avg_pool1d(k, 2)),
		divisors=lambda x, k, z: (k * 832_040).int().gcd(z[:, 0, 0].int() * 1_346_269),
		narrow=lambda x, k, z: ((k * 40).char(), (k * 9000).short()),
		scalars=lambda x, k, z: (x[0, 0].median(0), k[0, 0].index_add(0, k[0, :1] * 0, k[0, 1]), k[0, 0].nonzero()),
		best_scalar=lambda x, k, z: (x[0, 0].topk(1), x[0, 0].sort()),
		nothing=lambda x, k, z: (x[:, :0].flip(1), x[0, :0].sum(), x[:0, :0].det()),
		put=lambda x, k, z: (k.put(k % 4, k, True), (k + 1).as_strided_scatter(k[0, :2], (2,), (2,), 1)),
		masked=lambda x, k, z: torch.ops.aten._unsafe_masked_index_put_accumulate(k[0], k.abs() < 4, [k], k),
		statistics=lambda x, k, z: torch.native_layer_norm(k.float(), [4], None, None, 0.5),
		moments=lambda x, k, z: (z[0, 0].cov(fweights=k[0].abs() + 1, aweights=k[0].exp()), k[0].cov()),
		solved=lambda x, k, z: z[:, 0].float().triangular_solve(z[0, 1].float(), False, True, True),
		volume=lambda x, k, z: torch.grid_sampler_3d(z[None].float(), k[None, None, None, :, 1:] / 9, 0, 0, True),
	)


def reductions():
	return Edge(
		pair,
		selects=True,
		any=lambda x, y: ((x > 1).any(), (x > 1).any(0), x.any((0, 1), keepdim=True), (x > 1).any(())),
		flags=lambda x, y: (x > 1).amax(1),
		all=lambda x, y: ((x < 1).all(), (x < 1).all(0, keepdim=True), x.all((1, 0))),
		mean=lambda x, y: (x.mean(), x.mean(0), x.mean((0, 1), keepdim=True), x.mean(1), x.nanmean(0)),
		sums=lambda x, y: (x.sum(), x.sum(0), x.nansum(0), x.count_nonzero(), (x > 0).sum(0), x.cumsum(0)),
		products=lambda x, y: (x.prod(), x.prod(0), x[:, 0] @ y[:, 0], x.T @ y),
		spread=lambda x, y: (x.var(), x.std(0), x.var(0, correction=0), x.var(0, correction=3)),
		spread_and_mean=lambda x, y: (torch.var_mean(x.tanh(), 0), torch.std_mean(x.tanh())),
		norms=lambda x, y: (x.norm(), x.norm(1, 0), x.norm(3, 0), x.norm(0, 0), x.dist(y), F.normalize(x)),
		softmax=lambda x, y: (x.tanh().softmax(0), x.tanh().log_softmax(1)),
		losses=lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y)),
		median=lambda x, y: (x[:, 0].median(), x[:, 0].nanmedian(), whole(x[:, 0]).int().median()),
	)


def nans():
	def tested(function):
		def member(x, y):
			result = function(x, y)
			values, *rest = result if isinstance(result, tuple) else [result]
			return values.isnan(), values.nan_to_num(5, 6, 7), rest

		return member

	passed_on = {
		"amax": lambda x, y: x.amax(0),
		"amin": lambda x, y: x.amin(),
		"max": lambda x, y: x.max(),
		"min": lambda x, y: x.min(),
		"max along": lambda x, y: x.max(1),
		"median": lambda x, y: x.median(1).values,
		"sort": lambda x, y: x.sort(dim=0, descending=True, stable=True),
		"top k": lambda x, y: x.topk(2).values,
		"running maximum": lambda x, y: x.cummax(0),
		"pool": lambda x, y: F.max_pool1d(x, 2),
		"adaptive pool": lambda x, y: F.adaptive_max_pool1d(x, 4, True),
		"clamps": lambda x, y: torch.stack([x.clamp(-1, 1), x.clamp(min=y), x.clamp_min(0), x.clamp_max(y)]),
		"more clamps": lambda x, y: torch.stack([x.clamp_min(y), x.clamp_max(0), x.maximum(y), x.minimum(y)]),
		"activations": lambda x, y: torch.stack([x.relu(), F.relu6(x), F.hardtanh(x), x.log1p(), x.expm1()]),
		"arithmetic": lambda x, y: torch.stack([x % 2, x.atan2(y), x.hypot(y), x.logaddexp(y), x.erfc(), x.sign()]),
	}
	return Edge(
		pair,
		nan=True,
		**{name: tested(function) for name, function in passed_on.items()},
		tests=lambda x, y: (x.isfinite(), x.isinf(), x != x, x.nan_to_num()),
		skipped=lambda x, y: (x.fmax(y), x.fmin(y), x.nansum(0), x.nanmean(1), x.nanmedian(0).values),
		quantiles=lambda x, y: (x[0].quantile(0.3), x[0].nanquantile(torch.tensor([0.25, 0.875]))),
	)


def ranges():
	return Edge(
		rows,
		tenths=lambda x: (torch.arange(0, x.shape[0] * 0.1, 0.1), torch.arange(x.shape[0] * 0.3, 0, -0.3)),
		by_a_size=lambda x: (torch.arange(0, 1, 1 / (x.shape[0] + 45)), torch.arange(x.shape[0] * 0.7)),
		whole=lambda x: torch.arange(x.shape[0] * 0.1 * 30, dtype=torch.int64),
		fixed=lambda x: (torch.arange(0, 2.1, 0.3) + x[0, 0], torch.arange(1, 1.3, 0.1) + x[0, 0]),
		of_a_count=lambda x: torch.arange(0, x[x > 0].shape[0], 0.5),
		evenly=lambda x: (torch.linspace(-1, 2, x.shape[0]), torch.linspace(0, x.shape[0] * 7, 15).long()),
		windows=lambda x: [make(x.shape[0]) for make in (torch.hann_window, torch.blackman_window)],
		fixed_windows=lambda x: x * torch.hann_window(6) * torch.hamming_window(6) * torch.blackman_window(6),
		one_more_window=lambda x: torch.hamming_window(x.shape[0], periodic=False),
		frequencies=lambda x: (torch.fft.fftfreq(x.shape[0]), torch.fft.rfftfreq(x.shape[0])),
		rounded=lambda x: x * round(x.shape[0] / 2) * x.numel(),
		root=lambda x: x * torch.sym_sqrt(x.shape[0]),
	)


def quantized():
	scales = torch.full((6,), 0.5)
	zeros = torch.zeros(6).int()
	return Edge(
		pair,
		whole=lambda x, y: torch.fake_quantize_per_tensor_affine(x[0], scales[0], zeros[0], -128, 127),
		by_numbers=lambda x, y: torch.fake_quantize_per_tensor_affine(y[0], 0.25, 0, -128, 127),
		by_channel=lambda x, y: torch.fake_quantize_per_channel_affine(
			y[0].clamp(-99, 99), scales, zeros, 0, -128, 127
		),
	)


def sized():
	def diagonals(x):
		y = (x[:, :1] + x[:, 0]).fill_diagonal_(0)
		y.diagonal().add_(x[:, 1])
		return y

	def legacy(x):
		y = x.new(x.shape).zero_()
		y.data = x + x.new().resize_(x.shape[0], 1).fill_(1)
		return y + x.new().resize_as_(x).fill_(2)

	return Edge(
		rows,
		stacks=lambda x: (torch.hstack([x, x]), torch.vstack([x, x[0]]), torch.dstack([x, x])),
		ranks=lambda x: [f(x, x[0]) for f in (torch.atleast_1d, torch.atleast_2d, torch.atleast_3d)],
		squeezed=lambda x: (x[:, :1].squeeze(1), x[:1, None].squeeze(), x[:, None].squeeze((1, 2))),
		pieces=lambda x: (x.split([x.shape[0] // 2, x.shape[0] - x.shape[0] // 2]), x.tensor_split(3)),
		halves=lambda x: (
			torch.cat([x, x]).split(x.shape[0]),
			x[:1].unbind(0),
			x[:1].expand(x.shape[0] // 100 + 2, *x.shape[1:]).unbind(0),
		),
		rolled=lambda x: x.roll(-x.shape[0] // 2, 0),
		edge=lambda x: F.pad(x[None], (2, -1), mode="replicate"),
		copied=lambda x: torch.empty_like(x).copy_(x.data[0]),
		diagonals=diagonals,
		legacy_constructors=legacy,
		triangles=lambda x: (torch.triu_indices(x.shape[0], 3, 1), torch.tril_indices(x.shape[0], 3, -1)),
		first_places=lambda x: torch.nonzero_static(x > 0, size=5),
		as_a_tensor=lambda x: torch.as_tensor(x.shape) + x.new_tensor(x.shape[0]),
		clamped=lambda x: x.clamp(-0.5, x.shape[0]),
		shape=lambda x: torch._shape_as_tensor(x)[:1] * x,
		strides_of_views=lambda x: (x[:, 1:].as_strided((2, 2), (1, 3)), (x.T * 2).as_strided((3,), (2,), 1)),
		taken=lambda x: (x.take(torch.tensor([-1, 2])), x.take_along_dim(x.argmax(1, keepdim=True), 1)),
		unravelled=lambda x: torch.unravel_index(x.argmax(), x.shape),
		from_a_place=lambda x: x.narrow(1, -2 - x[0, :3].argmax(), 2),
		one_hot=lambda x: F.one_hot(x.argmax(1)),
		blocks=lambda x: x.kron(x[:1, :2]),
		compared=lambda x: x * x.new_full((), x.equal(x.abs())) * x.new_full((), x.allclose(x.round())),
	)
