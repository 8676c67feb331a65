"""Functions of torch that turn a size among their arguments into a constant, written so that it stays symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..rewrites import pooling
from ..rewrites.basics import places
from ..rewrites.resample import affine_grid
from ..rewrites.rules import Size, is_fixed, same


def _is_symbolic(*values: Any) -> bool:
    return any(isinstance(value, torch.SymInt | torch.SymFloat) for value in tree_leaves(values))


def _listed(setting: Any) -> list[Size]:
    return [] if setting is None else list(setting) if isinstance(setting, Sequence) else [setting]


def _linspace(start: Any, end: Any, steps: Size, *, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
    if not _is_symbolic(start, end, steps) or (dtype and not dtype.is_floating_point):
        return None
    step, last = torch.arange(steps, device=device), torch.sym_max(steps - 1, 1)
    return (step / last * end + (last - step) / last * start).to(dtype or torch.get_default_dtype())


def _max_pool(
    rank: int, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **flags: bool
) -> Any:
    if not _is_symbolic(kernel_size, stride, padding) or not input.is_floating_point():
        return None
    settings = map(_listed, (kernel_size, stride, padding, dilation))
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
    if not (_is_symbolic(kernel_size, stride, padding) or divisor_override):
        return None
    kernel, stride, padding = map(_listed, (kernel_size, stride, padding))
    if len(kernel) == rank and all(map(same, kernel, input.shape[-rank:])) and not (divisor_override or any(padding)):
        return input.mean(list(range(-rank, 0)), keepdim=True)
    return pooling.average(input, rank, kernel, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _tensor_split(input: Tensor, sections: Any = None, dim: int = 0, **other_forms: Any) -> Any:
    if not isinstance(sections, int) or is_fixed(size := input.shape[dim]):
        return None
    starts = [n * (size // sections) + torch.sym_min(n, size % sections) for n in range(sections + 1)]
    return tuple(input.index_select(dim, places(end - start, input) + start) for start, end in pairwise(starts))


def _take_along(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return input.reshape(input.numel())[indices.reshape(indices.numel())]
    shape = [other if same(own, 1) else own for own, other in zip(input.shape, indices.shape)]
    shape[dim] = -1
    return input.expand(shape).gather(dim, indices.expand(shape))


_CALLS: dict[Any, Callable[..., Any]] = {
    F.affine_grid: lambda theta, size, align_corners=None: affine_grid(theta, size, bool(align_corners)),
    torch.linspace: _linspace,
    **dict.fromkeys((torch.take_along_dim, Tensor.take_along_dim), _take_along),
    **dict.fromkeys((torch.tensor_split, Tensor.tensor_split), _tensor_split),
    **{getattr(F, f"avg_pool{rank}d"): partial(_average_pool, rank) for rank in (1, 2, 3)},
    **{getattr(F, f"max_pool{n}d{form}"): partial(_max_pool, n) for n in (1, 2, 3) for form in ("", "_with_indices")},
}
"""Each returns None to leave the call to torch."""


class SizedCalls(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or func not in _CALLS or kwargs.get("out") is not None:
            return func(*args, **kwargs)
        result = _CALLS[func](*args, **kwargs)
        return func(*args, **kwargs) if result is None else result
