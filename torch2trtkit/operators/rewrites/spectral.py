"""Fourier transforms as matrix products, and their windows. A long, fixed one is split by its factors, as an FFT is."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .basics import overlap_add, places, residue, scalar, take
from .rules import MOST_ELEMENTS, RULES, Context, Size, aten, is_fixed, rewrite

Parts = tuple[Tensor, Tensor | None]
"""Real and imaginary. None stands for zeros."""
_LONGEST_PRODUCT = 512
WINDOWS = {"hann": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08)}
"""Sums of cosines. torch's translation of Hamming's has other weights than torch."""


def _turns(like: Tensor, rows: Size, columns: Size, period: Size, sign: int) -> tuple[Tensor, Tensor]:
	"""Whole turns are taken off in integers, where that is exact."""
	steps = residue(places(rows, like)[:, None] * places(columns, like), period)
	angle = steps.to(like.dtype) / period * (2 * math.pi)
	# The sine of a half turn is exactly 0, and the sign of what rounding leaves would decide a phase.
	return angle.cos(), torch.where(2 * steps == period, 0, angle.sin() * sign)


def _transform(context: Context, parts: Parts, sign: int, kept: Size | None = None) -> tuple[Tensor, Tensor]:
	"""The first `kept` terms of the unscaled transform along the last axis."""
	real, imaginary = parts
	*lead, length = real.shape
	kept = length if kept is None else kept
	outer = 1
	if is_fixed(length) and length > _LONGEST_PRODUCT:
		outer = max(n for n in range(1, math.isqrt(int(length)) + 1) if not length % n)
	if outer == 1:
		context.require_room(length * kept, "the matrix of a length that is dynamic, or has a large prime factor")
		cos, sin = _turns(real, length, kept, length, sign)
		if imaginary is None:
			return real @ cos, real @ sin
		return real @ cos - imaginary @ sin, real @ sin + imaginary @ cos

	inner = length // outer
	rows = math.prod(lead)
	imaginary = None if imaginary is None else imaginary.reshape(rows, outer, inner).mT
	a, b = _transform(context, (real.reshape(rows, outer, inner).mT, imaginary), sign)
	cos, sin = _turns(a, inner, outer, length, sign)
	a, b = _transform(context, ((a * cos - b * sin).mT, (a * sin + b * cos).mT), sign)
	return a.mT.reshape(*lead, length)[..., :kept], b.mT.reshape(*lead, length)[..., :kept]


def _over(context: Context, parts: Parts, dims: Sequence[int], sign: int, kept: Size | None = None) -> Parts:
	"""`kept` applies to the last of `dims`."""
	for dim in reversed(dims):
		real, imaginary = parts
		moved = real.transpose(dim, -1), None if imaginary is None else imaginary.transpose(dim, -1)
		real, imaginary = _transform(context, moved, sign, kept)
		parts = (real.transpose(dim, -1), imaginary.transpose(dim, -1))
		kept = None
	return parts


def _to_real(context: Context, parts: Parts, length: Size) -> Tensor:
	"""The unscaled inverse along the last axis, from the first half of the terms."""
	real, imaginary = parts
	assert imaginary is not None
	term = places(length, real)
	mirrored = term.minimum(length - term)
	real, imaginary = (take(part, part.ndim - 1, mirrored) for part in (real, imaginary))
	return _transform(context, (real, torch.where(term == mirrored, imaginary, -imaginary)), 1)[0]


def _scaled(x: Tensor, normalization: int, count: Size) -> Tensor:
	"""0 is none, 1 is by the root of the count, and 2 by the count."""
	divisor = scalar(count, x).to(x.dtype)
	return x / (divisor.sqrt() if normalization == 1 else divisor) if normalization else x


def _parts(z: Tensor) -> Parts:
	real, imaginary = torch.view_as_real(z).unbind(-1) if z.is_complex() else (z, None)
	return real, imaginary


def _complex(context: Context, x: Tensor, dims: Sequence[int], normalization: int, sign: int, half: bool) -> Tensor:
	real, imaginary = _over(context, _parts(x), dims, sign, x.shape[dims[-1]] // 2 + 1 if half else None)
	assert imaginary is not None
	count = math.prod(x.shape[dim] for dim in dims)
	return torch.view_as_complex(_scaled(torch.stack([real, imaginary], -1), normalization, count).contiguous())


def _stays(context: Context, x: Tensor, dims: Sequence[int]) -> bool:
	"""ONNX Runtime's DFT is too inexact to verify at lengths other than powers of two, so those go by products."""
	lengths = [x.shape[dim] for dim in dims]
	suited = (not n & (n - 1) if isinstance(n, int) else context.exceeds(n * n, MOST_ELEMENTS) for n in lengths)
	return not context.lacks("DFT") and all(suited)


@rewrite(aten._fft_r2c.default)
def from_real(context: Context, x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor | None:
	"""Writes the Fourier transform of a real tensor as matrix products, unless ONNX's DFT suits."""
	return None if _stays(context, x, dims) else _complex(context, x, dims, normalization, -1, onesided)


@rewrite(aten._fft_c2c.default)
def from_complex(context: Context, x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor | None:
	"""Writes the Fourier transform of a complex tensor, or its inverse, as matrix products, unless ONNX's DFT suits."""
	return None if _stays(context, x, dims) else _complex(context, x, dims, normalization, -1 if forward else 1, False)


@rewrite(aten._fft_c2r.default)
def to_real(context: Context, x: Tensor, dims: Sequence[int], normalization: int, length: Size) -> Tensor:
	"""Writes the inverse Fourier transform from half a spectrum to a real tensor as matrix products."""
	real, imaginary = _over(context, _parts(x), dims[:-1], 1)
	assert imaginary is not None
	result = _to_real(context, (real.transpose(dims[-1], -1), imaginary.transpose(dims[-1], -1)), length)
	result = result.transpose(dims[-1], -1)
	return _scaled(result, normalization, math.prod(result.shape[dim] for dim in dims))


def _window(like: Tensor, window: Tensor | None, width: int | None, n_fft: int) -> Tensor:
	window = like.new_ones(width or n_fft) if window is None else window
	spare = n_fft - window.shape[0]
	return F.pad(window, (spare // 2, spare - spare // 2)) if spare else window


@rewrite(aten.stft.default)
def stft(
	context: Context,
	x: Tensor,
	n_fft: int,
	hop: int | None = None,
	width: int | None = None,
	window: Tensor | None = None,
	normalized: bool = False,
	onesided: bool | None = None,
	return_complex: bool | None = None,
	align_to_window: bool | None = None,
) -> Tensor | None:
	"""Writes the `stft` of a real signal as a gather of frames and matrix products.

	TensorRT's own takes fewer of the options, so this serves every target.
	"""
	if x.is_complex() or align_to_window or (window is not None and window.is_complex()):
		return None
	hop = hop or n_fft // 4
	index = places((x.shape[-1] - n_fft) // hop + 1, x)[:, None] * hop + places(n_fft, x)
	frames = take(x, x.ndim - 1, index) * _window(x, window, width, n_fft)
	terms = _transform(context, (frames, None), -1, n_fft if onesided is False else n_fft // 2 + 1)
	result = _scaled(torch.stack([part.mT for part in terms], -1), int(normalized), n_fft).contiguous()
	return torch.view_as_complex(result) if return_complex else result


def istft(
	z: Tensor,
	n_fft: int,
	hop_length: int | None = None,
	win_length: int | None = None,
	window: Tensor | None = None,
	center: bool = True,
	normalized: bool = False,
	onesided: bool | None = None,
	length: Size | None = None,
) -> Tensor:
	"""Takes the place of `torch.istft`, which cannot be traced: it tests the window's values."""
	hop = hop_length or n_fft // 4
	norm = "ortho" if normalized else None
	frames = torch.fft.irfft(z, n_fft, -2, norm)  # of a full spectrum, torch too reads only the first half
	window = _window(frames, window, win_length, n_fft)[:, None]
	skipped = n_fft // 2 if center else 0
	size = n_fft + hop * (z.shape[-1] - 1) - 2 * skipped if length is None else length
	signal = overlap_add(frames * window, frames.ndim - 2, size, hop, skipped)
	envelope = overlap_add((window * window).expand(n_fft, z.shape[-1]), 0, size, hop, skipped)
	return signal / torch.where(envelope > 0, envelope, 1)


def cosine_window(
	name: str, length: Size, periodic: bool = True, alpha: Any = None, beta: Any = None, **options: Any
) -> Tensor:
	"""Computes the Hann, Hamming or Blackman window for a length that may be symbolic."""
	weights = [own if given is None else given for own, given in zip(WINDOWS[name], (alpha, beta, None))]
	dtype = options.get("dtype") or torch.get_default_dtype()
	step = torch.arange(length, device=options.get("device"))
	angle: Any = step.to(dtype) / torch.sym_max(length if periodic else length - 1, 1) * (2 * math.pi)
	window = sum(weight * (-1) ** n * torch.cos(angle * n) for n, weight in enumerate(weights))
	return torch.where(torch.full_like(step, length) == 1, 1, window)


def _window_rule(name: str, context: Context, /, *args: Any, **options: Any) -> Tensor:
	return cosine_window(name, *args, **options)


for _name in WINDOWS:
	_packet = getattr(aten, f"{_name}_window")
	RULES |= {getattr(_packet, form): partial(_window_rule, _name) for form in _packet.overloads() if "out" not in form}
