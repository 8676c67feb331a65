"""Splits of a dynamic axis, which torch writes as ONNX sequences. No TensorRT has those."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from torch import Tensor

from .basics import places
from .rules import Context, Size, aten, is_fixed, rewrite


@rewrite(aten.split_with_sizes.default)
def split_with_sizes(context: Context, x: Tensor, sizes: Sequence[Size], dim: int = 0) -> list[Tensor] | None:
    if is_fixed(*sizes):
        return None
    return [x.index_select(dim, places(size, x) + start) for start, size in zip(accumulate([0, *sizes]), sizes)]


@rewrite(aten.split.Tensor)
def split(context: Context, x: Tensor, size: Size, dim: int = 0) -> list[Tensor] | None:
    length = x.shape[dim]
    if is_fixed(size, length):
        return None
    whole = int((length + size - 1) // size) - 1  # the number of parts is a condition on the size
    return [x.narrow(dim, n * size, size if n < whole else length - whole * size) for n in range(whole + 1)]
