"""Integers, bytes and doubles."""

import torch
import torch.nn.functional as F

from .family import Family


def integers():
	def inputs(n):
		divisors = torch.randint(1, 9, (n, 3)) * (torch.randint(2, (n, 3)) * 2 - 1)
		return torch.randint(-(2**26), 2**26, (n, 3)), divisors

	return Family(
		inputs,
		floor=lambda a, b: (a // b, a // -3, 100 // b),
		trunc=lambda a, b: torch.div(a, b, rounding_mode="trunc"),
		remainder=lambda a, b: (a % b, a % 7, a.fmod(b)),
		logic=lambda a, b: (a & b, a | 0x50, a ^ b, ~a, a & 255),
		masks=lambda a, b: ((a > 0) + (b > 0), torch.where(a > 0, b > 0, b > 3), (b > 5).max(), (a > 0) > (b > 0)),
		low_ranks=lambda a, b: (b[0].float().softmax(0), b[0].float().log_softmax(0), b[0, 0].argmax()),
		shifts=lambda a, b: (a >> 3, a >> b.abs(), b << 4, 1 << b.abs()),
		flags=lambda a, b: ((a > 0) ^ (b > 0), ~(a > 0) | (b > 2), (a > 0) & True),
		with_floats=lambda a, b: (1.0 - b, 7.5 // b, b * (a.shape[0] / 3), a.shape[0] / 2 - b),
		products=lambda a, b: (b @ b.T, b @ b[0], b.floor()),
		running_sum=lambda a, b: (b.cumsum(0), (b > 0).cumsum(0)),
	)


def frames():
	return Family(
		lambda n: (torch.randint(256, (n // 4, n, 6, 3), dtype=torch.uint8),),
		cropped=lambda x: x[:, 1:, :, [2, 1, 0]].permute(0, 3, 1, 2),
		wrapping=lambda x: (x + 200, x * 3, 10 - x),
		bits=lambda x: (x >> 4, x & 0xF0, ~x, x << 2),
		threshold=lambda x: torch.where(x > 128, x, 0),
		joined=lambda x: F.pad(torch.cat([x, x // 2], 3), (1, 1), value=114),
		extreme=lambda x: (x.amax(3), x.sum(3)),
		from_floats=lambda x: (x.float() * 1.5 - 20.25).clamp(0, 255).to(torch.uint8),
		resized=lambda x: (F.interpolate(x, scale_factor=2), F.max_pool2d(x, 2)),
		other_widths=lambda x: (x.to(torch.int8).int(), (x.short() * 200).int()),
	)


def doubles():
	return Family(
		lambda n: (torch.randn(n, 4, dtype=torch.float64),),
		through=lambda x: x.erf().cumsum(0),
		mixed=lambda x: (x.float().double() * 3).softmax(1).float(),
	)
