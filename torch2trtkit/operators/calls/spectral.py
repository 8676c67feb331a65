"""Transforms, their frequencies and their windows, written so that a dynamic length stays symbolic."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..rewrites.basics import places
from ..rewrites.rules import Size, is_fixed, same
from ..rewrites.spectral import WINDOWS, cosine_window
from .sized import listed


def _frequencies(half: bool, n: Size, d: Any = 1.0, *, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
	term = torch.arange(n // 2 + 1 if half else n, device=device)
	term = term if half else torch.where(2 * term < n, term, term - n)
	return term.to(dtype or torch.get_default_dtype()) / n / d


def _window(name: str, window_length: Size, *args: Any, **options: Any) -> Any:
	return None if is_fixed(window_length) else cosine_window(name, window_length, *args, **options)


def _fitted(x: Tensor, lengths: Sequence[Size], dims: Sequence[int]) -> Tensor:
	"""Cut or filled with zeros, as a transform does it, but with no branch on which."""
	for length, dim in zip(lengths, dims):
		if not (same(length, -1) or same(length, x.shape[dim]) or is_fixed(length, x.shape[dim])):
			x = torch.cat([x, x.new_zeros(*x.shape[:dim], length, *x.shape[dim:][1:])], dim)
			x = x.index_select(dim, places(length, x))
	return x


def _transform(name: str, input: Tensor, n: Any = None, dim: Any = None, norm: Any = None, *, s: Any = None) -> Any:
	if not (lengths := listed(given := n if s is None else s)):
		return None
	dims = listed(dim) or list(range(-len(lengths), 0))
	if name.startswith(("irfft", "hfft")) and not same(lengths[-1], -1):  # which read half of the terms
		lengths[-1] = lengths[-1] // 2 + 1
	return getattr(torch.fft, name)(_fitted(input, lengths, dims), given, dims if name[-1] in "2n" else dims[0], norm)


_TRANSFORMS = [f"{way}{kind}fft{axes}" for way in ("", "i") for kind in ("", "r", "h") for axes in ("", "2", "n")]
CALLS: dict[Any, Callable[..., Any]] = {
	torch.fft.fftfreq: partial(_frequencies, False),
	torch.fft.rfftfreq: partial(_frequencies, True),
	**{getattr(torch.fft, name): partial(_transform, name) for name in _TRANSFORMS},
	**{getattr(torch, f"{name}_window"): partial(_window, name) for name in WINDOWS},
}
