"""Small linear systems, determinants and distances."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .basics import places
from .rules import MOST_ELEMENTS, Context, Refusal, aten, is_fixed, rewrite

_LARGEST_MATRIX = 64


def _eliminate(matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The solution and the determinant, by Gauss-Jordan with row pivoting. No product is rounded to TF32."""
    size = matrix.shape[-1]
    if not is_fixed(size) or size > _LARGEST_MATRIX or matrix.is_complex():
        raise Refusal(f"takes a step for each row, and so real matrices of a fixed size up to {_LARGEST_MATRIX}")
    batch = torch.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    rows = torch.cat([part.expand(*batch, *part.shape[-2:]) for part in (matrix, right)], -1)
    place, determinant = places(size, matrix)[:, None], matrix.new_ones(*batch, 1, 1)
    for step in range(size):
        best = torch.where(place >= step, rows[..., :1].abs(), -1).argmax(-2, keepdim=True)
        chosen = place == best
        pivot = torch.where(chosen, rows, 0).sum(-2, keepdim=True)
        rows, lead = torch.where(chosen, rows[..., step : step + 1, :], rows), pivot[..., :1]
        determinant = determinant * torch.where(best == step, lead, -lead)
        # A singular matrix keeps its determinant of 0, and so no column of the matrix may become NaN.
        pivot = pivot[..., 1:] / torch.where(lead == 0, 1, lead)
        rows = torch.where(place == step, pivot, rows[..., 1:] - rows[..., :1] * pivot)
    return rows, determinant[..., 0, 0]


def _identity(matrix: Tensor) -> Tensor:
    place = places(matrix.shape[-1], matrix)
    return (place == place[:, None]).to(matrix.dtype)


@rewrite(aten.linalg_inv.default)
def inverse(context: Context, matrix: Tensor) -> Tensor:
    return _eliminate(matrix, _identity(matrix))[0]


@rewrite(aten.linalg_inv_ex.default)
def inverse_and_status(context: Context, matrix: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    result, determinant = _eliminate(matrix, _identity(matrix))
    return result, (determinant == 0).int()


@rewrite(aten.linalg_solve.default)
def solve(context: Context, matrix: Tensor, right: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return _eliminate(matrix.mT, right.mT)[0].mT
    if right.ndim == 1 or (right.ndim == matrix.ndim - 1 and right.shape == matrix.shape[:-1]):
        return _eliminate(matrix, right[..., None])[0][..., 0]
    return _eliminate(matrix, right)[0]


@rewrite(aten.linalg_det.default, aten.det.default)
def determinant(context: Context, matrix: Tensor) -> Tensor:
    return _eliminate(matrix, matrix[..., :1])[1]


@rewrite(aten.cdist.default, aten._cdist_forward.default)
def distances(context: Context, x: Tensor, y: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    """From the differences while they fit. The product that PyTorch takes for many points cancels badly in TF32."""
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    elements = math.prod(batch) * x.shape[-2] * y.shape[-2] * x.shape[-1]
    if p == 2 and (context.bounds.most(elements) or math.inf) > MOST_ELEMENTS // 4:
        squares = (x * x).sum(-1)[..., None] + (y * y).sum(-1)[..., None, :] - 2 * x @ y.mT
        return squares.relu().sqrt()
    context.require_room(elements, "the differences of all pairs")
    apart = (x[..., None, :] - y[..., None, :, :]).abs()
    if p == 0:
        return (apart > 0).to(x.dtype).sum(-1)
    if p == math.inf:
        return apart.amax(-1)
    return (apart * apart).sum(-1).sqrt() if p == 2 else (apart**p).sum(-1) ** (1 / p)
