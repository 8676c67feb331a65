"""Transforms, complex numbers and small matrices."""

import math

import torch
import torch.nn.functional as F
from torch.distributions import MultivariateNormal

from .family import Family


def transforms():
	real = torch.view_as_real
	return Family(
		lambda n: (torch.randn(n // 4, 6, n + 1),),
		dynamic_length=lambda x: real(torch.fft.rfft(x)),
		both_ways=lambda x: torch.fft.irfft(torch.fft.rfft(x) ** 2, x.shape[2]),
		complex=lambda x: real(torch.fft.ifft2(torch.fft.fft(x, dim=1, norm="forward") * 1j)),
		shifted=lambda x: torch.fft.fftshift(torch.fft.fft2(x, norm="ortho").real, 1),
		padded=lambda x: torch.fft.rfft(x, 16, 1).abs(),
		cut_or_filled=lambda x: (torch.fft.fft2(x, (4, 13)).real, torch.fft.irfft(torch.fft.fft(x), 24)),
		frequencies=lambda x: torch.fft.fftfreq(x.shape[2], 0.5),
	)


def complex_numbers():
	weights = torch.randn(2, 3, 4, dtype=torch.complex64)

	def spectral_convolution(z):
		result = torch.zeros(z.shape[0], 3, 6, dtype=torch.complex64)
		result[:, :, :4] = torch.einsum("bix,iox->box", z[:, :, :4], weights)
		return torch.fft.irfft(result)

	def of(function):
		return lambda x: torch.view_as_real(function(torch.fft.rfft(x)))

	def low_pass(z):
		z[..., 3:] = 0
		return z

	return Family(
		lambda n: (torch.randn(n, 2, 10),),
		spectral_convolution=lambda x: spectral_convolution(torch.fft.rfft(x)),
		power=of(lambda z: z**3 + z**-1),
		quotient=of(lambda z: z / (z.abs() + 1) + 2 / z - z[:, :1] / z),
		low_pass=of(low_pass),
		numbers=of(lambda z: (z + 1j) * (1j * z.real) * (z.real > 0) * torch.linalg.vector_norm(z)),
		polar=of(lambda z: torch.polar(z.abs().sqrt(), z.imag)),
		reduced=of(lambda z: z.sum(1) + z.mean(1) + z.mean(0)[0] + z.sum()),
		product=of(lambda z: z.mT[..., :2] @ weights[..., 0]),
		moved=of(lambda z: F.pad(torch.stack([z, z.roll(1, 2)], -1).flatten(2), (1, 2)).repeat(1, 2, 1)),
		shifted=of(lambda z: torch.fft.ifftshift(torch.fft.fftshift(z, (1, 2)), 0)),
	)


def spectrograms():
	window = torch.hann_window(24)

	def denoised(x):
		z = torch.stft(x, 32, 8, 24, window, normalized=True, return_complex=True)
		return torch.istft(z * z.abs().sigmoid(), 32, 8, 24, window, normalized=True, length=x.shape[1])

	return Family(
		lambda n: (torch.randn(n // 4, n * 13), torch.randn(n // 4, 1200)),
		there_and_back=lambda x, y: denoised(x),
		two_sided=lambda x, y: x.stft(24, 5, 24, window, False, onesided=False, return_complex=True).abs(),
		long=lambda x, y: torch.fft.irfft(torch.fft.rfft(y) * torch.linspace(1, 0, 601)),
	)


def geometry():
	def inputs(n):
		pivoted = torch.eye(4).roll(1, 0) * 3 + torch.rand(n // 4, 4, 4) * (1 - torch.eye(4))
		return pivoted, torch.randn(n // 4, n, 4).round(decimals=1)

	return Family(
		inputs,
		inverse=lambda m, p: (m.inverse(), torch.linalg.det(m[:, :3, :3])),
		solve=lambda m, p: torch.linalg.solve(m, p.mT),
		gaussian=lambda m, p: MultivariateNormal(m[:, 0], m @ m.mT).log_prob(p[:, 0]) + (m @ m.mT).logdet(),
		distances=lambda m, p: [torch.cdist(p, m, order) for order in (1, 2, 3, math.inf)],
		lengths=lambda m, p: p.hypot(p.flip(1)).copysign(p.round()),
	)
