"""Pooling and resizing, written so that a dynamic size stays symbolic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..rewrites import pooling
from ..rewrites.basics import per_axis
from ..rewrites.resample import scaled
from ..rewrites.rules import aten, is_fixed, same
from .sized import is_symbolic, listed


def _max_pool(
	rank: int, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **flags: bool
) -> Any:
	settings = map(listed, (kernel_size, stride, padding, dilation))
	if not is_symbolic(kernel_size, stride, padding) or not input.is_floating_point():
		if rank > 1 or flags.get("return_indices") or is_fixed(input.shape[-1]):
			return None
		# On the CPU, torch's shortcut for one axis reads its length.
		planar = [setting and [lead, *setting] for lead, setting in zip((1, 1, 0, 1), settings)]
		return aten.max_pool2d(input.unsqueeze(-2), *planar, flags.get("ceil_mode", False)).squeeze(-2)
	windows = pooling.windows(input, rank, *settings, ceil_mode=flags.get("ceil_mode", False))
	result = pooling.maxima(input, windows, -torch.inf)
	return result if flags.get("return_indices") else result[0]


def _average_pool(
	rank: int,
	input: Tensor,
	kernel_size: Any,
	stride: Any = None,
	padding: Any = 0,
	ceil_mode: bool = False,
	count_include_pad: bool = True,
	divisor_override: int | None = None,
) -> Any:
	if not (is_symbolic(kernel_size, stride, padding) or divisor_override):
		return None
	kernel, stride, padding = map(listed, (kernel_size, stride, padding))
	is_whole = len(kernel) == rank and all(map(same, kernel, input.shape[-rank:]))
	if is_whole and input.is_floating_point() and not (divisor_override or any(padding)):
		return input.mean(list(range(-rank, 0)), keepdim=True)
	return pooling.average(input, rank, kernel, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _adaptive_maximum(rank: int, input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
	if not (is_symbolic(output_size) or ((rank == 3 or None in listed(output_size)) and is_symbolic(*input.shape))):
		return None
	given = per_axis(listed(output_size), rank)
	bins = [size if count is None else count for count, size in zip(given, input.shape[-rank:])]
	result = pooling.maxima(input, pooling.adaptive_windows(input, bins), -torch.inf)
	return result if return_indices else result[0]


def _adaptive_average(input: Tensor, output_size: Any) -> Any:
	"""Along one axis. torch follows the size for two or three."""
	if not is_symbolic(output_size):
		return None
	return pooling.means(input, pooling.adaptive_windows(input, listed(output_size)))


def _interpolate(input: Tensor, *, scale_factor: Any, mode: str, **options: Any) -> Any:
	if mode == "area" and input.ndim == 3:
		size = options["size"] if scale_factor is None else torch.sym_int(input.shape[2] * listed(scale_factor)[0])
		return _adaptive_average(input, size)
	if not is_symbolic(scale_factor):
		return None
	factors = per_axis(listed(scale_factor), input.ndim - 2)
	if options["recompute_scale_factor"] or options["align_corners"] or mode == "area":  # only the sizes count
		sizes = [torch.sym_int(size * factor) for size, factor in zip(input.shape[2:], factors)]
		return F.interpolate(input, sizes, None, mode, options["align_corners"], None, options["antialias"])
	return None if options["antialias"] or "nearest" in mode else scaled(input, factors, mode)


_FORMS = ("", "_with_indices")
CALLS: dict[Any, Callable[..., Any]] = {
	F.adaptive_avg_pool1d: _adaptive_average,
	F.interpolate: _interpolate,
	**{getattr(F, f"avg_pool{rank}d"): partial(_average_pool, rank) for rank in (1, 2, 3)},
	**{getattr(F, f"adaptive_max_pool{n}d{form}"): partial(_adaptive_maximum, n) for n in (1, 2, 3) for form in _FORMS},
	**{getattr(F, f"max_pool{n}d{form}"): partial(_max_pool, n) for n in (1, 2, 3) for form in _FORMS},
}
