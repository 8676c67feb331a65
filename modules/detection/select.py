"""Choosing rows by score, with results of a fixed shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import operators  # noqa: F401  (registers them)

LOWEST = -1e30
"""The score of a row that does not exist."""
_ONE_STAGE = 24
"""Up to this many times k, a second stage costs more than it saves."""


class Selected(NamedTuple):
    """Holds the best rows of each image. Those not in use are zero."""

    used: Tensor
    boxes: Tensor
    scores: Tensor
    classes: Tensor
    has_room: Tensor
    """[B]: whether the last row is not in use."""
    unsettled: Tensor
    """[B]: whether the rounds of an exported NMS ran out on a row that may belong to the result."""


def numbers(values: Sequence[Any], like: Tensor) -> Tensor:
    """Returns sizes as an int64 vector on the device of `like`."""
    return torch.cat([torch.zeros(1, dtype=torch.int64, device=like.device) + value for value in values])


def quotient(dividend: Tensor, divisor: Tensor | int) -> Tensor:
    """Returns `dividend // divisor`, for integers that are not negative."""
    divisor = divisor if isinstance(divisor, Tensor) else dividend.new_tensor(divisor)
    return torch.ops.torch2trtkit.quotient.default(dividend, divisor)


def joined(parts: Sequence[Tensor], bounds: Sequence[int] | None) -> Tensor:
    """Concatenates `parts` along axis 1. With `bounds` on their lengths, zeros follow, up to a fixed length.

    That leaves the batch as the only dynamic axis from here on. Where a fused region of TensorRT 8.5 has more than one,
    it runs at the largest shapes of the profile, or does not build.
    """
    if bounds is None:
        return torch.cat(list(parts), 1)
    return torch.ops.torch2trtkit.joined.default(list(parts), sum(bounds) + 1)


def _fenced(values: Tensor, filler: float = 0) -> Tensor:
    """Adds a last column, which ends a fused region of TensorRT 8.

    A region with many inputs and outputs runs in half precision whatever its layers ask for, so they are kept small.
    `passes.fences` removes the column for later targets. It can do so only while callers index from the start.
    """
    return F.pad(values, (0, 1), value=filler)


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns `scores.topk(k)`, between fences that end the fused regions of TensorRT 8."""
    values, places = _fenced(scores, 2 * LOWEST).topk(k)
    return _fenced(values)[..., :k], _fenced(places)[..., :k]


def pick(table: Tensor, rows: Tensor) -> Tensor:
    """Gathers `table[b, rows[b, ...]]` for each image b, from a table of [B, N] or [B, N, C]."""
    starts = torch.arange(table.shape[0], device=rows.device) * table.shape[1]
    rows = rows + starts.view(-1, *[1] * (rows.ndim - 1))
    if table.ndim == 2:
        return F.embedding(rows, table.reshape(-1, 1)).squeeze(-1)
    return F.embedding(rows, table.reshape(-1, table.shape[2]))


def top_k(scores: Tensor, lengths: Sequence[int], k: int, bounds: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
    """Returns the k best of each of the L runs that make up `scores` [B, N], as scores and places in N.

    Both are [B, L, k]. TensorRT takes a row's length in time, however many rows there are. So the runs are searched
    side by side, and a long one in two stages: its k best lie in the k groups whose own best are highest. Where the
    lengths are not fixed, `bounds` limits them, which gives every tensor here a fixed size.
    """
    starts = numbers([0, *accumulate(lengths[:-1])], scores)[:, None]
    ends = starts + numbers(lengths, scores)[:, None]
    longest = max(bounds or lengths)

    def scores_at(places: Tensor) -> Tensor:
        return torch.where(places < ends, pick(scores, places.minimum(ends - 1)), LOWEST)

    def first(count: int) -> Tensor:
        return (starts + torch.arange(count, device=scores.device))[None]

    if longest <= _ONE_STAGE * k:
        values, order = largest(scores_at(first(max(longest, k))), k)
        return values, (starts + order).minimum(ends - 1)
    members = math.isqrt(longest // k)
    groups = -(-longest // members)
    chosen = largest(scores_at(first(members * groups)).unflatten(2, (members, groups)).amax(2), k)[1]
    places = (chosen[:, :, None] + torch.arange(members, device=scores.device)[:, None] * groups).flatten(2) + starts
    values, order = largest(scores_at(places), k)
    return values, pick(places.flatten(0, 1), order.flatten(0, 1)).view_as(order).minimum(ends - 1)


def best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the k best of `scores` [B, N] and their places, both [B, k]. N is fixed."""
    if k <= scores.shape[1] <= _ONE_STAGE * k:
        return largest(scores, k)
    values, places = top_k(scores, [scores.shape[1]], k)
    return values.squeeze(1), places.squeeze(1)


def select(
    boxes: Tensor, scores: Tensor, valid: Tensor, classes: Tensor | None, iou_threshold: float, count: int, rounds: int
) -> Selected:
    """Runs greedy NMS within each of G groups of K candidates, and returns the best `count` of all groups.

    Without `classes`, a group is a class: `boxes` is [B, G, K, 4] and the others are [B, G, K]. With them there is one
    group, and no axis for it. Each group is in order of score.
    """
    if classes is not None:
        boxes, scores, valid, classes = (part[:, None] for part in (boxes, scores, valid, classes))
    _, groups, k = scores.shape
    labels = (torch.zeros_like(scores) if classes is None else classes.to(scores.dtype)).flatten(0, 1)
    flags = torch.ops.torch2trtkit.suppress.default(
        boxes.flatten(0, 1), labels, valid.flatten(0, 1), float(iou_threshold), int(classes is not None), int(rounds)
    )
    kept, unsettled = (flag.view(-1, groups * k) for flag in flags)
    scores = scores.flatten(1)
    top, rows = best(torch.where(kept, scores, LOWEST), count)
    found = quotient(rows, k) if classes is None else pick(classes.flatten(1), rows)
    may_differ = torch.where(unsettled, scores, 2 * LOWEST).amax(1, keepdim=True) >= top
    return _in_one_table(top > LOWEST, pick(boxes.flatten(1, 2), rows), top, found, may_differ)


def _in_one_table(used: Tensor, boxes: Tensor, scores: Tensor, classes: Tensor, may_differ: Tensor) -> Selected:
    """Later regions then need a single input for all of these."""
    values = torch.cat([boxes, scores[..., None], classes[..., None].to(boxes.dtype)], 2)
    flags = [torch.where(flag, 1.0, 0.0)[..., None] for flag in (used, may_differ)]
    table = _fenced(torch.cat([torch.where(used[..., None], values, 0), *flags], 2))
    last = table[:, table.shape[1] - 1]
    return Selected(
        table[..., 6] > 0.5, table[..., :4], table[..., 4], table[..., 5].long(), last[:, 6] < 0.5, last[:, 7] > 0.5
    )
