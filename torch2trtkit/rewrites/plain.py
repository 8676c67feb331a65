"""Simple operators that torch translates wrongly, for only some types, or into ONNX sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .arithmetic import as_tensors
from .basics import inside, places
from .rules import RULES, Context, Size, aten, rewrite


def _at_least(rank: int, context: Context, parts: Sequence[Tensor]) -> list[Tensor]:
    return [(torch.atleast_1d, torch.atleast_2d, torch.atleast_3d)[rank - 1](part) for part in parts]


for _rank in (1, 2, 3):
    RULES[getattr(aten, f"atleast_{_rank}d").Sequence] = partial(_at_least, _rank)
RULES[aten.hstack.default] = lambda c, parts: torch.cat(_at_least(1, c, parts), int(parts[0].ndim > 1))
RULES[aten.vstack.default] = lambda c, parts: torch.cat(_at_least(2, c, parts), 0)
RULES[aten.dstack.default] = lambda c, parts: torch.cat(_at_least(3, c, parts), 2)


@rewrite(aten.squeeze.dim)
def squeeze(context: Context, x: Tensor, dim: int) -> Tensor | None:
    """PyTorch leaves an axis that is not 1, and ONNX raises."""
    return x if x.ndim and context.bounds.between(x.shape[dim])[0] > 1 else None


def _over_all(op: Any, context: Context, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor | None:
    return None if dim else op(x, list(range(x.ndim)), keepdim) if x.ndim else x


def _whole(context: Context, x: Tensor) -> Tensor | None:
    return None if x.is_floating_point() else x


def _never_special(answer: bool, context: Context, x: Tensor) -> Tensor | None:
    return None if x.is_floating_point() or x.is_complex() else torch.full_like(x, answer, dtype=torch.bool)


def _extreme_number(extreme: Any, context: Context, x: Tensor, y: Tensor) -> Tensor:
    x, y = as_tensors(x, y)
    return torch.where(x == x, torch.where(y == y, extreme(x, y), x), y)


RULES |= {op: partial(_over_all, op) for op in (aten.amax.default, aten.amin.default)}
RULES |= dict.fromkeys((aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default), _whole)
RULES[aten.isnan.default] = partial(_never_special, False)
RULES[aten.isfinite.default] = partial(_never_special, True)
RULES[aten.fmax.default] = partial(_extreme_number, torch.maximum)
RULES[aten.fmin.default] = partial(_extreme_number, torch.minimum)


@rewrite(aten.softmax.int)
def softmax(context: Context, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor | None:
    return None if x.is_floating_point() else x.to(dtype).softmax(dim)


@rewrite(aten.pixel_shuffle.default)
def pixel_shuffle(context: Context, x: Tensor, factor: int) -> Tensor | None:
    if x.is_floating_point():
        return None
    *lead, channels, height, width = x.shape
    blocks = x.reshape(math.prod(lead) * (channels // factor**2), factor, factor, height, width)
    return blocks.permute(0, 3, 1, 4, 2).reshape(*lead, channels // factor**2, height * factor, width * factor)


@rewrite(aten.pad.default)
def pad(context: Context, x: Tensor, pads: Sequence[Size], mode: str = "constant", value: Any = None) -> Tensor | None:
    """ONNX cuts before it pads, and so may lose the edge."""
    if mode != "replicate" or not any(isinstance(amount, int) and amount < 0 for amount in pads):
        return None
    for after, (before, behind) in enumerate(zip(pads[::2], pads[1::2])):
        size = x.shape[-1 - after]
        x = x.index_select(-1 - after, inside(places(size + before + behind, x) - before, size)[0])
    return x
